"""`--check`: what training would read, skip and shorten."""

from server.backbone import find_backbone
from server.chat_tokens import ChatTokenizer
from server.manifest import BUNDLED, Adapter, read_manifest
from server.tokens import Tokenizer, read_tokenizer
from training.arguments import find_bundle
from training.backbone import describe_backbone
from training.data.batches import TARGET_TOKENS
from training.data.conversations import Corpus
from training.data.reading.files import Reading
from training.data.vocabulary import learn_vocabulary
from training.settings import Settings

SAMPLE_SIZE = 3


def choose_tokenizer(settings: Settings, corpus: Corpus) -> Tokenizer:
    """The one that a run with these settings would use."""
    if settings.backbone:
        adapter, folder = describe_backbone(settings.backbone)
        return ChatTokenizer(folder, adapter.vocabulary)
    if not settings.init:
        return learn_vocabulary(corpus.for_training()[0])
    bundle = find_bundle(settings.init)
    if isinstance(shape := read_manifest(bundle).architecture, Adapter):
        return ChatTokenizer(find_backbone(shape.backbone, [bundle / BUNDLED]), shape.vocabulary)
    return read_tokenizer(bundle)


def count_long_turns(corpus: Corpus, tokenizer: Tokenizer) -> int:
    turns = (turn for conversation in corpus.conversations for turn in conversation.turns)
    # A token is at least a byte, and a turn adds at most a space and its end.
    long = (turn for turn in turns if len(turn.encode()) + 2 > TARGET_TOKENS)
    return sum(len(tokenizer.target(turn)) > TARGET_TOKENS for turn in long)


def describe(corpus: Corpus, reading: Reading, settings: Settings) -> dict[str, object]:
    return {
        **corpus.record().model_dump(include={"conversations", "turns"}),
        "shortened": {
            "turns": count_long_turns(corpus, choose_tokenizer(settings, corpus)),
            "to_tokens": TARGET_TOKENS,
        },
        "files": [file.report() for file in reading.files],
        "ignored_files": list(map(str, reading.ignored)),
        "sample": [conversation.turns for conversation in corpus.conversations[:SAMPLE_SIZE]],
    }
