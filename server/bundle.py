"""Load a bundle of either family into ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.numpy import load_file

from server.backbone import find_backbone
from server.chat_network import chat_speaker
from server.device import SERVED, Runtime
from server.errors import BundleError
from server.manifest import BUNDLED, WEIGHTS_FILE, Adapter, checked_manifest
from server.network import Speaker
from server.paper_network import paper_speaker


def load_speaker(
    folder: Path, runtime: Runtime = SERVED, backbones: Sequence[Path] = ()
) -> Speaker:
    """`backbones` are folders to look in before the hub."""
    manifest = checked_manifest(folder)
    try:
        weights = load_file(folder / WEIGHTS_FILE)
        if isinstance(shape := manifest.architecture, Adapter):
            backbone = find_backbone(shape.backbone, [folder / BUNDLED, *backbones])
            return chat_speaker(folder, manifest, weights, runtime, backbone)
        return paper_speaker(folder, manifest, weights, runtime)
    except BundleError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise BundleError(f"Can't load the bundle {folder.name}: {error}") from error
