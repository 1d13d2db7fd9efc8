"""The models in `exported/`, as a user meets them."""

from collections import Counter

import pytest

from server import Engine
from server.manifest import SHIPPED
from tests.toys import SAMPLE
from training.data.conversations import read_jsonl

NAMES = ["aim", "daim", "rl", "seq2seq"]


@pytest.fixture(scope="module")
def shipped():
    return Engine()


def test_the_four_models_are_served_and_the_baselines_are_not(shipped):
    listing = shipped.models()
    assert listing.default == "daim"
    assert [(model.name, model.method) for model in listing.models] == [(n, n) for n in NAMES]


def test_exported_stays_within_its_size():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 100e6


@pytest.mark.parametrize("model", NAMES)
def test_a_plain_question_gets_varied_candidates(shipped, model):
    response = shipped.respond("How are you today?", model=model, seed=0, candidates=16)
    assert len(response.candidates) >= 12


@pytest.mark.parametrize("model", ["aim", "daim", "rl"])
def test_no_reply_dominates_after_gan_or_rl_training(shipped, model):
    messages = [turn for turns in read_jsonl(SAMPLE) for turn in turns][:100]
    replies = [shipped.respond(m, model=model, seed=i).reply for i, m in enumerate(messages)]
    assert max(Counter(replies).values()) <= 5


@pytest.mark.parametrize("model", NAMES)
def test_a_repeated_message_gets_no_repeated_reply(shipped, model):
    history = []
    for _ in range(5):
        history += ["ok bye", shipped.respond("ok bye", history, model=model, seed=0).reply]
    assert len(set(history[1::2])) == 5
