"""Rewards, scores and end rules against values worked by hand."""

from functools import partial
from math import log

import numpy as np
import pytest

from server import rewards
from server.bundle import load_speaker
from server.manifest import Decoding, RewardTerms
from server.rerank import mmi_score
from server.schemas import Candidate
from server.selfplay import early_ending, self_play
from server.words import DULL_REPLIES, Said


def test_ease_is_higher_where_dull_answers_are_unlikely():
    assert rewards.ease_of_answering(np.array([[-1.0, -3.0], [-5.0, -7.0]])).tolist() == [2, 6]


def test_flow_of_equal_turned_opposite_and_zero_encodings():
    earlier = np.array([[1.0, 0.0]] * 4)
    later = np.array([[2.0, 0.0], [3.0, 4.0], [-1.0, 0.0], [0.0, 0.0]])
    assert rewards.information_flow(earlier, later) == pytest.approx(
        [0, log(5 / 3), log(10), log(10)]
    )


def test_coherence_and_total():
    assert rewards.semantic_coherence(np.array([-2.0]), np.array([-3.0])) == -5
    assert rewards.total_reward(2, 1, -5, RewardTerms()) == -1.75
    assert rewards.total_reward(2, None, -5, RewardTerms()) == -2


def test_mmi_score():
    levels = Decoding(mmi_weight=0.25, length_bonus=0.5, question_cost=4)
    candidate = partial(Candidate, score=0, forward_logprob=-10, backward_logprob=-20)
    assert mmi_score(candidate(text="It has four words."), levels) == -11
    assert mmi_score(candidate(text="Has it four words?"), levels) == -14
    assert mmi_score(candidate(text="It has four words.", critic=4), levels) == -8


def test_rating_asks_the_frozen_models_the_right_questions(models):
    judge = load_speaker(models / "rl")
    tokens = judge.tokenizer

    def mean(network, turns, text):
        target = tokens.target(text)
        return network.score([tokens.prompt(turns)], [target])[0] / len(target)

    context, reply = ["Good morning!", "Did you sleep well?"], "Not really."
    _, rated = rewards.rate(judge, [["Hi"], context], ["Hello", reply])
    ease = -np.mean([mean(judge.scorer, [reply], dull) for dull in DULL_REPLIES])
    coherence = mean(judge.scorer, context, reply) + mean(judge.backward, [reply], context[1])
    own = [judge.scorer.embed([tokens.prompt([turn])]) for turn in (context[0], reply)]
    assert (rated.ease, rated.coherence) == pytest.approx((ease, coherence), abs=1e-4)
    assert rated.flow == pytest.approx(rewards.information_flow(*own)[0], abs=1e-4)


@pytest.mark.parametrize("names", [("daim", "rl"), ("tiny-daim", "tiny-daim"), ("tiny-rl", "daim")])
def test_a_simulations_rewards_are_those_of_a_fresh_rating(models, engine, names):
    talk = engine.simulate("Hi", model=names[0], partner=names[1], seed=0, stop_early=False)
    judge, turns = load_speaker(models / names[0]), ["Hi"]
    for turn in talk.turns:
        (rated,) = rewards.rate(judge, [turns], [turn.text])
        assert dict(turn.rewards) == pytest.approx(dict(rated), abs=1e-4)
        turns.append(turn.text)


def test_overlap_and_borrowing():
    said = Said(["the cat sat down", "I like big dogs"])
    assert said.overlap("The cat ran!") == 2 / 4
    assert said.borrowed("big dogs, big cats") == 3 / 4


@pytest.mark.parametrize(
    ("turn", "ending"),
    [
        ("i dont know", "dull"),
        ("I DON\u2019T KNOW!!", "dull"),
        ("I don't know why it rains.", None),
        ("One two three four five!", "repetition"),
        ("one two three four six", None),  # exactly 80%
    ],
)
def test_early_endings(turn, ending):
    assert early_ending(["one two three four five", "a", "b", "c"], turn) == ending


def test_dialogues_end_separately(models):
    script = {"a": "ok", "b": "c", "c": "b", "x": "y", "y": "z", "z": "w"}

    def propose(_, dialogues):
        return [[script[dialogue[-1]], "unspoken"] for dialogue in dialogues]

    judge = load_speaker(models / "daim")
    play = list(
        self_play([["a"], ["b"], ["x"]], propose, partial(rewards.rate, judge), 3, stop_early=True)
    )
    assert [[(move.dialogue, move.ended) for move in moves] for moves in play] == [
        [(0, "dull"), (1, None), (2, None)],
        [(1, "repetition"), (2, None)],
        [(2, "max_turns")],
    ]
    assert all(len(move.rewards) == 2 for moves in play for move in moves)
