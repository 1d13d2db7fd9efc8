"""Training under torchrun, with two gloo processes."""

import signal
import subprocess
import sys

import pytest

from server.manifest import read_manifest
from tests.serving import eventually
from tests.toys import FORMATS, SAMPLE
from training.train import main

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
TORCHRUN += ["--standalone", "--local-addr", "127.0.0.1"]

# One launch for all of them, because starting PyTorch takes longer than they do.
EVERY_METHOD = """
import signal, sys, torch
from torch import distributed
from training import loop, ranks, train

distributed.init_process_group("gloo")
distributed.init_process_group = distributed.destroy_process_group = lambda *_: None
formats, data, out = sys.argv[1:]

used, unused, partly = (torch.ones(2, requires_grad=True) for _ in range(3))
(used.sum() * ranks.rank() + (partly.sum() if ranks.leads() else 0)).backward()
ranks.average_gradients([used, unused, partly])
assert (used.grad.tolist(), unused.grad, partly.grad.tolist()) == ([0.5] * 2, None, [0.5] * 2)

def run(name, *arguments):
    return train.main(["--data", data, "--out", f"{out}/{name}", *arguments])

for method in ("seq2seq", "cgan", "aim", "daim", "mi", "rl"):
    for init in ("v1", "v2"):
        arguments = ["--init", f"{formats}/{init}", "--method", method, "--steps", "5"]
        assert run(f"{init}-{method}", *arguments) == 0
assert run("timed", "--method", "daim", "--minutes", "0.1") == 0

real = loop.Loop._step
def step(self, stage):
    if type(stage).__name__ == "Daim" and not ranks.leads():
        signal.raise_signal(signal.SIGINT)
    return real(self, stage)

arguments = ["--init", f"{formats}/v1", "--method", "daim", "--steps", "30"]
assert run("whole", *arguments) == 0
loop.Loop._step = step
assert run("parts", *arguments) == 130
loop.Loop._step = real
assert run("parts", "--resume") == 0
"""


def weights(bundle):
    return (bundle / "weights.safetensors").read_bytes()


def test_every_method_ends_with_identical_ranks_and_resumes_exactly(tmp_path):
    (script := tmp_path / "script.py").write_text(EVERY_METHOD)
    command = [*TORCHRUN, script, FORMATS, SAMPLE, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stderr.count("The 2 ranks ended with identical weights.") == 15
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    alone = ["--init", FORMATS / "v1", "--method", "seq2seq", "--steps", 5, "--data", SAMPLE]
    assert main([*map(str, alone), "--out", str(tmp_path / "alone")]) == 0
    assert weights(tmp_path / "alone") != weights(tmp_path / "v1-seq2seq")


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGTERM")
def test_the_command_saves_when_torchrun_is_stopped_and_resumes(tmp_path):
    out, log = tmp_path / "bot", tmp_path / "bot.run" / "metrics.jsonl"
    command = [*TORCHRUN, "-m", "training.train", "--out", out]
    first = [*command, "--init", FORMATS / "v3", "--data", SAMPLE, "--steps", "150"]
    with subprocess.Popen(first, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: log.exists() and log.stat().st_size)
        process.send_signal(signal.SIGTERM)
        assert "Continue with: torchrun --nproc-per-node 2" in process.communicate()[1]
    assert subprocess.run([*command, "--resume"], timeout=600).returncode == 0
    assert [record.steps for record in read_manifest(out).training] == [150]
