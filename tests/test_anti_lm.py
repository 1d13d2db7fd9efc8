"""Steered drafts: what they favour, and that they disturb nothing else."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from server import session
from server.anti_lm import EMPTY_MESSAGE, PLAUSIBLE, STEERED_TOKENS, AntiLM
from server.bundle import load_speaker
from server.reply import FIRST_FEW, candidate_noise, draw_drafts, ranked_replies
from server.rerank import rerank
from server.schemas import Sampling

TURNS = ["Hi", "How are you today?", "I burned the dinner and then I lost my wallet."]


def steering(speaker, weight):
    return replace(speaker, decoding=speaker.decoding.model_copy(update={"anti_lm": weight}))


@pytest.fixture(scope="module", params=["daim", "rl", "tiny-rl"])
def speaker(models, request):
    return steering(load_speaker(models / request.param), 5)


def drafts(speaker, count, turns=TURNS):
    keys = [(3, 0, index) for index in range(count)]
    return draw_drafts(speaker, speaker.tokenizer.prompt(turns), Sampling(max_tokens=12), keys)


def test_a_specific_word_overtakes_one_that_suits_anything_and_a_wild_one_does_not():
    logprobs, foils = np.log([[0.6, 0.39, 0.01]]), np.log([[0.9, 0.1, 1e-9]])
    assert AntiLM([], 3).steer(logprobs, foils).argmax() == 1


@given(seed=st.integers(0, 1000), weight=st.floats(0, 10))
def test_no_unlikely_token_gains_and_a_banned_one_stays_banned(seed, weight):
    logprobs, foils = np.random.default_rng(seed).normal(-9, 3, (2, 4, 50)).astype(np.float32)
    logprobs[:, 0] = -np.inf
    steered = AntiLM([], weight).steer(logprobs, foils)
    unlikely = logprobs < logprobs.max(1, keepdims=True) - PLAUSIBLE
    assert (steered <= logprobs)[unlikely].all()
    assert np.isneginf(steered[:, 0]).all()


@pytest.mark.parametrize(("count", "extra"), [(1, 0), (3, 3), (20, FIRST_FEW)])
def test_the_plain_drafts_stay_and_the_steered_ones_are_bounded(speaker, count, extra):
    both, plain = drafts(speaker, count), drafts(steering(speaker, 0), count)
    assert [draft.ids for draft in both[:count]] == [draft.ids for draft in plain]
    assert len(both) == count + extra


def test_a_steered_draft_is_what_a_row_at_a_time_gives(speaker):
    tokenizer, network = speaker.tokenizer, speaker.forward
    prompts = tokenizer.prompt(TURNS), tokenizer.prompt([EMPTY_MESSAGE])
    steered = drafts(speaker, 8)[8:]
    for index, draft in enumerate(steered):
        noise = candidate_noise(speaker, Sampling(), [(3, 0, index, 1)])
        own, state = network.start(prompts[:1], noise.latent)
        foil, foil_state = network.start(prompts[1:], noise.latent)
        for step, token in enumerate(draft.ids):
            own[:, tokenizer.banned] = -np.inf
            if step < STEERED_TOKENS:
                own = AntiLM([], 5).steer(own, foil)
            if step >= 2:  # before that, the rule against silence also has a say
                assert noise.pick(own, np.arange(1), step) == [token]
            own, state = network.step(state, np.array([token]))
            foil, foil_state = network.step(foil_state, np.array([token]))
    assert max(len(draft.ids) for draft in steered) > STEERED_TOKENS


@pytest.mark.parametrize("turns", [TURNS, [EMPTY_MESSAGE], [EMPTY_MESSAGE, *TURNS]])
def test_steering_changes_no_score_even_where_the_prompt_begins_with_the_foil(speaker, turns):
    for _ in ("cold", "warm"):
        drawn = drafts(speaker, 8, turns)
        prompts = [speaker.tokenizer.prompt(turns)] * len(drawn)
        scores = speaker.forward.score(prompts, [draft.ids for draft in drawn])
        assert [draft.logprob for draft in drawn] == pytest.approx(scores, abs=0.05)


def test_the_best_drafts_become_candidates_whatever_the_mmi_weight(speaker):
    def ranked(weight):
        sampling = Sampling(candidates=4, mmi_weight=weight, avoid_repeats=False)
        return ranked_replies(speaker, TURNS, sampling, (3, 0))

    forward, backward = ranked(0), ranked(1)
    every = rerank(speaker, speaker.tokenizer.fit(TURNS)[0], list(forward.drafts), 0, {})
    assert len(every) > 4
    assert [c.text for c in forward.candidates] == [c.text for c in every[:4]]
    assert {c.text for c in backward.candidates} == {c.text for c in forward.candidates}


def test_foils_leave_the_prompts_cache_in_use(models, monkeypatch):
    speaker, read = steering(load_speaker(models / "tiny-rl"), 5), []
    cold = drafts(speaker, 2)
    run = session.Session.__call__
    monkeypatch.setattr(
        session.Session, "__call__", lambda s, **i: read.append(len(i["words"])) or run(s, **i)
    )
    assert drafts(speaker, 2) == cold
    assert read[0] <= len(speaker.tokenizer.prompt([EMPTY_MESSAGE]))
