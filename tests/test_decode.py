import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from server.bundle import load_speaker
from server.decode import decode
from server.noise import SHORTLIST, NoiseVectors
from server.tokens import is_blank
from tests.toys import TOY, tiny_model
from training.rollout import sample_tokens


def noise_of_weight(weight, rows):
    speaker = tiny_model("attention", TOY).speaker()
    keys = [(0, row) for row in range(rows)]
    return NoiseVectors(speaker, keys, weight / speaker.decoding.logit_noise)


def test_logit_noise_at_weight_one_samples_the_shortlist():
    logprobs = np.full((4000, 100), -50, dtype=np.float32)
    logprobs[:, [3, 40, 77]] = np.log([0.6, 0.3, 0.1])
    noise = noise_of_weight(1, 4000)
    first, second = (noise.pick(logprobs, np.arange(4000), step) for step in (0, 1))
    assert np.bincount(first, minlength=100)[[3, 40, 77]] / 4000 == pytest.approx(
        [0.6, 0.3, 0.1], abs=0.03
    )
    # Independent steps agree with probability 0.36 + 0.09 + 0.01.
    assert np.mean(first == second) == pytest.approx(0.46, abs=0.03)


def test_no_noise_reaches_past_the_shortlist():
    logprobs = np.tile(np.linspace(-4.2, -5.2, 100, dtype=np.float32), (500, 1))
    noise = noise_of_weight(100, 500)
    assert set(noise.pick(logprobs, np.arange(500), 0)) == set(range(SHORTLIST))


def test_training_samples_are_exact_and_respect_bans():
    torch.manual_seed(0)
    chances = torch.tensor([0.0, 0.5, 0.0, 0.125, 0.375, 0.0])
    counts = sample_tokens(chances.log().expand(8000, -1)).bincount(minlength=6)
    assert (counts / 8000).tolist() == pytest.approx(chances.tolist(), abs=0.02)
    assert counts[chances == 0].sum() == 0


@pytest.mark.parametrize("name", ["daim", "rl"])
def test_a_candidate_does_not_depend_on_its_neighbours(models, name):
    speaker = load_speaker(models / name)
    turns = ["Hi", "How are you today?", "I burned the dinner and then I lost my wallet."] * 4

    def texts(rows):
        noise = NoiseVectors(speaker, [(7, row) for row in rows])
        prompts = [speaker.tokenizer.prompt([turns[row]]) for row in rows]
        return [d.text for d in decode(speaker.forward, speaker.tokenizer, prompts, noise, 24)]

    assert texts(range(12)) == [texts([row])[0] for row in range(12)]


@given(seed=st.integers(0, 1000), max_tokens=st.integers(1, 4))
def test_a_model_that_prefers_silence_still_says_something(seed, max_tokens):
    model = tiny_model("attention", TOY)
    tokens = model.tokenizer
    model.forward.word_bias.data[[tokens.end, *tokens.blank, *tokens.banned]] += 30
    noise = NoiseVectors(model.speaker(), [(seed, i) for i in range(4)])
    prompts = [tokens.prompt(["cats"])] * 4
    for draft in decode(model.speaker().forward, tokens, prompts, noise, max_tokens):
        assert not is_blank(draft.text)
        assert not set(draft.ids) & set(tokens.banned)
