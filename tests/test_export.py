"""ONNX Runtime against PyTorch, both loaded from one bundle, at shapes unlike the export's."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from torch import float16, float32

from server import Engine
from server.bundle import load_speaker
from server.device import EXACT
from server.manifest import SHIPPED
from tests.toys import CPU, SAMPLE, require_backbone, tiny_chat_model, write_backbone
from training.data.batches import encode, make_pairs, sample_pairs
from training.data.reading.files import read_files
from training.export import export
from training.model import Model
from training.networks import lora

PAIRS = make_pairs(read_files([SAMPLE]).conversations)
TRAINED = ["daim", "rl", "tiny-daim", "tiny-rl"]
BUNDLES = sorted(path.parent for path in SHIPPED.rglob("manifest.json"))


def onnx_and_torch(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lora, "fast_dtype", lambda _: float32)
        return load_speaker(folder, EXACT), Model.from_bundle(folder, CPU).speaker()


@pytest.fixture(scope="module", params=[*TRAINED, *BUNDLES], ids=lambda p: str(p)[-20:])
def both(request, models):
    folder = models / request.param  # an absolute path stays as it is
    return onnx_and_torch(require_backbone(folder))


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


LLAMA_3 = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    "changes",
    [
        {"tie_word_embeddings": False, "num_key_value_heads": 4, "dtype": float32},
        {"attention_bias": True, "mlp_bias": True, "head_dim": 16, "dtype": float16},
        {"rope_parameters": LLAMA_3},
    ],
)
def test_other_llamas_match_too(tmp_path, changes):
    model = tiny_chat_model(write_backbone(tmp_path / "llama", **changes))
    export(model, tmp_path / "bot", tmp_path)
    onnx, torch = onnx_and_torch(tmp_path / "bot")
    examples = encode(onnx.tokenizer, PAIRS[:5], "forward")
    scores = (s.forward.score(examples.prompts, examples.targets) for s in (onnx, torch))
    assert_close(*scores)


def test_weights_are_stored_once_in_half_precision(models):
    assert {w.dtype.name for w in load_file(models / "rl/weights.safetensors").values()} == {
        "float16"
    }
    assert all(graph.stat().st_size < 100_000 for graph in (models / "rl").glob("*.onnx"))


@pytest.mark.parametrize("name", ["rl", "tiny-rl"])
def test_a_copied_bundle_works_under_its_new_name(models, engine, tmp_path, name):
    shutil.copytree(models / name, tmp_path / "mine")
    copied = Engine(tmp_path).respond("Hi", seed=1)
    assert copied.model == "mine"
    assert copied.candidates == engine.respond("Hi", model=name, seed=1).candidates
