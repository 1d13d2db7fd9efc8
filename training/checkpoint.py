"""A run's whole state, in one file that is replaced atomically."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from server.backbone import find_backbone
from server.errors import RejoinderError
from server.manifest import Adapter, DataRecord, Manifest
from server.tokens import PieceTokenizer
from training.atomic import write_atomically
from training.data.preferences import Preference
from training.model import Model
from training.settings import Settings
from training.sizes import SIZES

FORMAT_VERSION = 5


class Progress(BaseModel):
    settings: Settings
    command: str
    overwrite: bool = False
    data: DataRecord
    preferences: list[Preference] = []
    stages: list[str]  # still to finish, the current one first
    steps_left: int | None  # for all of those, as of the current stage's start
    seconds_left: float | None
    step: int = 0  # within the current stage
    seconds: float = 0.0
    log_bytes: int = 0


@dataclass
class Run:
    model: Model
    progress: Progress
    optimizers: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        usual = SIZES[self.model.manifest.family]
        self.model.sizes = usual.times(self.progress.settings.batch_factor)


def checkpoint_path(out: Path) -> Path:
    """Beside the bundle, so that the bundle appears only when it is whole."""
    out = out.resolve()
    return out.with_name(f"{out.name}.run") / "checkpoint.pt"


def save(run: Run, path: Path) -> None:
    write_atomically(path, serialize(run))


def serialize(run: Run) -> bytes:
    content, tokenizer = io.BytesIO(), run.model.tokenizer
    state = {
        "format_version": FORMAT_VERSION,
        "progress": run.progress.model_dump_json(),
        "manifest": run.model.manifest.model_dump_json(),
        "tokenizer": tokenizer.serialize() if isinstance(tokenizer, PieceTokenizer) else None,
        "backbone": str(run.model.backbone or ""),
        "weights": run.model.weights(),
        "optimizers": run.optimizers,
    }
    torch.save(state, content)
    return content.getvalue()


def load(path: Path, device: torch.device) -> Run:
    if not path.exists():
        raise RejoinderError(
            f"Nothing to resume: there is no {path}. To train a finished bundle further, "
            "name it with --init."
        )
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise RejoinderError(f"{path} is damaged. Start again with --overwrite.") from error
    if state["format_version"] > FORMAT_VERSION:
        raise RejoinderError(f"{path} is from a newer release; upgrade Rejoinder to resume it.")
    return _restore(state, device)


def deserialize(content: bytes, device: torch.device) -> Run:
    return _restore(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True), device)


def _restore(state: dict[str, Any], device: torch.device) -> Run:
    manifest = Manifest.model_validate_json(state["manifest"])
    if isinstance(shape := manifest.architecture, Adapter):
        backbone = find_backbone(shape.backbone, [Path(state["backbone"])])
        model = Model.on_backbone(manifest, backbone, device, state["weights"])
    else:
        model = Model(manifest, PieceTokenizer(state["tokenizer"]), device, state["weights"])
    return Run(model, Progress.model_validate_json(state["progress"]), state["optimizers"])
