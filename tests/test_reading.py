"""Every format gives the same conversations, and nothing is lost without a word."""

import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from server.errors import RejoinderError
from server.tokens import is_blank, normalize
from training import train
from training.data.reading.columns import Columns
from training.data.reading.files import read_file, read_paths

FORMATS = Path(__file__).parents[2] / "shared" / "formats"
TALKS = [('Hi, "you"; café?', "NA"), ("007", "one two")]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def messages(turns, speaker="role", text="content"):
    return [{speaker: ("user", "assistant")[i % 2], text: turn} for i, turn in enumerate(turns)]


def utterances(talks):
    return [
        {"id": f"{n}.{i}", "text": turn, "reply-to": f"{n}.{i - 1}" if i else None}
        for i in (1, 0)
        for n, turn in enumerate(talk[i] for talk in talks)
    ]


def turn_rows(talks):
    return [(f"00{n}", i + 9, talk[i]) for i in (1, 0) for n, talk in enumerate(talks)]


WRITERS = {
    "turns.jsonl": lambda talks: jsonl({"turns": talk} for talk in talks),
    "lists.jsonl": jsonl,
    "lists.json": lambda talks: json.dumps(talks, indent=2),
    "unnamed": lambda talks: jsonl({"turns": talk} for talk in talks),
    "openai.jsonl": lambda talks: jsonl({"messages": messages(talk)} for talk in talks),
    "sharegpt.json": lambda talks: json.dumps(
        [{"id": 1, "conversations": messages(talk, "from", "value")} for talk in talks], indent=1
    ),
    "utterances.jsonl": lambda talks: jsonl(utterances(talks)),
    "pairs.csv": lambda talks: table([("message", "reply"), *talks]),
    "excel.CSV": lambda talks: table(
        [("My chats; 2026", ""), (), (" Prompt", "RESPONSE"), ("", ""), *talks], delimiter=";"
    ),
    "pairs.tsv": lambda talks: table([("question", "answer"), *talks], delimiter="\t"),
    "turns.csv": lambda talks: table([("Conversation ID", "Turn", "Text"), *turn_rows(talks)]),
}
PLAIN = {
    "chats.txt": lambda talks: "\n \n\n".join(map("\n".join, talks)),
    "dialogues.txt": lambda talks: "".join(" __eou__ ".join([*talk, "\n"]) for talk in talks),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(name, content, **columns):
        (path := tmp_path / name).write_bytes(
            content if type(content) is bytes else content.encode()
        )
        return read_file(path, Columns(**columns))

    return save_and_read


@pytest.mark.parametrize("name", WRITERS | PLAIN)
def test_every_format_however_it_was_saved(read, name):
    text = (WRITERS | PLAIN)[name](TALKS)
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), f"\n{text}\n\n".replace("\n", "\r")):
        assert read(name, saved).conversations == TALKS
    assert read(f"{name}.gz", gzip.compress(text.encode())).conversations == TALKS


TURNS = st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda t: not is_blank(t))


@given(talks=st.lists(st.tuples(TURNS, TURNS), min_size=1, max_size=4))
def test_any_text_survives_any_format(tmp_path_factory, talks):
    folder = tmp_path_factory.mktemp("any")
    talks = [(a.replace("\r", "\n"), b.replace("\r", "\n")) for a, b in talks]
    for name, write in WRITERS.items():
        (folder / name).write_bytes(write(talks).encode())
        assert read_file(folder / name).conversations == [tuple(map(normalize, t)) for t in talks]


