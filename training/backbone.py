"""Turn `--backbone` into the pinned description that a manifest holds."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

from server.backbone import CONFIG_FILE, TOKENIZER_FILE
from server.errors import RejoinderError
from server.manifest import Adapter, Backbone, Pin

WEIGHT_FILES = ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json")
# A larger backbone gets a lower rank, which keeps an adapter near 5 MB.
RANK, WIDE_RANK, WIDE = 8, 4, 768
ALPHA = 16


def describe_backbone(name: str) -> tuple[Adapter, Path]:
    """A new adapter's shape, and the folder with its backbone. `name` is a folder or a hub id."""
    local = Path(name).is_dir()
    folder = Path(name).resolve() if local else _download(name)
    config = _read_config(folder / CONFIG_FILE, name)
    weights = sorted(path for pattern in WEIGHT_FILES for path in folder.glob(pattern))
    if not weights or not (folder / TOKENIZER_FILE).exists():
        raise RejoinderError(f"{name} needs {TOKENIZER_FILE}, and weights as {WEIGHT_FILES[0]}.")
    paths = [folder / CONFIG_FILE, folder / TOKENIZER_FILE, *weights]
    backbone = Backbone(
        repository=None if local else name,
        revision=None if local else folder.name,  # the hub's cache names a folder by its commit
        files={path.name: Pin.of(path) for path in paths},
    )
    rank = RANK if config["hidden_size"] < WIDE else WIDE_RANK
    shape = Adapter(vocabulary=config["vocab_size"], rank=rank, alpha=ALPHA, backbone=backbone)
    return shape, folder


def _download(name: str) -> Path:
    try:
        config = Path(hf_hub_download(name, CONFIG_FILE))
        _read_config(config, name)  # refuse before the weights are fetched
        patterns = [TOKENIZER_FILE, *WEIGHT_FILES]
        return Path(snapshot_download(name, revision=config.parent.name, allow_patterns=patterns))
    except RejoinderError:
        raise
    except Exception as error:  # the hub client's errors share no other base
        raise RejoinderError(
            f"--backbone {name} is not a folder, and can't be downloaded from the hub: {error}"
        ) from error


def _read_config(path: Path, name: str) -> dict[str, int]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RejoinderError(f"{name} has no readable {CONFIG_FILE}: {error}") from error
    if (kind := config.get("model_type")) != "llama":
        raise RejoinderError(
            f"{name} has the {kind} architecture. A backbone must be a Llama, such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if config.get("hidden_act", "silu") != "silu" or "quantization_config" in config:
        raise RejoinderError(f"{name} must be a plain Llama: unquantized, with SiLU activations.")
    return dict(config)
