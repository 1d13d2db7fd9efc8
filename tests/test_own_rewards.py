import json

import pytest

from server import Engine
from server.errors import RejoinderError
from tests.toys import SAMPLE
from training import train
from training.own_rewards import load_reward


def constant(context, reply):
    return 7


def test_own_rewards_reach_training_and_the_served_bundle(models, engine, tmp_path):
    (dull := tmp_path / "dull.txt").write_text("Sure.\r\n\r\nFine.\r\n", "utf-8-sig")
    arguments = ["--init", str(models / "rl"), "--data", str(SAMPLE), "--steps", "1"]
    arguments += ["--dull-list", str(dull), "--reward-weights", "2", "0", "-1"]
    arguments += ["--reward", f"{__name__}:constant", "--out", str(tmp_path / "mine")]
    assert train.main(arguments) == 0
    log = (tmp_path / "mine.run" / "metrics.jsonl").read_text().splitlines()
    assert json.loads(log[0])["own_reward"] == 7
    manifest = json.loads((tmp_path / "mine" / "manifest.json").read_text())
    assert manifest["rewards"]["dull_replies"] == ["Sure.", "Fine."]
    rewards = Engine(tmp_path, device="cpu").simulate("Hi", max_turns=1).turns[0].rewards
    assert rewards.total == pytest.approx(2 * rewards.ease - rewards.coherence)


def test_they_are_refused_where_they_would_do_nothing(tmp_path, capsys):
    arguments = ["--data", str(SAMPLE), "--reward", "a:b", "--out", str(tmp_path / "mine")]
    assert train.main(arguments) == 1
    assert "need --method rl" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nowhere:f", "Can't find"), ("math:nothing", "Can't find"), ("math:sqrt", "failed on")],
)
def test_a_broken_reward_is_named_at_once(name, cause):
    with pytest.raises(RejoinderError, match=cause):
        load_reward(name)
