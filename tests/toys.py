"""Small real models, and a toy language in which the right direction is known."""

from pathlib import Path

import torch

import training.data
from server.manifest import Architecture, Manifest
from training.data.conversations import Conversation
from training.data.vocabulary import learn_vocabulary
from training.model import Model

SAMPLE = Path(training.data.__file__).with_name("sample.jsonl")
CPU = torch.device("cpu")

DULL = "I don't know."
TOPICS = {"cats": "purr", "dogs": "bark", "cows": "moo", "bees": "buzz"}
# Every turn draws the dull reply more often than its own specific one.
TOY = [
    Conversation(turns, repeats)
    for topic, sound in TOPICS.items()
    for turns, repeats in [
        ((topic, DULL), 9),
        ((sound, DULL), 9),
        ((topic, sound, topic), 6),
        ((DULL, DULL), 2),
    ]
]


def tiny_model(network, conversations):
    torch.manual_seed(0)
    tokenizer = learn_vocabulary(conversations)
    shape = Architecture(network=network, vocabulary=tokenizer.size, embedding=24, hidden=32)
    manifest = Manifest(method="seq2seq", architecture=shape, decoding={"max_tokens": 8})
    return Model(manifest, tokenizer, CPU)
