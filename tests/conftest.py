import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import settings

from benchmarks.serving import running_server
from server import Engine
from server.engine import PREFERRED_MODEL
from tests.hub import REVISION, running_hub
from tests.toys import SAMPLE, write_backbone
from training import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

# These take minutes on two cores. Each has a quicker twin on another shipped model.
SLOW = re.compile(
    r"test_export.*(chat-large|chat-daim|chat-sft-long)|test_no_reply_dominates.*chat-(daim|rl)"
)


def pytest_itemcollected(item):
    if SLOW.search(item.nodeid):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def one_thread_in_new_processes():
    """Beside another test, threads that spin for each other make training five times slower."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def models(tmp_path_factory, backbone):
    """A folder with a briefly trained bundle of each network, made by the real command."""
    folder = tmp_path_factory.mktemp("models")
    for method in ("daim", "rl"):
        arguments = ["--method", method, "--data", str(SAMPLE), "--steps", "10"]
        assert train.main([*arguments, "--out", str(folder / method)]) == 0
        arguments += ["--backbone", str(backbone)]
        assert train.main([*arguments, "--out", str(folder / f"tiny-{method}")]) == 0
    return folder


@pytest.fixture(scope="session")
def engine(models):
    return Engine(models, device="cpu")


@pytest.fixture(scope="session")
def server(models):
    with running_server("--models", str(models)) as url:
        yield url


@pytest.fixture
def hub(backbone, tmp_path, monkeypatch):
    """The hub that new processes see, with an empty cache."""
    with running_hub(backbone) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        yield hub


@pytest.fixture(scope="session")
def hub_models(models, tmp_path_factory):
    """`daim`, and a tiny chat model under the default's name whose backbone is on the hub."""
    folder = tmp_path_factory.mktemp("hub_models")
    shutil.copytree(models / "daim", folder / "daim")
    bundle = shutil.copytree(models / "tiny-daim", folder / PREFERRED_MODEL)
    shutil.rmtree(bundle / "backbone")
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["architecture"]["backbone"] |= {"repository": "tiny/llama", "revision": REVISION}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def python():
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    return run
