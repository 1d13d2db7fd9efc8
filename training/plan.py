"""Which stages a run needs."""

from collections.abc import Sequence

from server.manifest import DataRecord, Method, NetworkKind, StageRecord
from training.stages.adversarial import Aim, Cgan, Daim
from training.stages.likelihood import Likelihood
from training.stages.matching import Matching
from training.stages.mutual_information import MutualInformation
from training.stages.preference import Preferences
from training.stages.self_play import SelfPlay
from training.stages.stage import Stage

STAGES: dict[str, type[Stage]] = {
    "likelihood": Likelihood,
    "discriminator": Matching,
    "cgan": Cgan,
    "aim": Aim,
    "daim": Daim,
    "mi": MutualInformation,
    "rl": SelfPlay,
    "preference": Preferences,
}

RECIPES: dict[Method, tuple[str, ...]] = {
    "seq2seq": ("likelihood",),
    "cgan": ("likelihood", "discriminator", "cgan"),
    "aim": ("likelihood", "discriminator", "aim"),
    "daim": ("likelihood", "discriminator", "daim"),
    "mi": ("likelihood", "mi"),
    "rl": ("likelihood", "mi", "rl"),
}


def default_network(method: Method) -> NetworkKind:
    """The one that the method's paper used."""
    return "attention" if "mi" in RECIPES[method] else "cnn-lstm"


def plan_stages(
    method: Method, history: Sequence[StageRecord], data: DataRecord, *, preferences: bool = False
) -> list[str]:
    """The method's last stage, after whichever earlier ones the model has not had.

    Likelihood counts as had only on this data.
    """
    had = {r.stage for r in history if r.stage != "likelihood" or r.data.sha256 == data.sha256}
    *earlier, last = RECIPES[method] + ("preference",) * preferences
    return [*(stage for stage in earlier if stage not in had), last]
