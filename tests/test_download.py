"""The real download code, against a mirror on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from server.errors import RejoinderError
from training.data import download
from training.data.conversations import checksum
from training.data.corpora import SOURCES

CORPORA = Path(__file__).parents[2] / "shared" / "corpora"
SMALL = replace(SOURCES[2], sha256=checksum([("Hi", "Hello")] * 4))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("REJOINDER_CACHE", str(tmp_path / "cache"))

    @contextmanager
    def serve(folder):
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            monkeypatch.setenv("REJOINDER_CORPUS_MIRROR", f"http://127.0.0.1:{server.server_port}/")
            try:
                yield
            finally:
                server.shutdown()

    return serve


def publish(folder, content):
    for name in SMALL.paths:
        path = folder / SMALL.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return folder


def chat(*turns):
    return json.dumps({"id": {"content": [{"message": turn} for turn in turns]}})


def test_a_download_is_cached_and_the_cache_is_checked(mirror, tmp_path, capsys):
    with mirror(publish(tmp_path / "site", chat("Hi", "Hello"))):
        first = download.load(SMALL)
    assert "Downloading Topical-Chat" in capsys.readouterr().err
    assert download.load(SMALL) == first == [("Hi", "Hello")] * 4
    next((tmp_path / "cache").rglob("*.json")).write_text("[")
    with pytest.raises(RejoinderError, match="damaged"):
        download.load(SMALL)


@pytest.mark.parametrize("content", [chat("Hi", "Altered"), "<html>Please log in</html>"])
def test_wrong_content_is_not_kept(mirror, tmp_path, content):
    with (
        mirror(publish(tmp_path / "site", content)),
        pytest.raises(RejoinderError, match="checksum"),
    ):
        download.load(SMALL)
    assert not (tmp_path / "cache").exists()


@pytest.mark.usefixtures("mirror")
def test_offline_says_what_to_do(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("REJOINDER_CORPUS_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(RejoinderError, match=r"REJOINDER_CORPUS_MIRROR.*--data"):
            download.public_corpus()


def test_self_dialogue_rules():
    table = (
        "AssignmentId,WorkerId,Answer.sentence1,Answer.sentence10,Answer.sentence2,Reject\n"
        "1,fine,one,ten,two,\n1,fine,again,again,again,\n2,blocked,a,b,c,\n"
        "3,fine,a,b,c,x\n4,fine,one,{},two,\n"
    )
    files = {"blocked_workers.txt": "blocked\n", "a.csv": table}
    assert list(SOURCES[0].extract(files)) == [("one", "two", "ten"), ("one", "two")]


@pytest.mark.skipif(not CORPORA.exists(), reason="needs a local copy of the public corpora")
def test_the_public_corpora_have_their_published_sizes(mirror):
    with mirror(CORPORA):
        corpora = [download.load(source) for source in SOURCES]
    assert [(len(c), sum(map(len, c))) for c in corpora] == [
        (24_165, 372_718),
        (24_856, 107_247),
        (2_156, 46_903),
    ]
