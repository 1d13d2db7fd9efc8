"""`manifest.json`: what a bundle is, how to decode from it, and how it was trained."""

import hashlib
from os.path import realpath
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from server.errors import BundleError
from server.words import DULL_REPLIES

FORMAT_VERSION = 6
MAX_DULL_REPLIES = 64
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"
# Where a bundle keeps a backbone that did not come from the hub.
BUNDLED = "backbone"
SHIPPED = Path(__file__).resolve().parent.parent / "exported"

Method = Literal["seq2seq", "cgan", "aim", "daim", "mi", "rl"]
NetworkKind = Literal["cnn-lstm", "attention"]
Family = Literal["paper", "chat"]
Graph = Literal["encode", "step", "embed", "llama"]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # no path


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Architecture(Record):
    network: NetworkKind
    vocabulary: int
    embedding: int = 192
    hidden: int = 256


class Pin(Record):
    sha256: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(sha256=digest, bytes=path.stat().st_size)

    def holds(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self.bytes and self.of(path) == self


class Backbone(Record):
    """A pretrained model. One that has no `repository` on the hub travels in the bundle."""

    repository: str | None = None
    revision: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")
    files: dict[FileName, Pin]


class Adapter(Record):
    network: Literal["lora"] = "lora"
    vocabulary: int
    rank: int
    alpha: int
    backbone: Backbone


class Decoding(Record):
    """A model's tuned defaults. A request's `noise_scale` multiplies both kinds of noise."""

    latent_noise: float = Field(default=1.0, ge=0)
    logit_noise: float = Field(default=0.6, ge=0)
    later_noise: float = Field(default=1.0, ge=0)  # a factor, for candidates after the first few
    anti_lm: FiniteFloat = Field(default=0.0, ge=0)  # above 0, how hard extra drafts are steered
    mmi_weight: float = Field(default=0.5, ge=0, le=1)
    length_bonus: float = 1.0
    question_cost: float = 0.0
    max_tokens: int = Field(default=32, ge=1)


class RewardTerms(Record):
    """The weight of each self-play reward, and the replies that `ease` counts as dull."""

    ease: FiniteFloat = 0.25
    flow: FiniteFloat = 0.25
    coherence: FiniteFloat = 0.5
    dull_replies: tuple[str, ...] = Field(DULL_REPLIES, min_length=1, max_length=MAX_DULL_REPLIES)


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


class CriticRecord(Record):
    command: str
    contexts: int
    replies: int
    ranked_right: float  # the share of held-out pairs in which the good reply came first
    ranked_right_without: float


class Version(BaseModel):
    format_version: int


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    family: Family = "paper"
    method: Method
    architecture: Architecture | Adapter = Field(discriminator="network")
    decoding: Decoding = Decoding()
    rewards: RewardTerms = RewardTerms()
    training: list[StageRecord] = []
    critic: CriticRecord | None = None
    files: dict[FileName, Pin] = {}  # the graphs, the weights, the tokenizer and the critic

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: object) -> object:
        """Up to format 3, a manifest repeated the names of each graph's weights."""
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if name != "graphs"}
        return fields


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        _check_links(folder, [path])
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


def checked_manifest(folder: Path) -> Manifest:
    """The manifest, once the bundle's files are known to be its own, and whole."""
    manifest = read_manifest(folder)
    _check_links(folder, [*folder.iterdir(), *folder.glob(f"{BUNDLED}/*")])
    for name, pin in manifest.files.items():
        if not pin.holds(folder / name):
            raise BundleError(f"{folder / name} is missing, cut short or altered.")
    return manifest


def _check_links(folder: Path, paths: list[Path]) -> None:
    """A bundle may come from a stranger, and a link in it could name any of the user's files."""
    for path in paths:
        if path.is_symlink() and not Path(realpath(path)).is_relative_to(realpath(folder)):
            raise BundleError(f"{path} links outside its bundle. Put a copy of the file there.")
