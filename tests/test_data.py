from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from training.data.batches import Passes, make_pairs
from training.data.conversations import Conversation
from training.data.corpora import clean


def test_splits_have_their_shares():
    shares = Counter(Conversation(("Hi", str(n))).split for n in range(10_000))
    assert [shares["test"], shares["validation"]] == pytest.approx([300, 200], abs=50)


@given(count=st.integers(1, 400), size=st.integers(1, 5), number=st.integers(0, 3))
def test_a_pass_shows_every_pair_once(count, size, number):
    pairs = make_pairs([Conversation((str(n), "x" * (n % 7 + 1))) for n in range(count)])
    passes = Passes(pairs, "forward", size, seed=0)
    steps = range(number * passes.steps_per_pass, (number + 1) * passes.steps_per_pass)
    assert sorted(pair for step in steps for pair in passes.batch(step)) == sorted(pairs)


@pytest.mark.parametrize(
    "turn", ["What the fuck", "see www.example.com", "me@example.com", "call 555-010-9999"]
)
def test_cleaning_drops_profanity_links_and_contacts(turn):
    assert clean(("Hi", turn)) is None


@pytest.mark.parametrize("turn", ["Scunthorpe", "I passed the class", "Awww. 1999-2004"])
def test_cleaning_keeps_innocent_words(turn):
    assert clean((" Hi ", turn)) == ("Hi", turn)
