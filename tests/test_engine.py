import shutil
import weakref
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server import Engine, shelf
from server.bundle import load_speaker
from server.errors import RejoinderError
from server.tokens import is_blank
from server.words import PARROT_SHARE, Said, words

MODELS = st.sampled_from(["daim", "rl", "tiny-rl"])
MESSAGES = st.text(st.characters(codec="utf-8"), max_size=30).filter(lambda t: not is_blank(t))


def texts(response):
    return [candidate.text for candidate in response.candidates]


@given(MESSAGES, st.lists(MESSAGES, max_size=3), MODELS, st.integers(0, 2**64 - 1))
def test_any_dialogue_gets_distinct_ordered_repeatable_candidates(
    engine, message, history, model, seed
):
    response = engine.respond(message, history, model=model, seed=seed)
    assert response == engine.respond(message, history, model=model, seed=seed)
    assert response.reply == texts(response)[0]
    assert len(set(texts(response))) == len(response.candidates)
    assert all(a.score >= b.score for a, b in pairwise(response.candidates))
    assert not any(is_blank(text) or set(text) & set("\ufffd\u2047") for text in texts(response))
    assert response.truncated or len(history) < 2 or model == "tiny-rl"


@pytest.mark.parametrize("model", ["daim", "rl", "tiny-rl"])
def test_log_probabilities_belong_to_the_text(engine, models, model):
    speaker = load_speaker(models / model)
    tokens, turns = speaker.tokenizer, ["Good morning!", "Did you sleep well?"]
    for c in engine.respond(turns[1], turns[:1], model=model, seed=0, candidates=24).candidates:
        forward = speaker.forward.score([tokens.prompt(turns)], [tokens.target(c.text)])
        backward = speaker.backward.score(
            [tokens.backward_prompt(c.text)], [tokens.target(turns[1])]
        )
        assert c.forward_logprob == pytest.approx(forward[0], abs=1e-3)
        assert c.backward_logprob == pytest.approx(backward[0], abs=1e-3)


def test_the_mmi_weight_reorders_the_same_candidates(engine):
    forward, backward = (engine.respond("Hi", seed=0, mmi_weight=weight) for weight in (0, 1))
    assert set(texts(forward)) == set(texts(backward))
    assert all(c.score == c.backward_logprob for c in backward.candidates)


def test_more_candidates_keep_the_first_eight(engine):
    few, many = (engine.respond("Hi", model="tiny-rl", seed=0, candidates=n) for n in (8, 16))
    assert set(texts(few)) < set(texts(many))


def test_no_noise_is_greedy_whatever_the_seed(engine):
    first, second = (texts(engine.respond("Hi", seed=seed, noise_scale=0)) for seed in (1, 2))
    assert first == second
    assert len(first) == 1


def test_a_drawn_seed_repeats_the_reply(engine):
    first = engine.respond("Hi")
    assert engine.respond("Hi", seed=first.seed) == first


def test_avoid_repeats_drops_earlier_turns_and_draws_again(engine):
    recent = ["Good morning!", "How are you?"]
    said = texts(engine.respond("Hi", recent, seed=0, avoid_repeats=False))
    assert texts(engine.respond("Hi", said + recent, seed=0, avoid_repeats=False)) == said
    fresh = texts(engine.respond("Hi", said + recent, seed=0))
    assert fresh
    assert not set(fresh) & set(said)


def test_when_all_repeat_the_least_repetitive_stays(engine):
    only = engine.respond("Hi", ["Hello"], noise_scale=0).reply
    assert engine.respond("Hi", [only, "Hello"], noise_scale=0).reply == only


def test_avoid_repeats_drops_parrots_unless_they_are_one_word():
    engine, message = Engine(model="daim"), "I think that is so great, yes. Do you? What? No. Oh."

    def parrot_lengths(avoid):
        response = engine.respond(message, seed=0, candidates=64, max_tokens=2, avoid_repeats=avoid)
        said = Said([message])
        return {len(words(text)) for text in texts(response) if said.borrowed(text) > PARROT_SHARE}

    assert parrot_lengths(avoid=False) == {1, 2}
    assert parrot_lengths(avoid=True) == {1}


@pytest.mark.parametrize("count", [1, 2, 3])
def test_speakers_alternate_after_any_opening(engine, count):
    opening = ["Hi", "Hello", "How are you?"][:count]
    greedy = {"noise_scale": 0, "avoid_repeats": False}
    result = engine.simulate(opening, partner="rl", max_turns=4, stop_early=False, **greedy)
    assert [turn.speaker for turn in result.turns] == list("ABAB")
    assert [turn.rewards.flow is None for turn in result.turns] == [count == 1, *[False] * 3]
    assert result.ended == "max_turns"
    for turn, model in zip(result.turns, ["daim", "rl"] * 2, strict=True):
        assert turn.text == engine.respond(opening[-1], opening[:-1], model=model, **greedy).reply
        opening.append(turn.text)


@pytest.mark.parametrize(
    "pair", [("tiny-rl", "daim"), ("rl", "tiny-daim"), ("tiny-daim", "tiny-rl")]
)
def test_any_two_models_talk(engine, pair):
    greedy, said = {"noise_scale": 0, "avoid_repeats": False, "max_tokens": 6}, ["Hi"]
    result = engine.simulate(
        said, model=pair[0], partner=pair[1], max_turns=4, stop_early=False, **greedy
    )
    for turn, model in zip(result.turns, pair * 2, strict=True):
        assert turn.text == engine.respond(said[-1], said[:-1], model=model, **greedy).reply
        said.append(turn.text)


def test_only_the_default_and_the_recently_used_stay_loaded(models, tmp_path, monkeypatch):
    for name in "abcde":
        shutil.copytree(models / "tiny-rl", tmp_path / name)
    loads = []

    def load(folder, *rest):
        speaker = load_speaker(folder, *rest)
        loads.append((folder.name, weakref.ref(speaker.forward.session())))
        return speaker

    monkeypatch.setattr(shelf, "load_speaker", load)
    engine = Engine(tmp_path)
    replies = {engine.respond("Hi", model=name, seed=0).reply for name in "bcbdaec"}
    assert len(replies) == 1
    assert [name for name, _ in loads] == list("abcdec")
    assert [name for name, session in loads if session()] == list("aec")


def test_a_greedy_dialogue_stops_when_it_repeats(engine):
    result = engine.simulate("Hi", noise_scale=0, avoid_repeats=False, max_turns=50)
    assert result.ended == "repetition"
    assert len(result.turns) < 50


def test_wrong_folders_are_explained(models, tmp_path):
    with pytest.raises(RejoinderError, match="no bundles"):
        Engine(tmp_path)
    with pytest.raises(RejoinderError, match="--model rl"):
        Engine(models / "rl")
