"""The int8 rewrite: close to float32, and the same for a row whatever is beside it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from server import Engine, chat_network, int8, session
from server.bundle import load_speaker
from server.device import EXACT
from server.int8 import hadamard, quantize_weight
from server.manifest import SHIPPED
from tests.toys import SAMPLE, require_backbone
from training.data.batches import encode, make_pairs
from training.data.reading.files import read_files

PAIRS = make_pairs(read_files([SAMPLE]).conversations)[:24]
OPENING = ["Hi!", "Hello. How are you?", "My cousin is visiting."]


@given(st.integers(1, 200), st.integers(0, 100))
def test_a_turned_and_rounded_weight_gives_nearly_the_same_product(width, seed):
    random = np.random.default_rng(seed)
    weight, x = (random.standard_normal((n, width), dtype=np.float32) for n in (5, 3))
    weight[0] = 0
    integers, scales = quantize_weight(weight)
    turn = hadamard(width)
    product = (x.reshape(-1, len(turn)) @ turn).reshape(x.shape) @ integers * scales
    np.testing.assert_allclose(product, x @ weight.T, atol=0.05 * width**0.5)


@pytest.mark.parametrize("name", ["daim", "rl", "chat-sft"])
def test_shipped_scores_stay_close_to_float32(name):
    bundle = require_backbone(SHIPPED / name)
    ours, exact = load_speaker(bundle), load_speaker(bundle, EXACT)
    examples = encode(ours.tokenizer, PAIRS, "forward")
    first, second = (s.forward.score(examples.prompts, examples.targets) for s in (ours, exact))
    assert 0 < np.abs(first - second).mean() < 0.5  # of about 30
    assert first.sum() == pytest.approx(second.sum(), rel=0.01)


def test_a_chat_score_depends_on_the_text_alone():
    engine = Engine(model=require_backbone(SHIPPED / "chat-sft").name, device="cpu")
    message, history = "My cousin Zbigniew is visiting.", ["Hi!", "Hello. How are you?"]
    few, many = (engine.respond(message, history, seed=0, candidates=n) for n in (3, 12))
    scores = {c.text: c.score for c in many.candidates}
    for candidate in few.candidates:
        (alone,) = engine.rerank(message, [candidate.text], history).candidates
        assert [alone.score, scores[alone.text]] == pytest.approx([candidate.score] * 2, abs=1e-3)


@pytest.mark.parametrize("name", ["daim", "rl", "tiny-rl"])
def test_the_slower_products_for_older_processors_give_the_same_result(models, monkeypatch, name):
    usual = Engine(models, name).respond("Hi", seed=0)
    monkeypatch.setattr(int8, "sums_overflow", lambda: True)
    assert Engine(models, name).respond("Hi", seed=0) == usual


def test_a_rare_name_in_the_message_can_be_in_the_reply():
    engine = Engine(model=require_backbone(SHIPPED / "chat-sft").name)
    for name in ("Zbigniew", "Siobhan"):
        responses = (engine.respond(f"Hi! My name is {name}.", seed=seed) for seed in range(8))
        assert any(name in c.text for response in responses for c in response.candidates)


def talk(engine):
    return engine.simulate(OPENING, seed=0, max_turns=4, candidates=3)


def retry(engine):
    return [engine.respond("Hi", OPENING * 7, seed=seed, candidates=1) for seed in range(2)]


def cut_short(engine):
    """Replies that were cut are scored again, with an end token."""
    return engine.respond("Hi", OPENING * 7, seed=0, max_tokens=3)


@pytest.mark.parametrize("work", [talk, retry, cut_short])
def test_a_warm_chat_model_gives_the_same_bits_as_a_cold_one(monkeypatch, work):
    name, read = require_backbone(SHIPPED / "chat-sft").name, []
    run = session.Session.__call__

    def counted(self, **inputs):
        read.append(len(inputs["words"]))
        return run(self, **inputs)

    def result_and_tokens():
        read.clear()
        return work(Engine(model=name)), sum(read)

    monkeypatch.setattr(session.Session, "__call__", counted)
    warm, fewer = result_and_tokens()
    monkeypatch.setattr(chat_network, "KEPT_PROMPTS", 0)
    monkeypatch.setattr(chat_network, "KEPT_MEANS", 0)
    cold, more = result_and_tokens()
    assert warm == cold
    assert fewer < more - 100


def test_the_number_of_blas_threads_changes_nothing(python, monkeypatch):
    name = require_backbone(SHIPPED / "chat-sft").name
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    code = f"import server; print(server.Engine(model={name!r}).respond('Hi', seed=1))"
    assert python("-c", code).stdout.strip() == str(Engine(model=name).respond("Hi", seed=1))
