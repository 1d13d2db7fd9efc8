"""A simulated dialogue as a line of JSON, which `--data` reads and `/simulate` can replay."""

import json
from collections.abc import Sequence

from server.schemas import Ending, SimulateRequest, Turn


def transcript_head(request: SimulateRequest) -> str:
    """How the line begins, whatever is said."""
    return json.dumps({"request": request.model_dump(exclude_none=True)}).removesuffix("}") + ", "


def transcript_line(request: SimulateRequest, turns: Sequence[Turn], ended: Ending | None) -> str:
    rest: dict[str, object] = {
        "turns": [*request.opening, *(turn.text for turn in turns)],
        "ended": ended,
        "rewards": [turn.rewards.model_dump() for turn in turns],
    }
    if fixed := [
        len(request.opening) + i for i, turn in enumerate(turns) if turn.source != "model"
    ]:
        rest["filtered"] = fixed
    return transcript_head(request) + json.dumps(rest).removeprefix("{")
