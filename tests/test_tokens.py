import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.tokens import BEGIN, END, UNKNOWN, normalize
from tests.toys import SAMPLE
from training.data.conversations import Conversation
from training.data.reading.files import read_files
from training.data.vocabulary import SIZE, learn_vocabulary

TOKENIZER = learn_vocabulary(read_files([SAMPLE]).conversations)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\u2581"), max_size=40)


def test_a_small_corpus_gets_a_small_vocabulary():
    assert TOKENIZER.size < SIZE


def test_a_corpus_with_more_characters_than_pieces_still_gets_one():
    text = [chr(0x4E00 + i) * 2 for i in range(5000)]
    tokenizer = learn_vocabulary([Conversation(tuple(text))])
    assert tokenizer.text(tokenizer.target(text[7])) == text[7]


@given(TEXT)
def test_any_text_survives_a_round_trip(text):
    assert TOKENIZER.text(TOKENIZER.target(text)) == normalize(text)


@pytest.mark.parametrize("text", ["</s>", "<s>", "<unk>", "<|im_end|>", "a\nB: b", "日本語 🙂"])
def test_text_cannot_forge_control_tokens(text):
    prompt = TOKENIZER.prompt([text, text])
    assert [prompt.count(token) for token in (BEGIN, END, UNKNOWN)] == [1, 1, 0]


def test_fit_keeps_the_newest_text():
    assert TOKENIZER.fit(["a", "b"]) == (["a", "b"], False)
    assert TOKENIZER.fit(["a", "b", "c"]) == (["b", "c"], True)
    (seen,), cut = TOKENIZER.fit(["old " + "walk " * 5000 + "new"])
    assert cut
    assert seen.endswith("walk new")
    assert "old" not in seen
