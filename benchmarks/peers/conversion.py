"""A chat bundle's weights in the peers' formats, with the adapter merged in as we serve it."""

from pathlib import Path
from typing import Any

import torch
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers import LlamaForCausalLM, PreTrainedTokenizerFast

from benchmarks.peers.peer import backbone_of
from server.backbone import TOKENIZER_FILE
from server.chat_weights import ChatWeights
from server.manifest import WEIGHTS_FILE


def merged_llama(bundle: Path) -> Any:
    shape, backbone = backbone_of(bundle)
    weights = ChatWeights(shape, backbone, load_file(bundle / WEIGHTS_FILE))
    llama = LlamaForCausalLM.from_pretrained(backbone, dtype=torch.float32)
    for name, parameter in llama.named_parameters():
        parameter.data = torch.from_numpy(weights.merged("forward", name))
    return llama


def convert(bundle: Path, folder: Path) -> None:
    """Write CTranslate2's model to `folder / "ct"`."""
    from ctranslate2.converters import TransformersConverter  # kept out of transformers' process

    merged = folder / "merged"
    merged_llama(bundle).save_pretrained(merged)
    codec = Tokenizer.from_file(str(backbone_of(bundle)[1] / TOKENIZER_FILE))
    marks = dict.fromkeys(["bos_token", "eos_token", "unk_token"], codec.id_to_token(0))
    PreTrainedTokenizerFast(tokenizer_object=codec, **marks).save_pretrained(merged)  # type: ignore[no-untyped-call]
    TransformersConverter(str(merged)).convert(str(folder / "ct"))
