"""Bundles that are old, damaged or hostile, and writes that are killed."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from server import Engine
from server.bundle import load_speaker
from server.errors import BundleError
from server.graph import supplied_at_load
from server.manifest import FORMAT_VERSION, Pin, read_manifest
from tests.toys import CPU, FORMATS, SAMPLE
from training.model import Model
from training.train import main


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_every_earlier_format_serves_as_it_did_and_trains_on(version, tmp_path):
    name = f"v{version}"
    assert read_manifest(FORMATS / name).format_version == version
    then = json.loads((FORMATS / f"{name}.json").read_text())
    ranking = Engine(FORMATS, name, precision="float32").rerank("cats", list(then))
    now = {c.text: c.forward_logprob + c.critic + c.backward_logprob for c in ranking.candidates}
    assert now == pytest.approx(then, abs=1e-2)
    assert Engine(FORMATS, name).simulate("cats", max_turns=2).turns
    arguments = [
        "--init",
        FORMATS / name,
        "--data",
        SAMPLE,
        "--steps",
        1,
        "--out",
        tmp_path / "new",
    ]
    assert main(list(map(str, arguments))) == 0
    assert read_manifest(tmp_path / "new").format_version == FORMAT_VERSION


def cut_short(content):
    return content[:1000]


def one_bit_off(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize("damage", [cut_short, one_bit_off])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("rl", "weights.safetensors"),
        ("rl", "step.onnx"),
        ("rl", "tokenizer.model"),
        ("tiny-rl", "llama.onnx"),
        ("tiny-rl", "backbone/model.safetensors"),
    ],
)
def test_a_damaged_bundle_is_refused_by_name_and_the_others_serve(
    models, tmp_path, name, file, damage
):
    path = shutil.copytree(models / name, tmp_path / "daim") / file
    path.write_bytes(damage(path.read_bytes()))
    shutil.copytree(models / "rl", tmp_path / "sound")
    engine = Engine(tmp_path)
    assert engine.respond("Hi").model == "sound"
    assert f"daim/{file}" in engine.notice
    with pytest.raises(BundleError, match=f"daim/{file}"):
        engine.respond("Hi", model="daim")
    with pytest.raises(BundleError, match=f"daim/{file}"):
        Model.from_bundle(tmp_path / "daim", CPU)


def test_a_newer_format_asks_for_an_upgrade(models, tmp_path):
    shutil.copytree(models / "rl", tmp_path / "sound")
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer" / "manifest.json").write_text(json.dumps({"format_version": 99}))
    engine = Engine(tmp_path)
    assert engine.respond("Hi").reply
    with pytest.raises(BundleError, match=r"newer.*upgrade"):
        engine.respond("Hi", model="newer")


@pytest.mark.parametrize("file", ["manifest.json", "weights.safetensors", "backbone"])
def test_a_link_out_of_a_bundle_is_refused(models, tmp_path, file):
    path = shutil.copytree(models / "tiny-rl", tmp_path / "bot") / file
    path.symlink_to(path.rename(tmp_path / "elsewhere"))
    with pytest.raises(BundleError, match="links outside"):
        load_speaker(tmp_path / "bot")


def test_a_bundle_may_itself_be_a_link(models, tmp_path):
    (tmp_path / "linked").symlink_to(models / "rl")
    assert Engine(tmp_path).respond("Hi").model == "linked"


def outside_tensor():
    tensor = supplied_at_load("secret", onnx.TensorProto.UINT8, [4])
    tensor.external_data[0].value = "secret.txt"
    return tensor


@pytest.mark.parametrize("trick", ["constant", "initializer", "operator"])
def test_a_graph_can_name_no_file_and_no_foreign_operator(models, tmp_path, monkeypatch, trick):
    monkeypatch.chdir(tmp_path)
    Path("secret.txt").write_text("1234")
    bundle = shutil.copytree(models / "rl", tmp_path / "bot")
    model = onnx.load(bundle / "embed.onnx", load_external_data=False)
    make, graph = onnx.helper.make_node, model.graph
    if trick == "initializer":
        graph.initializer.append(outside_tensor())
        graph.node.append(make("Identity", ["secret"], ["read"]))
    elif trick == "constant":
        graph.node.append(make("Constant", [], ["read"], value=outside_tensor()))
    else:
        graph.node.append(make("EPContext", [], ["read"], domain="com.microsoft"))
    (bundle / "embed.onnx").write_bytes(model.SerializeToString())
    manifest = read_manifest(bundle)
    manifest.files["embed.onnx"] = Pin.of(bundle / "embed.onnx")
    (bundle / "manifest.json").write_text(manifest.model_dump_json())
    with pytest.raises(BundleError, match=r"standard operators|forward\.secret"):
        load_speaker(bundle)


# A child is killed at its first change to the disk, the next at its second, and so on.
KILLS = """
import itertools, os, shutil, signal, sys, torch
from pathlib import Path
from training import checkpoint, export
from training.model import Model

torch.set_num_threads(1)
out, cpu = Path(sys.argv[1]), torch.device("cpu")
path = checkpoint.checkpoint_path(out)
run = checkpoint.load(path, cpu)
files = export.bundle_files(run.model)
export.bundle_files = lambda model: files
for limit in itertools.count():
    if not os.fork():
        events = itertools.count()
        def hook(event, arguments):
            changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
            if (changes or event == "open" and "w" in str(arguments[1])) and next(events) == limit:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        checkpoint.save(run, path)
        export.export(run.model, out, path.parent)
        os._exit(0)
    killed = os.WIFSIGNALED(os.wait()[1])
    checkpoint.load(path, cpu)
    Model.from_bundle(out if out.exists() else path.parent / "export" / "previous", cpu)
    if not killed:
        sys.exit(print(limit, out.exists()))
"""


def test_a_kill_at_any_moment_leaves_a_whole_checkpoint_and_bundle(tmp_path, monkeypatch, python):
    out = shutil.copytree(FORMATS / "v1", tmp_path / "bot")
    arguments = ["--init", out, "--data", SAMPLE, "--steps", 1, "--out", out, "--overwrite"]
    with monkeypatch.context() as patch:
        patch.setattr("training.train.export", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            main(list(map(str, arguments)))
    result = python("-c", KILLS, out)
    kills, in_place = result.stdout.split()
    assert int(kills) > 20
    assert in_place == "True"
    assert read_manifest(out).format_version == FORMAT_VERSION
