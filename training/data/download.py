"""Fetch the public corpora once, check them, and keep their turns in the user's cache."""

import csv
import json
import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

import platformdirs
from tqdm import tqdm

from server.errors import RejoinderError
from training.atomic import write_atomically
from training.data.conversations import Conversation, Corpus, Turns, checksum
from training.data.corpora import SOURCES, Source, clean

DEFAULT_MIRROR = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30


def public_corpus() -> Corpus:
    kept: dict[Turns, Conversation] = {}
    for source in SOURCES:
        for turns in filter(None, map(clean, load(source))):
            kept.setdefault(turns, Conversation(turns, source.repeats, source.name))
    return Corpus([source.name for source in SOURCES], list(kept.values()))


def load(source: Source) -> list[Turns]:
    cache = Path(os.environ.get("REJOINDER_CACHE") or platformdirs.user_cache_dir("rejoinder"))
    path = cache / "corpora" / f"{source.name}-{source.sha256[:12]}.json"
    if not path.exists():
        write_atomically(path, json.dumps(_download(source)).encode())
    try:
        conversations = [tuple(turns) for turns in json.loads(path.read_bytes())]
    except ValueError:
        conversations = []
    if checksum(conversations) != source.sha256:
        raise RejoinderError(f"{path} is damaged. Delete it, and it will be downloaded again.")
    return conversations


def _download(source: Source) -> list[Turns]:
    mirror = (os.environ.get("REJOINDER_CORPUS_MIRROR") or DEFAULT_MIRROR).rstrip("/")
    files = {
        path: _fetch(f"{mirror}/{source.root}/{path}")
        for path in tqdm(source.paths, desc=f"Downloading {source.name}", unit="file")
    }
    wrong = RejoinderError(
        f"{source.name} from {mirror} does not match its checksum, so it was not kept. "
        "Try again, or set REJOINDER_CORPUS_MIRROR to another mirror."
    )
    try:
        conversations = list(source.extract({path: raw.decode() for path, raw in files.items()}))
    except (ValueError, KeyError, csv.Error) as error:
        raise wrong from error
    if checksum(conversations) != source.sha256:
        raise wrong
    return conversations


def _fetch(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return bytes(response.read())
    except (OSError, HTTPException, ValueError) as error:
        raise RejoinderError(
            f"Can't download {url} ({error}). Connect to the internet, set "
            "REJOINDER_CORPUS_MIRROR to a mirror, or train on your own file with --data."
        ) from error
