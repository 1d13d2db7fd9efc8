"""The evaluation's measures, on values worked by hand."""

import math

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from server.errors import RejoinderError
from server.schemas import Simulation
from training.data.conversations import Conversation
from training.evaluation.cases import choose_pairs
from training.evaluation.counts import count_measures
from training.evaluation.entrants import dialogue_measures
from training.evaluation.measure import margin, mean
from training.evaluation.outside import file_vectors
from training.evaluation.relevance import bleu, embedding_scores, relevance_measures, rouge_l

SENTENCES = st.lists(st.sampled_from(["a", "b", "c", "D", "e,"]), min_size=1, max_size=9).map(
    " ".join
)


def values(measures):
    return {name: measure.value for name, measure in measures.items()}


def test_the_counts():
    messages = ["Go, go!", "Why?", "Where?", "Who?"]
    replies = ["go go go go go", "I don't know.", "i dont know", "A cat sat down"]
    assert values(count_measures(messages, replies)) == pytest.approx(
        {
            "dist_1": 8 / 15,
            "dist_2": 6 / 11,
            "ent_4": -(2 / 3 * math.log(2 / 3) + 1 / 3 * math.log(1 / 3)),
            "words": 15 / 4,
            "dull": 2 / 4,
            "commonest_reply": 2 / 4,
            "repeated_trigrams": 2 / 7,
            "parrots": 1 / 4,
        }
    )


def test_replies_too_short_for_an_ngram_score_zero():
    scores = values(count_measures(["Hi"], ["Hello"]))
    assert (scores["dist_2"], scores["ent_4"], scores["repeated_trigrams"]) == (0, 0, 0)


@given(st.lists(st.tuples(SENTENCES, st.booleans()), min_size=1).filter(lambda rows: rows[0][1]))
def test_some_rows_score_as_they_would_alone(rows):
    replies, chosen = zip(*rows, strict=True)
    kept = [reply for reply, keep in rows if keep]
    alone = values(count_measures(kept, kept))
    within = count_measures(replies, replies)
    assert {name: m.on(np.array(chosen)) for name, m in within.items()} == pytest.approx(alone)


def test_bleu():
    # Precisions 4/5, 3/4, 2/3 and 1/2, and five words for the reference's six.
    expected = 100 * (1 / 5) ** (1 / 4) * math.exp(1 - 6 / 5)
    assert bleu(["A b c d x"], ["a b c d e f"]).value == pytest.approx(expected)


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=8))
def test_bleu_is_that_of_the_whole_corpus(pairs):
    replies, references = map(list, zip(*pairs, strict=True))
    whole = sacrebleu.corpus_bleu(replies, [references], lowercase=True).score
    assert bleu(replies, references).value == pytest.approx(whole)


def test_rouge_l():
    # "the sat mat" is common: precision 3/4 and recall 3/6.
    reply, reference = "the dog sat mat", "the cat sat on a mat"
    assert rouge_l(reply.split(), reference.split()) == pytest.approx(0.6)


def test_the_embedding_scores():
    reply, reference = np.array([[1.0, 0], [0, -2]]), np.array([[3.0, 4], [-4, 0], [2, 0]])
    greedy = ((1 + 0) / 2 + (0.6 + 0 + 1) / 3) / 2
    average = (1 * 1 - 2 * 4) / math.sqrt(5 * 17)
    extreme = (1 * -4 - 2 * 4) / math.sqrt(5 * 32)
    assert embedding_scores(reply, reference) == pytest.approx((greedy, average, extreme))


def test_a_reply_without_known_words_scores_zero():
    scores = relevance_measures(["Cat, zzz!", "zzz"], ["cat", "cat"], {"cat": np.ones(2)})
    assert scores["embedding_average"].value == pytest.approx(0.5)


def test_a_dialogue_is_counted_without_the_turn_that_ended_it():
    rewards = {"ease": 0, "flow": 0, "coherence": 0, "total": 0}
    turn = {"speaker": "A", "text": "Hi", "rewards": rewards}
    endings = [(1, "dull"), (4, "repetition"), (8, "max_turns"), (8, "dull")]
    dialogues = [Simulation(turns=[turn] * n, ended=why, seed=0) for n, why in endings]
    assert values(dialogue_measures(dialogues)) == {
        "turns": (0 + 3 + 8 + 7) / 4,
        "ended_dull": 0.5,
        "ended_repetition": 0.25,
        "ended_max_turns": 0.25,
    }


def test_the_interval_is_paired_and_as_wide_as_the_textbook_one():
    shared, own = np.random.default_rng(0).normal(size=(2, 400))
    found = margin(mean(100 * shared), mean(100 * shared + own))
    assert found == pytest.approx(1.96 * own.std() / math.sqrt(400), rel=0.1)
    assert margin(mean([1, 2]), mean([2, 4])) is None


@given(st.lists(st.integers(2, 6), min_size=1, max_size=6), st.integers(1, 40))
def test_pairs_are_distinct_and_spread_over_conversations(lengths, count):
    talks = [Conversation(tuple(f"{c}.{t}" for t in range(n))) for c, n in enumerate(lengths)]
    pairs = choose_pairs(talks, count)
    assert len(set(pairs)) == len(pairs) == min(count, sum(lengths) - len(lengths))
    assert len({pair.conversation for pair in pairs}) == min(count, len(talks))
    assert pairs == choose_pairs(talks, 100)[:count]


@pytest.mark.parametrize(
    "content",
    [
        "cat 1 2\ndon't 3 4\nCat 9 9\n. . . 0 0\n",
        "\ufeff3 2\r\nCat 1 2 \r\n\r\ndont\t3.0\t4e0\r\nother 0 0",
    ],
)
def test_a_file_of_vectors(tmp_path, content):
    (path := tmp_path / "vectors.txt").write_bytes(content.encode())
    vectors = file_vectors(path)({"cat", "dont", "absent"})
    assert {word: list(v) for word, v in vectors.items()} == {"cat": [1, 2], "dont": [3, 4]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no vectors"),
        (b"1 2\ncat \x00\x00\x80\xbf", "line 2"),
        (b"dog 1 2\ncat 1\n", "line 2"),
        (b"dog 1 2\ncat 1 nan\n", "line 2"),
        (b"dog 1 2\n", "none of the words"),
    ],
)
def test_a_bad_file_of_vectors_is_refused(tmp_path, content, cause):
    (path := tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(RejoinderError, match=cause):
        file_vectors(path)({"cat"})
