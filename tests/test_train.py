"""The training command, end to end."""

import json
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.numpy import load_file

from server import Engine
from server.manifest import read_manifest
from tests.toys import CPU, SAMPLE, tiny_chat_model, tiny_model
from training import checkpoint, loop
from training.data.reading.files import read_files
from training.export import export
from training.sizes import SIZES
from training.stages import likelihood
from training.train import main


def train(out, *arguments, data=SAMPLE):
    return main(["--data", str(data), "--out", str(out), *map(str, arguments)])


def resume(out, *arguments):
    return main(["--resume", "--out", str(out), *arguments])


def weights(bundle):
    return (bundle / "weights.safetensors").read_bytes()


def stages(bundle):
    return [record.stage for record in read_manifest(bundle).training]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, backbone):
    """Small bundles that have had likelihood training on the sample."""
    folder = tmp_path_factory.mktemp("tiny")
    conversations = read_files([SAMPLE]).conversations
    models = {network: tiny_model(network, conversations) for network in ("cnn-lstm", "attention")}
    for network, model in {**models, "lora": tiny_chat_model(backbone)}.items():
        export(model, folder / "raw", folder)
        assert train(folder / network, "--init", folder / "raw", "--steps", 5) == 0
    return folder


@pytest.fixture
def after_step(monkeypatch):
    """Call `action` once, when the loop has applied its `count`-th step."""

    def arm(count, action):
        real, calls = loop.Loop._step, iter(range(1, 10_000))

        def step(self, stage):
            metrics = real(self, stage)
            if next(calls) == count:
                action()
            return metrics

        monkeypatch.setattr(loop.Loop, "_step", step)

    return arm


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("network", "method", "stop", "stage"),
    [
        ("cnn-lstm", "seq2seq", 10, "likelihood"),
        ("cnn-lstm", "cgan", 2, "discriminator"),
        ("cnn-lstm", "cgan", 18, "cgan"),
        ("attention", "aim", 18, "aim"),
        ("cnn-lstm", "daim", 18, "daim"),
        ("cnn-lstm", "mi", 10, "mi"),
        ("attention", "rl", 12, "rl"),
        ("lora", "seq2seq", 10, "likelihood"),
        ("lora", "cgan", 18, "cgan"),
        ("lora", "aim", 2, "discriminator"),
        ("lora", "daim", 18, "daim"),
        ("lora", "mi", 10, "mi"),
        ("lora", "rl", 12, "rl"),
    ],
)
def test_resume_is_exact(tiny, tmp_path, after_step, network, method, stop, stage):
    arguments = ("--init", tiny / network, "--method", method, "--steps", 20)
    assert train(tmp_path / "whole", *arguments) == 0
    after_step(stop, ctrl_c)
    assert train(tmp_path / "parts", *arguments) == 130
    saved = checkpoint.load(checkpoint.checkpoint_path(tmp_path / "parts"), CPU)
    assert saved.progress.stages[0] == stage
    assert resume(tmp_path / "parts") == 0
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole") != weights(tiny / network)


def test_a_batch_factor_changes_training_and_lasts_through_a_resume(tiny, tmp_path, after_step):
    arguments = ("--init", tiny / "cnn-lstm", "--steps", 6)
    assert train(tmp_path / "usual", *arguments) == 0
    assert train(tmp_path / "whole", *arguments, "--batch-factor", 2) == 0
    after_step(3, ctrl_c)
    assert train(tmp_path / "parts", *arguments, "--batch-factor", 2) == 130
    saved = checkpoint.load(checkpoint.checkpoint_path(tmp_path / "parts"), CPU)
    assert saved.model.sizes.forward_pairs == 2 * SIZES["paper"].forward_pairs
    assert resume(tmp_path / "parts") == 0
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole") != weights(tmp_path / "usual")


def test_a_checkpoint_of_format_1_resumes_exactly(tiny, tmp_path, after_step):
    arguments = ("--init", tiny / "cnn-lstm", "--steps", 6)
    assert train(tmp_path / "whole", *arguments) == 0
    after_step(3, ctrl_c)
    assert train(tmp_path / "parts", *arguments) == 130
    state = torch.load(path := checkpoint.checkpoint_path(tmp_path / "parts"))
    progress, manifest = json.loads(state["progress"]), json.loads(state["manifest"])
    del state["backbone"], manifest["rewards"], manifest["critic"]
    first = ("method", "data", "network", "init", "minutes", "steps", "seed")
    progress["settings"] = {name: progress["settings"][name] for name in first}
    state["format_version"] = manifest["format_version"] = 1
    torch.save(state | {"progress": json.dumps(progress), "manifest": json.dumps(manifest)}, path)
    assert resume(tmp_path / "parts") == 0
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


