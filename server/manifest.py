"""`manifest.json`: what a bundle is, how to decode from it, and how it was trained."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from server.errors import BundleError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"
SHIPPED = Path(__file__).resolve().parent.parent / "exported"

Method = Literal["seq2seq", "cgan", "aim", "daim", "mi", "rl"]
NetworkKind = Literal["cnn-lstm", "attention"]
Graph = Literal["encode", "step", "score", "embed"]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Architecture(Record):
    network: NetworkKind
    vocabulary: int
    embedding: int = 192
    hidden: int = 256


class Decoding(Record):
    """A model's tuned defaults. A request's `noise_scale` multiplies both kinds of noise."""

    latent_noise: float = Field(default=1.0, ge=0)
    logit_noise: float = Field(default=0.6, ge=0)
    mmi_weight: float = Field(default=0.5, ge=0, le=1)
    length_bonus: float = 1.0
    max_tokens: int = Field(default=32, ge=1)


class DataRecord(Record):
    sources: list[str]
    conversations: int
    turns: int
    sha256: str


class StageRecord(Record):
    stage: str
    steps: int
    minutes: float
    seed: int
    command: str
    data: DataRecord
    validation: dict[str, float]


class Version(BaseModel):
    format_version: int


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    family: Literal["paper"] = "paper"
    method: Method
    architecture: Architecture
    decoding: Decoding = Decoding()
    training: list[StageRecord] = []
    # The graphs hold no weights. For each, the names of those that it takes from a network.
    graphs: dict[Graph, list[str]] = {}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        content = path.read_bytes()
        version = Version.model_validate_json(content).format_version
        if version > FORMAT_VERSION:
            raise BundleError(f"{path} has format {version}; upgrade Rejoinder to open it.")
        return Manifest.model_validate_json(content)
    except OSError as error:
        raise BundleError(f"{folder} is not a bundle: {path.name}: {error.strerror}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "content"
        raise BundleError(f"{path} is not a valid manifest: {place}: {first['msg']}.") from error
