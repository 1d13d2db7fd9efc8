"""A user's own dull list, reward weights and reward function."""

import math
import pkgutil
from collections.abc import Callable, Sequence

from server.errors import RejoinderError
from server.manifest import MAX_DULL_REPLIES, RewardTerms
from server.text_files import lines, read_text
from server.tokens import is_blank, normalize
from training.settings import Settings

# Given the turns so far, oldest first, and a reply to them.
Reward = Callable[[Sequence[str], str], float]

LONGEST_DULL_REPLY = 200  # characters


def choose_terms(usual: RewardTerms, settings: Settings) -> RewardTerms:
    changes: dict[str, object] = {}
    if settings.reward_weights:
        changes.update(zip(("ease", "flow", "coherence"), settings.reward_weights, strict=True))
    if path := settings.dull_list:
        found = (normalize(line) for line in lines(read_text(path)) if not is_blank(line))
        changes["dull_replies"] = replies = tuple(dict.fromkeys(found))
        if not 0 < len(replies) <= MAX_DULL_REPLIES or max(map(len, replies)) > LONGEST_DULL_REPLY:
            raise RejoinderError(
                f"{path} must hold 1 to {MAX_DULL_REPLIES} replies, one per line, each of up to "
                f"{LONGEST_DULL_REPLY} characters."
            )
    return usual.model_copy(update=changes)


def load_reward(name: str) -> Reward:
    """Tried once now, so that a mistake shows before the stages that lead up to self-play."""
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise RejoinderError(f"Can't find --reward {name}, as MODULE:FUNCTION: {error}") from error

    def checked(context: Sequence[str], reply: str) -> float:
        try:
            value = float(function(list(context), reply))
        except Exception as error:  # it is the user's code
            raise RejoinderError(f"--reward {name} failed on {reply!r}: {error!r}") from error
        if not math.isfinite(value):
            raise RejoinderError(f"--reward {name} gave {value} for {reply!r}.")
        return value

    checked(["How are you?"], "Fine, thanks.")
    return checked