def test_a_killed_process_resumes_exactly(tiny, tmp_path):
    def start(out, *extra):
        command = [sys.executable, "-m", "training.train", "--data", SAMPLE, "--steps", "130"]
        return subprocess.Popen([*command, "--init", tiny / "attention", "--out", out, *extra])

    assert start(tmp_path / "whole").wait() == 0
    process, log = start(tmp_path / "parts"), tmp_path / "parts.run" / "metrics.jsonl"
    while process.poll() is None and not (log.exists() and log.stat().st_size):
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0
    assert start(tmp_path / "parts", "--resume").wait() == 0
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert log.read_text() == (tmp_path / "whole.run" / "metrics.jsonl").read_text()


def test_nan_stops_training_and_spares_the_checkpoint(
    tiny, tmp_path, monkeypatch, after_step, capsys
):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    after_step(3, lambda: monkeypatch.setattr(likelihood, "TYPICAL_TOKENS", float("nan")))
    assert train(tmp_path / "bot", "--init", tiny / "cnn-lstm", "--steps", 9) == 1
    assert "step 4 of likelihood: the loss is nan" in capsys.readouterr().err
    saved = checkpoint.load(checkpoint.checkpoint_path(tmp_path / "bot"), CPU)
    assert saved.progress.step == 3
    assert all(weight.isfinite().all() for weight in saved.model.weights().values())


def test_an_unfinished_run_is_neither_lost_nor_changed(tiny, tmp_path, after_step, capsys):
    data, out = tmp_path / "chats.jsonl", tmp_path / "bot"
    data.write_text(SAMPLE.read_text())
    after_step(1, ctrl_c)
    assert train(out, "--init", tiny / "cnn-lstm", "--steps", 9, data=data) == 130
    assert train(out, "--steps", 9) == 1
    assert resume(out, "--seed", "5") == 1
    data.write_text('{"turns": ["Other", "data"]}')
    assert resume(out) == 1
    errors = capsys.readouterr().err
    for cause in ("holds an unfinished run", "began with --seed 0", "data has changed"):
        assert cause in errors


def test_a_bundle_is_replaced_only_when_asked(tiny, tmp_path):
    out, arguments = tmp_path / "bot", ("--init", tiny / "cnn-lstm", "--steps", 2)
    assert train(out, *arguments) == 0
    first = weights(out)
    (out / "notes.txt").write_text("mine")
    assert train(out, *arguments, "--seed", 1) == 1
    assert weights(out) == first
    assert train(out, *arguments, "--seed", 1, "--overwrite") == 0
    assert weights(out) != first
    assert (out / "notes.txt").read_text() == "mine"


def test_another_kind_of_folder_is_never_replaced(tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert train(tmp_path, "--steps", 9, "--overwrite") == 1
    assert "not a bundle" in capsys.readouterr().err


def test_a_method_runs_its_earlier_stages(models):
    assert stages(models / "daim") == ["likelihood", "discriminator", "daim"]
    assert stages(models / "rl") == ["likelihood", "mi", "rl"]
    assert sum(record.steps for record in read_manifest(models / "rl").training) == 10
    assert read_manifest(models / "rl").architecture.network == "attention"
    assert "sample.jsonl" in (models / "rl" / "README.md").read_text()


def test_a_chat_bundle_holds_adapters_and_its_own_backbone(models, backbone):
    assert stages(models / "tiny-rl") == ["likelihood", "mi", "rl"]
    names = load_file(models / "tiny-rl" / "weights.safetensors")
    assert {name.split(".")[0] for name in names} == {"forward", "scorer", "baseline"}
    assert all("lora_" in name for name in names if not name.startswith("baseline"))
    copy = models / "tiny-rl" / "backbone" / "model.safetensors"
    assert copy.read_bytes() == (backbone / "model.safetensors").read_bytes()


def test_init_skips_what_a_bundle_has_had_unless_the_data_is_new(models, tmp_path):
    assert train(tmp_path / "same", "--init", models / "daim", "--steps", 1) == 0
    assert stages(tmp_path / "same")[3:] == ["daim"]
    (data := tmp_path / "new.jsonl").write_text('{"turns": ["Ahoy", "Arr"]}')
    assert train(tmp_path / "new", "--init", models / "rl", "--steps", 2, data=data) == 0
    assert stages(tmp_path / "new")[3:] == ["likelihood", "rl"]


def test_minutes_cover_every_stage_even_on_one_conversation(tmp_path):
    (data := tmp_path / "one.jsonl").write_text('{"turns": ["Hi", "Hello"]}')
    assert train(tmp_path / "bot", "--minutes", 0.12, data=data) == 0
    assert stages(tmp_path / "bot") == ["likelihood", "discriminator", "daim"]
    assert Engine(tmp_path).respond("Hi").reply


def test_check_only_describes_the_data(tmp_path, capsys):
    assert train(tmp_path / "bot", "--check") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["conversations"], report["turns"]) == (30, 120)
    assert report["sample"][1][0] == "Good morning!"
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_fails_clearly_without_a_gpu(tmp_path, capsys):
    assert train(tmp_path / "bot", "--device", "cuda") == 1
    assert "--device cpu" in capsys.readouterr().err
