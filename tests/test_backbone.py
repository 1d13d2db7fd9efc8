"""Getting a backbone: from the hub, from its cache, from a folder, or not at all."""

import shutil
import subprocess
import sys

import httpx
import pytest

from benchmarks.serving import running_server
from server import Engine
from server.engine import PREFERRED_MODEL
from server.errors import RejoinderError
from server.manifest import read_manifest
from tests.toys import SAMPLE, write_backbone
from training.train import main

ANSWER = "import sys, server; print(server.Engine(*sys.argv[1:]).respond('Hi', seed=0).model)"


def test_it_downloads_once_by_revision_and_then_asks_nothing(hub, hub_models, python):
    first = python("-c", ANSWER, hub_models)
    assert first.stdout.strip() == PREFERRED_MODEL
    assert "Downloading tiny/llama, once: 0 MB" in first.stderr
    revision = read_manifest(hub_models / PREFERRED_MODEL).architecture.backbone.revision
    assert all(f"/resolve/{revision}/" in path for path in hub.requests)
    hub.requests.clear()
    second = python("-c", ANSWER, hub_models)
    assert (second.stdout, second.stderr, hub.requests) == (first.stdout, "", [])


def test_a_killed_download_leaves_nothing_broken(hub, hub_models, python):
    hub.stall = True
    process = subprocess.Popen([sys.executable, "-c", ANSWER, hub_models])
    assert hub.stalled.wait(60)
    process.kill()
    process.wait()
    hub.stall = False
    assert python("-c", ANSWER, hub_models).stdout.strip() == PREFERRED_MODEL


def test_other_weights_under_the_same_name_are_refused(hub, hub_models, python, tmp_path):
    hub.folder = shutil.copytree(hub.folder, tmp_path / "altered")
    path = hub.folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-2] + b"\x01\x02")
    result = python("-c", ANSWER, hub_models)
    assert result.stdout.strip() == "daim"
    assert "model.safetensors fails its checksum. Delete" in result.stderr


def test_without_it_the_default_is_daim_and_a_named_model_is_an_error(hub, hub_models, capfd):
    hub.closed = True
    with running_server("--models", str(hub_models), "--no-ui") as url:
        listing = httpx.get(f"{url}/models").json()
        assert listing["default"] == "daim"
        assert "--backbone FOLDER" in listing["notice"]
        assert listing["notice"] in capfd.readouterr().err
        assert httpx.post(f"{url}/respond", json={"message": "Hi"}).json()["model"] == "daim"
        named = {"message": "Hi", "model": PREFERRED_MODEL}
        partner = {"opening": "Hi", "partner": PREFERRED_MODEL, "stream": True}
        for route, body in (("respond", named), ("simulate", partner)):
            refusal = httpx.post(f"{url}/{route}", json=body, timeout=60)
            assert refusal.status_code == 503
            assert "Can't download tiny/llama" in refusal.text
        hub.closed = False
        assert httpx.post(f"{url}/respond", json=named, timeout=60).status_code == 200


def test_a_default_that_the_user_named_is_never_swapped(hub, hub_models, python):
    hub.closed = True
    result = python("-m", "server", "--models", hub_models, "--model", PREFERRED_MODEL)
    assert result.returncode == 1
    assert "error: Can't download tiny/llama" in result.stderr


def test_a_named_folder_stands_in_for_the_hub(hub, hub_models, backbone):
    with running_server("--models", str(hub_models), "--backbone", str(backbone), "--no-ui") as url:
        assert httpx.get(f"{url}/models").json()["default"] == PREFERRED_MODEL
    assert hub.requests == []


def test_a_named_folder_with_other_files_is_explained(models, backbone, tmp_path):
    (shutil.copytree(backbone, tmp_path / "copy") / "tokenizer.json").unlink()
    with pytest.raises(RejoinderError, match=r"not the backbone of any model.*tokenizer\.json"):
        Engine(models, backbones=[tmp_path / "copy"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"llama"', '"gpt2"', "has the gpt2 architecture"), ('"silu"', '"gelu"', "a plain Llama")],
)
def test_training_refuses_another_architecture(tmp_path, capsys, old, new, cause):
    config = write_backbone(tmp_path / "other") / "config.json"
    config.write_text(config.read_text().replace(old, new))
    arguments = ["--backbone", config.parent, "--data", SAMPLE, "--out", tmp_path / "bot"]
    assert main(list(map(str, arguments))) == 1
    assert cause in capsys.readouterr().err
