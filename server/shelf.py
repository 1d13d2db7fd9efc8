"""A folder of bundles, of which only the recently used stay in memory."""

import logging
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from server.backbone import check_folders
from server.bundle import load_speaker
from server.device import Runtime
from server.errors import BundleError, RejoinderError
from server.lanes import Lane
from server.manifest import MANIFEST_FILE, Adapter, Family, Manifest, read_manifest
from server.network import Speaker
from server.recent import Recent

# Besides the pinned model.
KEPT: dict[Family, int] = {"paper": 8, "chat": 2}

logger = logging.getLogger(__name__)


class Shelf:
    def __init__(
        self, folder: Path, runtime: Runtime, backbones: Sequence[Path], queue: int | None
    ) -> None:
        self.manifests, self.refused = _find_bundles(folder)
        shapes = [manifest.architecture for manifest in self.manifests.values()]
        check_folders(backbones, [s.backbone for s in shapes if isinstance(s, Adapter)])
        self._folder, self._runtime, self._backbones = folder, runtime, backbones
        self._alive: WeakValueDictionary[str, Speaker] = WeakValueDictionary()
        self._recent = {family: Recent[str, Speaker](size) for family, size in KEPT.items()}
        self._pinned: dict[str, Speaker] = {}
        # By family, so that a backbone's download holds up no paper-family model.
        self._loading = {family: Lane(1, queue) for family in KEPT}

    def pin(self, name: str) -> None:
        """Load a model now, and keep it for good."""
        self._pinned[name] = load_speaker(self._folder / name, self._runtime, self._backbones)

    def speaker(self, name: str) -> Speaker:
        if name in self._pinned:
            return self._pinned[name]
        family = self.manifests[name].family
        # A model that has left `_recent` is still alive while a request is using it.
        if not (speaker := self._alive.get(name)):
            with self._loading[family].turn():
                if not (speaker := self._alive.get(name)):
                    speaker = load_speaker(self._folder / name, self._runtime, self._backbones)
                    self._alive[name] = speaker
        self._recent[family].put(name, speaker)
        return speaker


def _find_bundles(folder: Path) -> tuple[dict[str, Manifest], dict[str, str]]:
    """The manifests by name, and why any other can't be read."""
    manifests, refused = {}, {}
    for path in sorted(folder.glob(f"*/{MANIFEST_FILE}")):
        try:
            manifests[path.parent.name] = read_manifest(path.parent)
        except BundleError as error:
            logger.warning("Skipping a model: %s", error)
            refused[path.parent.name] = str(error)
    if manifests:
        return manifests, refused
    if (folder / MANIFEST_FILE).exists():
        bundle = folder.resolve()
        raise RejoinderError(
            f"{folder} is one bundle, not a folder of them. "
            f"Use --models {bundle.parent} --model {bundle.name}."
        )
    raise RejoinderError(f"{folder} holds no bundles (folders with a {MANIFEST_FILE}).")
