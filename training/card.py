"""A bundle's model card, written from its manifest."""

from server.manifest import (
    Adapter,
    Architecture,
    CriticRecord,
    Family,
    Manifest,
    Method,
    NetworkKind,
)
from training.data.chat_mix import SMALL_TALK_NAME
from training.data.corpora import SOURCES

CARD_FILE = "README.md"

METHODS: dict[Method, str] = {
    "seq2seq": "maximum likelihood alone",
    "cgan": "a conditional GAN through soft-argmax (Zhang et al. 2018)",
    "aim": "adversarial information maximization (Zhang et al. 2018)",
    "daim": "dual adversarial information maximization (Zhang et al. 2018)",
    "mi": "policy gradient on mutual information (Li et al. 2016)",
    "rl": "self-play reinforcement learning (Li et al. 2016)",
}
NETWORKS: dict[NetworkKind, str] = {
    "cnn-lstm": "A CNN-LSTM with a noise vector",
    "attention": "An LSTM encoder-decoder with attention",
}
FAMILY_LIMITS: dict[Family, str] = {
    "paper": """\
- It is small and learned only from the data above. Replies are often off topic, contradict
  themselves, or state things that are false. It is for small talk and research, not for advice.
- It sees the last two turns, and the last 64 tokens of each.
""",
    "chat": """\
- It is small. Replies can miss the point, contradict earlier turns, or state things that are
  false. It is for small talk and research, not for advice.
- It sees as many recent turns as fit 256 tokens.
""",
}
LIMITS = """\
- It speaks as the people in its data did, with their opinions and biases, and may repeat their
  words. The server filters its replies by a short word list, and no more.
"""


def _describe(shape: Architecture | Adapter, method: str) -> str:
    if isinstance(shape, Architecture):
        return (
            f"{NETWORKS[shape.network]}, trained by {method}. "
            "A backward model of the same form reranks its replies."
        )
    backbone = shape.backbone
    place = f"`{backbone.repository}` at `{backbone.revision}`"
    return (
        f"A LoRA adapter of rank {shape.rank}, trained by {method}. The same adapter runs backward "
        "to rerank its replies.\n\n"
        f"The backbone is {place if backbone.repository else 'in `backbone/`'}, and keeps its own "
        "licence."
    )


def _critic(record: CriticRecord | None) -> str:
    if not record:
        return ""
    return f"""\
## Critic

```sh
{record.command}
```

It learned from {record.replies:,} sorted replies to {record.contexts:,} contexts. In held-out \
chats, a good reply outscores
a bad one {record.ranked_right:.0%} of the time, against {record.ranked_right_without:.0%} by \
likelihood alone.

"""


def model_card(manifest: Manifest) -> str:
    public = {s.name: f"{s.name} ({s.credit}). Licence: {s.licence}." for s in SOURCES}
    public[SMALL_TALK_NAME] = f"{SMALL_TALK_NAME}, model-written. Licence: Apache-2.0."
    sources = dict.fromkeys(name for record in manifest.training for name in record.data.sources)
    data = "\n".join(f"- {public.get(s, f'`{s}`, under its own terms.')}" for s in sources)
    stages = "\n".join(
        f"| {r.stage} | {r.data.conversations:,} | {r.steps:,} | {r.minutes:.1f} "
        f"| {r.validation['forward_perplexity']:.1f} | {r.validation['backward_perplexity']:.1f} "
        f"| {r.validation['backward_accuracy']:.0%} |"
        for r in manifest.training
    )
    method = METHODS[manifest.method]
    if any(record.stage == "preference" for record in manifest.training):
        method = f"{method.removesuffix(' alone')}, and to prefer good replies to bad ones"
    commands = "\n".join(dict.fromkeys(record.command for record in manifest.training))
    return f"""\
# Model card: {manifest.method}

{_describe(manifest.architecture, method)}

## Data and licences

{data}

Rejoinder's code and the weights that ship with it are under Apache-2.0. The data keeps its own
licences.

## Training

```sh
{commands}
```

Validation figures after each stage. Perplexity is per token. "Picks the reply" is how often the
backward model prefers the true reply to four others.

| Stage | Conversations | Steps | Minutes | Forward perplexity | Backward perplexity \
| Picks the reply |
|---|---|---|---|---|---|---|
{stages}

{_critic(manifest.critic)}## Limits

{FAMILY_LIMITS[manifest.family]}{LIMITS}"""
