"""`python -m training.critic`: from a chat bundle and sorted replies to one with a critic."""

import argparse
import io
import shlex
import shutil
import sys
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from safetensors.numpy import save
from tqdm import tqdm

from server.bundle import load_speaker
from server.chat_network import ChatNetwork
from server.critic import CRITIC_FILE, features
from server.errors import RejoinderError, exit_status
from server.manifest import BUNDLED, WEIGHTS_FILE, CriticRecord, checked_manifest
from server.network import Floats, Speaker
from training.arguments import find_bundle, parse_as
from training.atomic import write_atomically
from training.checkpoint import checkpoint_path
from training.data.batches import encode_turns
from training.data.preferences import Preference, read_preferences
from training.export import check_destination, described, place
from training.probe import Group, fit, ranked_right, stock_shares

# Every fifth chat is held out, and each share needs a few.
FOLDS, FEWEST_CHATS = 5, 20


class Options(BaseModel):
    bundle: Path
    files: list[Path]
    out: Path
    overwrite: bool


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m training.critic",
        description="Copy a chat model, and give the copy a critic that ranks its replies.",
    )
    parser.add_argument("bundle", metavar="BUNDLE", help="a folder or a shipped name")
    parser.add_argument("files", nargs="+", metavar="FILE", help="as for --preferences")
    parser.add_argument("--out", required=True, metavar="DIR", help="where the copy goes")
    parser.add_argument("--overwrite", action="store_true", help="replace a bundle at --out")
    options = parse_as(Options, parser, arguments)
    command = shlex.join(["python", "-m", "training.critic", *arguments])
    return exit_status(lambda: add_critic(options, command))


def split_by_chat(preferences: Sequence[Preference]) -> tuple[list[Preference], list[Preference]]:
    """Those to learn from and those held out. A chat's contexts, being alike, stay together."""
    chats = {opening: i for i, opening in enumerate(sorted({p.context[0] for p in preferences}))}
    if len(chats) < FEWEST_CHATS:
        raise RejoinderError(
            f"A critic needs contexts with at least {FEWEST_CHATS} different first turns, and "
            f"hundreds to be of use. These have {len(chats)}."
        )
    return (
        [p for p in preferences if chats[p.context[0]] % FOLDS],
        [p for p in preferences if not chats[p.context[0]] % FOLDS],
    )


def read_group(speaker: Speaker, preference: Preference, stock: Floats, kept: Path) -> Group:
    """Reading is the slow part, so it is kept for the next try after an interruption."""
    replies = [*preference.good, *preference.bad]
    path = kept / f"{sha256(repr((preference.context, replies)).encode()).hexdigest()}.npy"
    if not path.exists():
        assert isinstance(speaker.forward, ChatNetwork)
        prompts = [speaker.tokenizer.prompt(preference.context)] * len(replies)
        logprobs, traces = speaker.forward.trace(prompts, encode_turns(speaker.tokenizer, replies))
        table = np.column_stack([logprobs, [features(trace) for trace in traces]])
        np.save(content := io.BytesIO(), table.astype(np.float32))
        write_atomically(path, content.getvalue())
    table = np.load(path)
    return Group(table[:, 1:], table[:, 0], np.arange(len(replies)) < len(preference.good), stock)


def add_critic(options: Options, command: str) -> None:
    bundle = find_bundle(options.bundle)
    manifest = checked_manifest(bundle)
    if manifest.family != "chat":
        raise RejoinderError(f"Only a chat model can have a critic, and {bundle.name} is not one.")
    check_destination(options.out, overwrite=options.overwrite)
    preferences = [p for path in options.files for p in read_preferences(path)]
    learning, holding = split_by_chat(preferences)
    speaker = load_speaker(bundle)
    copied = [bundle / "llama.onnx", bundle / WEIGHTS_FILE, *bundle.glob(f"{BUNDLED}/*")]
    files = {path.relative_to(bundle).as_posix(): path.read_bytes() for path in copied}
    workspace = checkpoint_path(options.out).parent
    kept = workspace / "critic" / sha256(files[WEIGHTS_FILE]).hexdigest()[:16]

    ordered = [*learning, *holding]
    stock = stock_shares([[*p.good, *p.bad] for p in ordered])
    reading = tqdm(ordered, "Reading", mininterval=0.2 if sys.stderr.isatty() else 30)
    groups = [read_group(speaker, p, own, kept) for p, own in zip(reading, stock, strict=True)]
    held_out = groups[len(learning) :]
    weights, share = fit(groups[: len(learning)], held_out)
    record = CriticRecord(
        command=command,
        contexts=len(groups),
        replies=sum(len(group.good) for group in groups),
        ranked_right=round(share, 4),
        ranked_right_without=round(ranked_right(held_out, 0 * weights), 4),
    )
    files[CRITIC_FILE] = save({"weights": weights})
    # Another run may have finished there in the meantime.
    check_destination(options.out, overwrite=options.overwrite)
    place(described(manifest.model_copy(update={"critic": record}), files), options.out, workspace)
    shutil.rmtree(kept.parent)
    print(
        f"Wrote {options.out}. In held-out chats a good reply outscores a bad one "
        f"{record.ranked_right:.0%} of the time, against {record.ranked_right_without:.0%} "
        "by likelihood alone.",
        file=sys.stderr,
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