GOOD = b'{"turns": ["a", "b"]}\n'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", GOOD + b'{"turns": ["a", "b"\n' + GOOD, "JSON that starts here is invalid"),
        ("a.jsonl", GOOD + b'{"talk": ["a", "b"]}', "expected a list of turns"),
        ("a.jsonl", GOOD + b'{"turns": "ab"}', "not a list"),
        ("a.jsonl", GOOD + b'{"turns": ["a", 7]}', "must be text, not 7"),
        ("a.jsonl", GOOD + b'{"turns": ["a", "\\ud800"]}', "surrogate"),
        ("a.jsonl", GOOD + b'{"turns": ["a", "caf\xe9"]}', "not UTF-8"),
        ("a.jsonl", GOOD + b"[" * 100_000, "invalid"),
        ("a.json", b'[["a", "b"],\n{"messages": [{"role": "user"}]}]', 'no "content"'),
        ("a.jsonl", jsonl([{"id": 1, "text": "a", "reply_to": None}] * 2), "also on line 1"),
        ("a.jsonl", "\n" + jsonl([{"id": 1, "text": "a", "reply_to": 1}]), "circle"),
        ("a.csv", "message,reply\nHi, you,Hello", "3 cells and the header 2"),
        ("a.csv", "message,reply\nHi", "1 cells and the header 2"),
        ("a.csv", 'message,reply\n"Hi,Hello\na,b', "opens with a quote"),
        ("a.csv", "\nprompt,question,reply\na,b,c", "--message-column"),
        ("a.csv", "\nchat,text,prompt,reply\na,b,c,d", "a pair or a single turn"),
        ("a.csv", "chat,text\n,Hi", "names no conversation"),
        ("a.csv", "chat,turn,text\n1,first,Hi", "not a number"),
        ("a.txt", "a __eou__ b __eou__\nc", "no __eou__"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(read, name, content, cause):
    with pytest.raises(RejoinderError, match=rf"{name}, line 2: .*{cause}"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "Hi,Hello\nBye,Bye", "no header is known"),
        ("a.txt", "Hi\n\nHello\n", "no conversations.*lone turns"),
        ("a.md", "Hi\nHello", "Can't tell the format"),
        ("a.jsonl.gz", gzip.compress(GOOD)[:-9], "Can't read"),
    ],
    ids=range(4),
)
def test_an_unusable_file_is_refused(read, name, content, cause):
    with pytest.raises(RejoinderError, match=cause):
        read(name, content)


def test_two_turns_cannot_share_a_number(read):
    with pytest.raises(RejoinderError, match="line 3: line 2 has the same"):
        read("a.csv", "chat,turn,text\n1,1,Hi\n1,1.0,Hello")


def test_options_name_the_columns(read):
    text = "Said,Heard,reply\na,b,c"
    assert read("a.csv", text, message_column="heard", reply_column="SAID").conversations == [
        ("b", "a")
    ]
    with pytest.raises(RejoinderError, match="no header has 'told'"):
        read("a.csv", text, message_column="told")


def test_one_speakers_turns_are_joined_and_no_pair_spans_a_gap(read):
    rows = zip("AABABAB", ["a", "b", "c", "d", "", "e", "f"], strict=True)
    file = read("a.csv", table([("chat", "speaker", "text"), *((1, *row) for row in rows)]))
    assert file.conversations == [("a b", "c", "d"), ("e", "f")]
    assert [note["first_lines"] for note in (*file.changed.report(), *file.skipped.report())] == [
        [3],
        [6],
    ]


def test_openai_parts_and_tools(read):
    turns = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [{}]},
        {"role": "tool", "content": "42"},
        {"role": "assistant", "content": "Hello"},
    ]
    file = read("a.json", json.dumps(turns))
    assert file.conversations == [("Hi", "Hello")]
    assert len(file.skipped.report()) == 4


def test_a_thread_branches_and_stays_linear(read):
    links = {"d": "b", "c": "b", "b": "a", "a": None}
    text = jsonl({"id": name, "text": name, "reply_to": parent} for name, parent in links.items())
    assert read("a.jsonl", text).conversations == [("a", "b", "d"), ("a", "b", "c")]
    comb = jsonl({"id": n, "text": "x", "reply_to": (n - 1) // 2 * 2} for n in range(4000))
    assert sum(map(len, read("a.jsonl", comb).conversations)) < 6 * 4000


def test_a_folder_is_read_without_its_paperwork(tmp_path):
    files = {
        "a/utterances.jsonl": WRITERS["utterances.jsonl"](TALKS[:1]),
        "a/speakers.json": "{}",
        "b.csv": WRITERS["pairs.csv"](TALKS[1:]),
        "README.txt": "About\nthis",
        "._b.csv": "\0",
    }
    (tmp_path / "a").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text, "utf-8")
    reading = read_paths([tmp_path])
    assert [c.turns for c in reading.corpus().conversations] == TALKS
    assert len(reading.notes()) == 3


def test_check_reports_what_is_read_skipped_and_shortened(tmp_path, capsys):
    (path := tmp_path / "a.jsonl").write_text(jsonl([["a", "b " * 70, "c " * 40], ["alone"]]))
    assert train.main(["--check", "--data", str(path)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["conversations"], report["turns"], report["shortened"]["turns"]) == (1, 3, 1)
    assert report["files"][0]["skipped"] == [
        {"what": "lone turns, which give no pair", "count": 1, "first_lines": [2]}
    ]


@pytest.mark.skipif(not FORMATS.exists(), reason="the public format samples are not here")
@pytest.mark.parametrize(
    ("folder", "counts"),
    [("dailydialog", (200, 1657)), ("sharegpt", (500, 2000)), ("openai", (4, 14))],
)
def test_public_samples(folder, counts):
    record = read_paths([FORMATS / folder]).corpus().record()
    assert (record.conversations, record.turns) == counts
