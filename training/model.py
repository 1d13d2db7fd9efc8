"""A model in training: its tokenizer, its manifest so far, and its networks by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Self, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from server.backbone import find_backbone
from server.chat_tokens import ChatTokenizer
from server.errors import BundleError
from server.manifest import BUNDLED, WEIGHTS_FILE, Adapter, Architecture, Manifest, checked_manifest
from server.network import Speaker
from server.tokens import PieceTokenizer, Tokenizer, read_tokenizer
from training.data.batches import Direction
from training.data.vocabulary import RememberingTokenizer
from training.networks.attention import AttentionLstm
from training.networks.baseline import Baseline
from training.networks.cnn_lstm import CnnLstm
from training.networks.discriminator import Discriminator
from training.networks.policy import Policy
from training.networks.recurrent import Recurrent
from training.rollout import TorchNetwork
from training.sizes import SIZES

POLICIES: dict[str, Callable[[Architecture], Recurrent]] = {
    "cnn-lstm": CnnLstm,
    "attention": AttentionLstm,
}


class Model:
    """Always has `forward` and `backward`. Stages add the other parts when they need them.

    In the chat family those two are one network, and `backbone` is the folder that it is built on.
    """

    def __init__(
        self,
        manifest: Manifest,
        tokenizer: Tokenizer,
        device: torch.device,
        weights: dict[str, Tensor] | None = None,
        backbone: Path | None = None,
    ) -> None:
        if device.type == "cuda" and isinstance(tokenizer, PieceTokenizer):
            tokenizer = RememberingTokenizer(tokenizer.serialize())
        self.manifest, self.tokenizer, self.device = manifest, tokenizer, device
        self.backbone, self.sizes = backbone, SIZES[manifest.family]
        self.parts: dict[str, nn.Module] = {}
        self.forward = cast(Policy, self.part("forward"))
        self.backward = self.forward if backbone else cast(Policy, self.part("backward"))
        self.policies: dict[Direction, Policy] = {
            "forward": self.forward,
            "backward": self.backward,
        }
        if weights is not None:
            self._restore(weights)

    @classmethod
    def from_bundle(cls, folder: Path, device: torch.device) -> Self:
        manifest = checked_manifest(folder)
        try:
            weights = load_file(folder / WEIGHTS_FILE)
            if isinstance(shape := manifest.architecture, Adapter):
                backbone = find_backbone(shape.backbone, [folder.resolve() / BUNDLED])
                return cls.on_backbone(manifest, backbone, device, weights)
            return cls(manifest, read_tokenizer(folder), device, weights)
        except (OSError, SafetensorError, RuntimeError) as error:
            raise BundleError(f"Can't load {folder / WEIGHTS_FILE}: {error}") from error

    @classmethod
    def on_backbone(
        cls,
        manifest: Manifest,
        backbone: Path,
        device: torch.device,
        weights: dict[str, Tensor] | None = None,
    ) -> Self:
        tokenizer = ChatTokenizer(backbone, manifest.architecture.vocabulary)
        return cls(manifest, tokenizer, device, weights, backbone)

    def directions(self, part: str) -> list[Direction]:
        """Those that the named network serves. Training must keep up all of them."""
        return [way for way, policy in self.policies.items() if policy is self.parts.get(part)]

    def part(self, name: str) -> nn.Module:
        """The named network, created on first use."""
        if name not in self.parts:
            self.parts[name] = self._create(name).to(self.device)
        return self.parts[name]

    @property
    def discriminator(self) -> Discriminator:
        return cast(Discriminator, self.part("discriminator"))

    @property
    def scorer(self) -> Policy:
        """The forward model, frozen as it was when this was first asked for."""
        return cast(Policy, self.part("scorer"))

    def weights(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": value.cpu()
            for name, part in self.parts.items()
            for key, value in part.state_dict().items()
        }

    def speaker(self) -> Speaker:
        forward, backward = TorchNetwork(self.forward), TorchNetwork(self.backward)
        scorer = TorchNetwork(self.scorer) if "scorer" in self.parts else forward
        # RL never trains a backward network of its own, but it does move a shared one.
        steady = scorer if self.backward is self.forward else backward
        return Speaker(
            self.tokenizer,
            forward,
            backward,
            scorer,
            steady,
            self.manifest.decoding,
            self.manifest.rewards,
        )

    def judge(self) -> Speaker:
        """A speaker whose scorer stays as it is while the forward model trains."""
        self.part("scorer")
        return self.speaker()

    def _create(self, name: str) -> nn.Module:
        shape = self.manifest.architecture
        match name:
            case "forward" | "backward":
                if isinstance(shape, Architecture):
                    return POLICIES[shape.network](shape)
                from training.networks.lora import Lora  # transformers takes seconds to import

                assert self.backbone
                return Lora(shape, self.backbone, self.device)
            case "scorer":
                return self.forward.frozen()
            case "discriminator":
                return Discriminator(shape.vocabulary, self.forward.pretrained_words)
            case "baseline":
                return Baseline(self.forward.embed_size)
        raise BundleError(f"The weights hold an unknown network, {name!r}.")

    def _restore(self, weights: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {name: {} for name in self.parts}
        for key, value in weights.items():
            name, _, rest = key.partition(".")
            groups.setdefault(name, {})[rest] = value
        for name, state in groups.items():
            self.part(name).load_state_dict(state)
