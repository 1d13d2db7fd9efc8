"""Write a model as a bundle."""

import shutil
from hashlib import sha256
from pathlib import Path

import onnx
import torch
from safetensors.torch import save

from server.errors import RejoinderError
from server.manifest import (
    BUNDLED,
    FORMAT_VERSION,
    MANIFEST_FILE,
    WEIGHTS_FILE,
    Adapter,
    Graph,
    Manifest,
    Pin,
)
from server.tokens import TOKENIZER_FILE, PieceTokenizer
from training.atomic import write_atomically
from training.card import CARD_FILE, model_card
from training.graphs import trace_graphs
from training.model import POLICIES, Model


def check_destination(out: Path, *, overwrite: bool) -> None:
    if (out / MANIFEST_FILE).exists() and (out / WEIGHTS_FILE).exists():
        if not overwrite:
            raise RejoinderError(
                f"{out} already holds a bundle. Choose another --out, or pass --overwrite."
            )
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RejoinderError(f"{out} exists and is not a bundle. Choose another --out.")


def network_graphs(model: Model) -> dict[Graph, onnx.ModelProto]:
    shape = model.manifest.architecture
    if isinstance(shape, Adapter):
        from training.llama_graph import llama_graph  # transformers takes seconds to import

        assert model.backbone
        return {"llama": llama_graph(model.backbone)}
    return trace_graphs(POLICIES[shape.network](shape))


def bundle_files(model: Model) -> dict[str, bytes]:
    weights = {name: value.to(torch.float16) for name, value in model.weights().items()}
    files = {f"{name}.onnx": g.SerializeToString() for name, g in network_graphs(model).items()}
    files[WEIGHTS_FILE] = save(weights)
    if isinstance(model.tokenizer, PieceTokenizer):
        files[TOKENIZER_FILE] = model.tokenizer.serialize()
    shape = model.manifest.architecture
    if model.backbone and isinstance(shape, Adapter) and not shape.backbone.repository:
        for name in shape.backbone.files:
            files[f"{BUNDLED}/{name}"] = (model.backbone / name).read_bytes()
    return described(model.manifest, files)


def described(manifest: Manifest, files: dict[str, bytes]) -> dict[str, bytes]:
    """The files, with the manifest that pins them and the model card."""
    pins = {
        name: Pin(sha256=sha256(content).hexdigest(), bytes=len(content))
        for name, content in files.items()
        if not name.startswith(f"{BUNDLED}/")  # the backbone has pins of its own
    }
    manifest = manifest.model_copy(update={"format_version": FORMAT_VERSION, "files": pins})
    return files | {
        MANIFEST_FILE: f"{manifest.model_dump_json(indent=2)}\n".encode(),
        CARD_FILE: model_card(manifest).encode(),
    }


def export(model: Model, out: Path, workspace: Path) -> None:
    place(bundle_files(model), out, workspace)


def place(files: dict[str, bytes], out: Path, workspace: Path) -> None:
    """Build the bundle under `workspace`, on the same disk as `out`, and move it into place."""
    out = out.resolve()
    draft, previous = workspace / "export" / "draft", workspace / "export" / "previous"
    if previous.exists() and not out.exists():  # an export was killed between its two renames
        previous.rename(out)
    shutil.rmtree(draft.parent, ignore_errors=True)
    if out.exists():
        shutil.copytree(out, draft, symlinks=True)  # keeps files that the user put there
    for name, content in files.items():
        write_atomically(draft / name, content)
    if out.exists():
        out.rename(previous)
    draft.rename(out)
    shutil.rmtree(draft.parent)
