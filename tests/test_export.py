"""ONNX Runtime against PyTorch, both loaded from one bundle, at shapes unlike the export's."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from server import Engine
from server.bundle import load_speaker
from server.errors import BundleError
from server.manifest import SHIPPED
from tests.toys import CPU, SAMPLE
from training.data.batches import encode, make_pairs, sample_pairs
from training.data.conversations import read_files
from training.model import Model

PAIRS = make_pairs(read_files([SAMPLE]).conversations)
BUNDLES = sorted(path.parent for path in SHIPPED.rglob("manifest.json"))


@pytest.fixture(scope="module", params=["daim", "rl", *BUNDLES], ids=lambda p: str(p)[-20:])
def both(request, models):
    folder = models / request.param  # an absolute path stays as it is
    return load_speaker(folder), Model.from_bundle(folder, CPU).speaker()


def assert_close(first, second):
    np.testing.assert_allclose(first, second, atol=1e-3, rtol=0)


@pytest.mark.parametrize("rows", [1, 3, 11])
def test_scores_and_encodings_match_and_ignore_padding(both, rows):
    onnx, torch = both
    examples = encode(onnx.tokenizer, sample_pairs(PAIRS, rows, rows), "forward")
    prompts, targets = examples.prompts, examples.targets
    prompts[0] = onnx.tokenizer.prompt(["walk " * 90, "river " * 90] if rows > 1 else ["I"])
    for part in ("forward", "backward", "scorer"):
        ours, theirs = getattr(onnx, part), getattr(torch, part)
        together = ours.score(prompts, targets)
        assert_close(together, theirs.score(prompts, targets))
        assert_close(together[-1:], ours.score(prompts[-1:], targets[-1:]))
    assert_close(onnx.scorer.embed(prompts), torch.scorer.embed(prompts))


@pytest.mark.parametrize("rows", [1, 3, 11])
def test_steps_match_as_rows_drop_out(both, rows):
    networks = [speaker.forward for speaker in both]
    random = np.random.default_rng(rows)
    prompts = encode(both[0].tokenizer, sample_pairs(PAIRS, rows), "forward").prompts
    latent = random.standard_normal((rows, networks[0].latent_size), dtype=np.float32)
    results = [network.start(prompts, latent) for network in networks]
    for _ in range(12):
        assert_close(results[0][0], results[1][0])
        keep = np.arange(len(results[0][0]))[-max(1, len(results[0][0]) - 1) :]
        tokens = results[0][0].argmax(1)[keep]
        results = [
            network.step(network.keep(state, keep), tokens)
            for network, (_, state) in zip(networks, results, strict=True)
        ]


def test_weights_are_stored_once_in_half_precision(models):
    assert {w.dtype.name for w in load_file(models / "rl/weights.safetensors").values()} == {
        "float16"
    }
    assert all(graph.stat().st_size < 100_000 for graph in (models / "rl").glob("*.onnx"))


def test_a_copied_bundle_works_under_its_new_name(models, engine, tmp_path):
    shutil.copytree(models / "rl", tmp_path / "mine")
    copied = Engine(tmp_path).respond("Hi", seed=1)
    assert copied.model == "mine"
    assert copied.candidates == engine.respond("Hi", model="rl", seed=1).candidates


@pytest.mark.parametrize("file", ["weights.safetensors", "step.onnx", "tokenizer.model"])
def test_a_truncated_bundle_is_refused_by_name(models, tmp_path, file):
    path = shutil.copytree(models / "rl", tmp_path / "mine") / file
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(BundleError, match="mine"):
        Engine(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(BundleError, match="upgrade"):
        load_speaker(tmp_path)
