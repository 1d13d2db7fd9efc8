"""Find a chat model's pretrained backbone, or download it, and check it against its pins."""

import logging
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from server.errors import BackboneError, RejoinderError
from server.manifest import Backbone

CONFIG_FILE, TOKENIZER_FILE = "config.json", "tokenizer.json"

logger = logging.getLogger(__name__)


def find_backbone(backbone: Backbone, folders: Sequence[Path]) -> Path:
    """The first of `folders` that holds it, or else the hub's cache, filled on first use."""
    for folder in folders:
        if not _mismatch(backbone, folder):
            return folder
    if backbone.repository is None:
        raise BackboneError(f"{_mismatch(backbone, folders[0])} is missing or has been altered.")
    folder = _cached(backbone.repository, backbone) or _download(backbone.repository, backbone)
    if path := _mismatch(backbone, folder):
        raise BackboneError(f"{path} fails its checksum. Delete {path.resolve()} and try again.")
    return folder


def check_folders(folders: Sequence[Path], backbones: Sequence[Backbone]) -> None:
    """A folder that the user named and no model can use would be passed over in silence."""
    for folder in folders:
        faults = set()
        for backbone in backbones:
            if not (path := _mismatch(backbone, folder)):
                break
            faults.add(path.name)
        else:
            raise RejoinderError(
                f"{folder} is not the backbone of any model here. Missing, or different from the "
                f"pinned version: {', '.join(sorted(faults)) or 'a chat model'}."
            )


def _mismatch(backbone: Backbone, folder: Path) -> Path | None:
    for name, expected in backbone.files.items():
        if not expected.holds(folder / name):
            return folder / name
    return None


def _cached(repository: str, backbone: Backbone) -> Path | None:
    paths = [
        try_to_load_from_cache(repository, name, revision=backbone.revision)
        for name in backbone.files
    ]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def _download(repository: str, backbone: Backbone) -> Path:
    megabytes = sum(file.bytes for file in backbone.files.values()) / 1e6
    logger.warning("Downloading %s, once: %.0f MB.", repository, megabytes)
    try:
        paths = [
            hf_hub_download(repository, name, revision=backbone.revision) for name in backbone.files
        ]
    except Exception as error:  # the hub client's errors share no other base
        raise BackboneError(
            f"Can't download {repository} ({type(error).__name__}). Check the connection to the "
            "Hugging Face hub and the free disk space, then start again. Or put its files "
            f"({', '.join(backbone.files)}) in a folder, and serve with --backbone FOLDER."
        ) from error
    return Path(paths[0]).parent
