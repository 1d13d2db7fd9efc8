"""`rejoinder chat` and `rejoinder simulate`."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from server.commands import main
from training.data.reading.files import read_file

OPENINGS = ["Hi", "Caf\u00e9?", "Hi"]


def test_the_installed_command_chats(models, engine):
    command = [Path(sys.executable).with_name("rejoinder"), "chat", "--models", models, "--seed=3"]
    done = subprocess.run(command, input="Hi\n\nAnd you?\n", capture_output=True, text=True)
    first = engine.respond("Hi", seed=3).reply
    assert done.stdout.splitlines() == [
        first,
        engine.respond("And you?", ["Hi", first], seed=3).reply,
    ]
    assert done.returncode == 0


def test_retry_undo_and_new(models, engine, monkeypatch, capsys):
    typed = ["/retry", "A", "/retry", "B", "/undo", "x" * 100_001, "C", "/new", "D", "/quit", "E"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(typed)))
    assert main(["chat", "--models", str(models), "--seed", "3"]) == 0
    again = engine.respond("A", seed=4).reply
    asked = [("A", []), ("B", ["A", again]), ("C", ["A", again]), ("D", [])]
    first, *rest = (engine.respond(*request, seed=3).reply for request in asked)
    out, errors = capsys.readouterr()
    assert out.splitlines() == [first, again, *rest]
    assert "at most 100000" in errors


@pytest.fixture
def simulate(models, tmp_path):
    (openings := tmp_path / "openings.txt").write_text("\r\n\r\n".join(OPENINGS), "utf-8-sig")

    def run(out, *options):
        usual = ["--models", str(models), "--partner", "rl", "--max-turns", "2", "--no-stop-early"]
        return main(["simulate", str(openings), "--out", str(tmp_path / out), *usual, *options])

    return run


def test_simulate_writes_what_data_reads(simulate, engine, tmp_path):
    assert simulate("new/talks.jsonl", "--seed", "5") == 0
    talks = (
        engine.simulate(opening, partner="rl", max_turns=2, stop_early=False, seed=seed)
        for seed, opening in enumerate(OPENINGS, start=5)
    )
    expected = [(o, *(t.text for t in talk.turns)) for o, talk in zip(OPENINGS, talks, strict=True)]
    assert read_file(tmp_path / "new/talks.jsonl").conversations == expected


def test_simulate_resumes_from_any_byte_and_keeps_finished_lines(simulate, tmp_path):
    simulate("talks.jsonl")
    first, rest = (out := tmp_path / "talks.jsonl").read_bytes().split(b"\n", 1)
    whole = json.dumps(json.loads(first) | {"kept": True}).encode() + b"\n" + rest
    start = len(whole) - len(rest)
    for size in (start, start + 5, len(whole) - 1, len(whole)):
        out.write_bytes(whole[:size])
        assert simulate("talks.jsonl") == 0
        assert out.read_bytes() == whole


def test_simulate_never_replaces_other_work(simulate, tmp_path, capsys):
    simulate("talks.jsonl")
    (tmp_path / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert simulate("talks.jsonl", "--seed", "1") == simulate("notes.txt") == 1
    assert simulate("openings.txt", "--overwrite") == 1
    assert simulate("talks.jsonl", "--overwrite", "--partner", "nobody") == 1
    assert simulate("talks.jsonl", "--overwrite", "--candidates", "0") == 1
    assert "Candidates: Input should be greater" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
