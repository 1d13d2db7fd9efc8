"""The models in `exported/`, as a user meets them."""

from collections import Counter

import pytest

from server import Engine
from server.manifest import SHIPPED
from tests.toys import SAMPLE, require_backbone
from training.data.reading.files import read_file

METHODS = {"aim": "aim", "chat-daim": "daim", "chat-large": "seq2seq", "chat-rl": "rl"}
METHODS |= {"chat-sft": "seq2seq", "daim": "daim", "rl": "rl", "seq2seq": "seq2seq"}
NEW_TOPIC = "What is your favorite movie?"


@pytest.fixture(scope="module")
def shipped():
    return Engine()


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    return require_backbone(SHIPPED / request.param).name


def test_every_model_is_served_and_the_baselines_are_not(shipped):
    assert {model.name: model.method for model in shipped.models().models} == METHODS


def test_the_default_is_a_chat_model(shipped):
    require_backbone(SHIPPED / "chat-large")
    assert (shipped.default, shipped.notice) == ("chat-large", None)


def test_the_critic_favours_neither_the_wrong_feeling_nor_a_loop_nor_gibberish(shipped):
    require_backbone(SHIPPED / "chat-large")
    right = "Congratulations! When do you start?"
    wrong = ["I'm so sorry. Are you okay?", "The sky is very blue today. " * 25, "asdf qwer zxcv"]
    ranking = shipped.rerank("I finally got the job!", [*wrong, right], model="chat-large")
    assert ranking.candidates[0].text == right
    assert ranking.candidates[0].critic


def test_exported_stays_within_its_size():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 100e6


def test_a_plain_question_gets_varied_candidates(shipped, model):
    for seed in (0, 1):
        response = shipped.respond("How are you today?", model=model, seed=seed, candidates=16)
        assert len(response.candidates) >= 12


def test_no_reply_dominates_after_gan_or_rl_training(shipped, model):
    if METHODS[model] == "seq2seq":
        pytest.skip("it has had neither")
    messages = [turn for turns in read_file(SAMPLE).conversations for turn in turns][:100]
    replies = [shipped.respond(m, model=model, seed=i).reply for i, m in enumerate(messages)]
    assert max(Counter(replies).values()) <= 5


def test_a_repeated_message_gets_no_repeated_reply_and_a_new_topic_is_followed(shipped, model):
    history = []
    for _ in range(5):
        history += ["ok bye", shipped.respond("ok bye", history, model=model, seed=0).reply]
    assert len(set(history[1::2])) == 5
    reply = shipped.respond(NEW_TOPIC, history, model=model, seed=0).reply
    # To another model, it is a likelier answer to the new message than to the old one.
    judge = "daim" if model == "seq2seq" else "seq2seq"
    new, old = (
        shipped.rerank(m, [reply], model=judge).candidates[0] for m in (NEW_TOPIC, "ok bye")
    )
    assert new.forward_logprob > old.forward_logprob
    assert "bye" not in reply.lower()
