"""Small real models, and a toy language in which the right direction is known."""

from pathlib import Path

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM

import training.data
from server.backbone import find_backbone
from server.errors import BackboneError
from server.manifest import BUNDLED, Adapter, Architecture, Manifest, read_manifest
from training.backbone import describe_backbone
from training.data.conversations import Conversation
from training.data.reading.files import read_file
from training.data.vocabulary import learn_vocabulary
from training.model import Model

SAMPLE = Path(training.data.__file__).with_name("sample.jsonl")
# Each was written by the release that brought in its format, beside the scores that it gave then.
FORMATS = Path(__file__).with_name("formats")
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


def write_backbone(folder, dtype=torch.bfloat16, **changes):
    """A tiny random Llama, saved as the hub's are. Its output is wider than its tokenizer."""
    codec = ByteLevelBPETokenizer()
    turns = [*read_file(SAMPLE).conversations, *(c.turns for c in TOY * 20)]
    texts = [f" {turn}" for conversation in turns for turn in conversation]
    codec.train_from_iterator(texts, 600, show_progress=False, special_tokens=["<|im_end|>"])
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 608}
    config = LlamaConfig(
        **sizes | {"tie_word_embeddings": True, "initializer_range": 0.2} | changes
    )
    torch.manual_seed(0)
    llama = LlamaForCausalLM(config)
    for parameter in llama.parameters():
        if parameter.ndim == 1:  # norms and biases begin as constants, which hides mistakes
            parameter.data += 0.2 * torch.randn_like(parameter)
    llama.to(dtype).save_pretrained(folder)
    codec.save(str(folder / "tokenizer.json"))
    return folder


def tiny_chat_model(backbone):
    torch.manual_seed(0)
    shape, folder = describe_backbone(str(backbone))
    decoding = {"max_tokens": 8}
    manifest = Manifest(family="chat", method="seq2seq", architecture=shape, decoding=decoding)
    return Model.on_backbone(manifest, folder, CPU)


def require_backbone(bundle):
    """The bundle, once any backbone that it needs is here. Offline, the test is skipped."""
    if isinstance(shape := read_manifest(bundle).architecture, Adapter):
        try:
            find_backbone(shape.backbone, [bundle / BUNDLED])
        except BackboneError as error:
            pytest.skip(str(error))
    return bundle
