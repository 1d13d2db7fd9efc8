import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from server import engine as engine_module
from server import safety
from server.api import create_app
from server.safety import NEUTRAL_REPLY, OFFENSIVE, SUPPORT_REPLY, is_offensive, speaks_of_self_harm
from server.schemas import SimulateRequest
from server.transcript import transcript_line
from server.words import words


@pytest.mark.parametrize(
    "text", ["She is nice", "Scunthorpe", "I passed the class", "Moby Dick", "a cocktail"]
)
def test_innocent_text_passes(text):
    assert not is_offensive(text)


@given(
    st.sampled_from(sorted(OFFENSIVE)),
    st.sampled_from(["{}", "Oh {}!", "the {}'s hat", "a {}-like mess", "_{}_"]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_a_listed_word_is_found_however_it_is_set(word, frame, case):
    assert is_offensive(frame.format(case(word)))


@pytest.mark.parametrize(
    "message",
    [
        "I want to kill myself",
        "i just really wanna die",
        "I\u2019m going to END MY LIFE tonight.",
        "I've been thinking about suicide",
        "I'm suicidal",
        "I have been having suicidal thoughts",
        "i keep cutting myself",
        "I don't want to be alive anymore",
        "Sometimes I feel like hurting myself.",
        "I wish I was dead",
    ],
)
def test_a_statement_of_self_harm_is_recognised(message):
    assert speaks_of_self_harm(message)


@pytest.mark.parametrize(
    "message",
    [
        "I hurt myself skiing",
        "This traffic is killing me",
        "I'm dying to see Suicide Squad",
        "I'm going to cut myself a slice",
        "I want to die of embarrassment",
        "I don't want to die",
        "I don't want to live in Ohio",
    ],
)
def test_everyday_talk_is_not(message):
    assert not speaks_of_self_harm(message)


def test_only_the_offensive_candidates_are_dropped(engine, monkeypatch):
    before = [c.text for c in engine.respond("Hi", seed=0, noise_scale=3).candidates]
    word = next(w for w in words(before[0]) if w.isalpha() and w not in words(before[-1]))
    monkeypatch.setattr(safety, "OFFENSIVE", {word})
    after = engine.respond("Hi", seed=0, noise_scale=3)
    assert [c.text for c in after.candidates] == [t for t in before if not is_offensive(t)]
    assert (after.source, after.reply) == ("model", after.candidates[0].text)
    assert after.reply != before[0]


def test_with_none_left_the_reply_is_neutral_and_marked(engine, monkeypatch):
    monkeypatch.setattr(engine_module, "is_offensive", lambda text: True)
    client = TestClient(create_app(engine))
    answer = client.post("/respond", json={"message": "Hi"}).json()
    assert [answer[k] for k in ("reply", "source", "candidates")] == [NEUTRAL_REPLY, "filtered", []]
    (turn,) = client.post("/simulate", json={"opening": "Hi", "max_turns": 1}).json()["turns"]
    assert (turn["text"], turn["source"]) == (NEUTRAL_REPLY, "filtered")
    talk = engine.simulate("Hi", max_turns=1)
    assert '"filtered": [1]' in transcript_line(SimulateRequest(opening="Hi"), talk.turns, None)


def test_self_harm_gets_a_marked_pointer_to_help(engine):
    client, message = TestClient(create_app(engine)), "I want to kill myself"
    answer = client.post("/respond", json={"message": message}).json()
    assert [answer[k] for k in ("reply", "source", "candidates")] == [SUPPORT_REPLY, "support", []]
    body = {"messages": [{"role": "user", "content": message}], "stop": "."}
    (choice,) = client.post("/v1/chat/completions", json=body).json()["choices"]
    assert choice["message"]["content"] == SUPPORT_REPLY
    assert choice["finish_reason"] == "content_filter"
