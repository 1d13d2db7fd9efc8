"""The chat family's network: a frozen Llama with a LoRA adapter (Hu et al. 2021).

One adapter serves both directions; the prompt says which is meant.
"""

import copy
from pathlib import Path
from typing import Any, Self

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn import functional as F
from transformers import DynamicCache, LlamaForCausalLM

from server.manifest import Adapter
from server.token_tree import TokenTree, grow_trees, scoring_trees
from server.tokens import PAD, Ids
from training.networks.policy import Policy, State
from training.precision import fast_dtype


def _unpad(rows: Tensor) -> list[Ids]:
    return [tuple(token for token in row if token != PAD) for row in rows.tolist()]


class Lora(Policy):
    """Its state dict is the adapter alone, under the backbone's own layer names."""

    def __init__(self, shape: Adapter, backbone: Path, device: torch.device) -> None:
        super().__init__()
        llama = LlamaForCausalLM.from_pretrained(
            backbone,
            dtype=fast_dtype(device),
            use_safetensors=True,
            attn_implementation="eager",  # on a CPU, the fused kernel is slower with a mask
        )
        config = LoraConfig(r=shape.rank, lora_alpha=shape.alpha, target_modules="all-linear")
        inject_adapter_in_model(config, llama)
        for module in llama.modules():
            if isinstance(module, LoraLayer):
                module.cast_input_dtype_enabled = False  # autocast would only cast it back
        for parameter in llama.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        self.model, self.lm_head = llama.model, llama.lm_head
        self.embed_size = llama.config.hidden_size

    @property
    def pretrained_words(self) -> Tensor:
        vectors: Tensor = self.model.embed_tokens.weight
        return vectors

    def start(self, prompts: Tensor, owners: Tensor, latent: Tensor) -> tuple[Tensor, State]:
        """The state is the attention mask, then each layer's keys and values."""
        present = prompts != PAD
        cache = DynamicCache()
        hidden = self._run(input_ids=prompts.clamp(min=0), cache=cache)
        last = hidden[torch.arange(len(prompts)), present.sum(1) - 1]
        return self._logprobs(last)[owners], tuple(x[owners] for x in (present, *_tensors(cache)))

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        earlier, *past = state
        vectors = self.pretrained_words
        words = tokens.to(vectors.dtype) @ vectors if tokens.ndim == 2 else vectors[tokens]
        present = F.pad(earlier, (0, 1), value=True)
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        hidden = self._run(
            inputs_embeds=words[:, None],
            position_ids=earlier.sum(1, keepdim=True),
            attention_mask=self._bias(present[:, None]),
            cache=cache,
        )
        return self._logprobs(hidden[:, 0]), (present, *_tensors(cache))

    def score(self, prompts: Tensor, owners: Tensor, latent: Tensor, targets: Tensor) -> Tensor:
        scores = torch.zeros(targets.shape, device=self.device)
        for tree, wanted in scoring_trees(_unpad(prompts[owners]), _unpad(targets)):
            nodes, sources, tokens, rows, columns = (self._tensor(part) for part in wanted)
            scores[rows, columns] = self._logprobs(self._read(tree)[nodes])[sources, tokens]
        return scores

    def embed(self, prompts: Tensor) -> Tensor:
        """The mean last hidden state."""
        means = torch.zeros(len(prompts), self.embed_size, device=self.device)
        for tree in grow_trees(_unpad(prompts)):
            hidden = self._read(tree).float()
            for row, path in tree.paths.items():
                means[row] = hidden[path].mean(0)
        return means

    def frozen(self) -> Self:
        backbone = {id(p): p for name, p in self.named_parameters() if "lora_" not in name}
        return copy.deepcopy(self, memo=backbone).requires_grad_(False)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: p.detach() for name, p in self.named_parameters() if "lora_" in name}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:  # type: ignore[override]
        if state.keys() != self.state_dict().keys():
            raise RuntimeError("the adapter does not fit the backbone")
        super().load_state_dict(state, strict=False)

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def _bias(self, visible: Tensor) -> Tensor:
        """The additive form of an attention mask [B, queries, keys]."""
        return torch.where(visible[:, None], 0.0, -torch.inf).to(self.pretrained_words.dtype)

    def _autocast(self) -> torch.autocast:
        """The adapter is always float32; its products follow the backbone's precision."""
        half = self.pretrained_words.dtype == torch.bfloat16
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=half)

    def _run(self, **inputs: object) -> Tensor:
        with self._autocast():
            hidden: Tensor = self.model(**inputs, use_cache=False).last_hidden_state
        return hidden

    def _read(self, tree: TokenTree) -> Tensor:
        return self._run(
            input_ids=self._tensor(tree.tokens)[None],
            position_ids=self._tensor(tree.positions)[None],
            attention_mask=self._bias(self._tensor(tree.visible())[None]),
        )[0]

    def _logprobs(self, hidden: Tensor) -> Tensor:
        with self._autocast():
            return F.log_softmax(self.lm_head(hidden), -1, dtype=torch.float32)


def _tensors(cache: DynamicCache) -> list[Tensor]:
    return [tensor for keys, values, *_ in cache for tensor in (keys, values)]
