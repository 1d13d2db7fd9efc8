import numpy as np
import pytest

from benchmarks.specificity import win_rate


def test_the_win_rate_is_the_mean_over_every_draw_of_nine_rivals():
    cosines = np.eye(11, dtype=np.float32)
    assert win_rate(cosines) == 1
    cosines[0, 1] = 2  # one draw in ten leaves this rival out
    cosines[1, 2:4] = 1  # no draw leaves both out, and a tie is no win
    assert win_rate(cosines) == pytest.approx((0.1 + 0 + 9) / 11)
