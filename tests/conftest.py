import subprocess
import sys

import pytest
import torch
from hypothesis import settings

from benchmarks.serving import running_server
from server import Engine
from tests.toys import SAMPLE
from training import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with a briefly trained bundle of each network, made by the real command."""
    folder = tmp_path_factory.mktemp("models")
    for method in ("daim", "rl"):
        arguments = ["--method", method, "--data", str(SAMPLE), "--steps", "10"]
        assert train.main([*arguments, "--out", str(folder / method)]) == 0
    return folder


@pytest.fixture(scope="session")
def engine(models):
    return Engine(models, device="cpu")


@pytest.fixture(scope="session")
def server(models):
    with running_server("--models", str(models)) as url:
        yield url


@pytest.fixture
def python():
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    return run
