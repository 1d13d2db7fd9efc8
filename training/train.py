"""`python -m training.train`: from conversations to a bundle."""

import json
import os
import shlex
import sys
import time
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import torch
from safetensors.torch import save

from server.errors import RejoinderError, exit_status
from server.manifest import Architecture, Decoding, Family, Manifest, Method, read_manifest
from training import checkpoint, ranks
from training.arguments import find_bundle
from training.backbone import describe_backbone
from training.check import describe
from training.checkpoint import Progress, Run
from training.data.batches import make_pairs, sample_pairs
from training.data.chat_mix import chat_corpus
from training.data.conversations import Corpus
from training.data.download import public_corpus
from training.data.preferences import read_preferences
from training.data.reading.files import read_files, read_paths
from training.data.vocabulary import learn_vocabulary
from training.export import check_destination, export
from training.loop import LOG_FILE, Loop
from training.model import Model
from training.own_rewards import choose_terms, load_reward
from training.plan import default_network, plan_stages
from training.settings import DEFAULT_METHOD, DEFAULT_MINUTES, Options, Settings, parse_options
from training.stages.stage import Data

# Of --minutes, kept for the last validation and the export.
CLOSING_SECONDS = 5
# For a new adapter: what suited the shipped ones.
CHAT_DECODING = Decoding(
    logit_noise=0.6, later_noise=1.8, mmi_weight=0.3, length_bonus=0.4, question_cost=3
)


def main(arguments: Sequence[str]) -> int:
    options = parse_options(arguments)

    def work() -> None:
        if options.check:
            reading = read_paths(options.data, options)
            corpus = (
                reading.corpus() if options.data else read_corpus(options, choose_family(options))
            )
            print(json.dumps(describe(corpus, reading, options), indent=2))
        else:
            train(options, shlex.join([*launcher(), *arguments]))

    return exit_status(work)


def read_corpus(settings: Settings, family: Family) -> Corpus:
    if settings.data:
        return read_files(settings.data, settings)
    return chat_corpus() if family == "chat" else public_corpus()


def train(options: Options, command: str) -> None:
    out = options.out or Path("runs", choose_method(options))
    path = checkpoint.checkpoint_path(out)
    with ranks.joined(choose_device(options.device)) as device:
        if ranks.leads():
            run, corpus = open_run(options, out, device, command)
            ranks.from_each(checkpoint.serialize(run) if ranks.count() > 1 else b"")
        else:
            run = checkpoint.deserialize(ranks.from_each(b"")[0], device)
            corpus = resumed_corpus(run, Settings(data=options.data))
        try:
            Loop(run, split_data(run, corpus), path).train()
            check_agreement(run.model)
            if ranks.leads():
                # Another run may have finished there in the meantime.
                check_destination(out, overwrite=options.overwrite or run.progress.overwrite)
                export(run.model, out, path.parent)
                path.unlink()
        except KeyboardInterrupt:
            resume = shlex.join([*launcher(), "--resume", "--out", str(out)])
            say(f"\nStopped and saved. Continue with: {resume}")
            raise
        say(f"Wrote {out}. Metrics are in {path.with_name(LOG_FILE)}.")


def say(text: str) -> None:
    if ranks.leads():
        print(text, file=sys.stderr)


def launcher() -> list[str]:
    if processes := os.environ.get("LOCAL_WORLD_SIZE"):
        return ["torchrun", "--nproc-per-node", processes, "-m", "training.train"]
    return ["python", "-m", "training.train"]


def open_run(options: Options, out: Path, device: torch.device, command: str) -> tuple[Run, Corpus]:
    path = checkpoint.checkpoint_path(out)
    if options.resume:
        run = checkpoint.load(path, device)
        corpus = resumed_corpus(run, options.settings())
        check_destination(out, overwrite=options.overwrite or run.progress.overwrite)
        return run, corpus
    check_destination(out, overwrite=options.overwrite)
    if path.exists() and not options.overwrite:
        raise RejoinderError(
            f"{path.parent} holds an unfinished run. Continue it with --resume, "
            "or discard it with --overwrite."
        )
    corpus = read_corpus(options, choose_family(options))
    return new_run(options, corpus, device, command), corpus


def split_data(run: Run, corpus: Corpus) -> Data:
    name = run.progress.settings.reward
    reward = load_reward(name) if name else None
    training, validation = corpus.for_training()
    held_out = (
        "validation reuses them" if validation is training else f"{len(validation):,} validate"
    )
    say(
        f"Stages: {', '.join(run.progress.stages) or 'export'}. "
        f"Training on {sum(c.repeats > 0 for c in training):,} of "
        f"{len(corpus.conversations):,} conversations; {held_out}."
    )
    validation_pairs = sample_pairs(make_pairs(validation), run.model.sizes.validation_pairs)
    return Data(
        make_pairs(training, weighted=True), validation_pairs, reward, run.progress.preferences
    )


def check_agreement(model: Model) -> None:
    if ranks.count() > 1:
        same = len(set(ranks.from_each(sha256(save(model.weights())).digest()))) == 1
        say(f"The {ranks.count()} ranks ended with {'identical' if same else 'different'} weights.")


def choose_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise RejoinderError(f"--device must be cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise RejoinderError(
            f"PyTorch {torch.__version__} finds no device {name}. It needs an NVIDIA GPU and a "
            "CUDA build of PyTorch. Use --device cpu to train without."
        )
    return torch.device(name)


def choose_method(settings: Settings) -> Method:
    if settings.method:
        return settings.method
    return read_manifest(find_bundle(settings.init)).method if settings.init else DEFAULT_METHOD


def choose_family(settings: Settings) -> Family:
    if settings.init:
        return read_manifest(find_bundle(settings.init)).family
    return "chat" if settings.backbone else "paper"


def new_run(options: Options, corpus: Corpus, device: torch.device, command: str) -> Run:
    began = time.monotonic()
    method = choose_method(options)
    if method != "rl" and (options.dull_list or options.reward_weights or options.reward):
        raise RejoinderError("--dull-list, --reward-weights and --reward need --method rl.")
    preferences = read_preferences(options.preferences) if options.preferences else []
    torch.manual_seed(options.seed)
    if options.init:
        model = Model.from_bundle(find_bundle(options.init), device)
        if model.manifest.critic:
            say("The critic stays behind: it reads these weights. training.critic fits a new one.")
        model.manifest = model.manifest.model_copy(update={"method": method, "critic": None})
    elif options.backbone:
        adapter, folder = describe_backbone(options.backbone)
        manifest = Manifest(
            family="chat", method=method, architecture=adapter, decoding=CHAT_DECODING
        )
        model = Model.on_backbone(manifest, folder, device)
    else:
        tokenizer = learn_vocabulary(corpus.for_training()[0])
        network = options.network or default_network(method)
        shape = Architecture(network=network, vocabulary=tokenizer.size)
        model = Model(Manifest(method=method, architecture=shape), tokenizer, device)

    terms = choose_terms(model.manifest.rewards, options)
    model.manifest = model.manifest.model_copy(update={"rewards": terms})
    data = corpus.record()
    stages = plan_stages(method, model.manifest.training, data, preferences=bool(preferences))
    if options.steps and options.steps < len(stages):
        raise RejoinderError(f"--steps must allow one for each stage: {', '.join(stages)}.")
    seconds = 60 * (options.minutes or DEFAULT_MINUTES) - (time.monotonic() - began)
    progress = Progress(
        settings=options.settings().model_copy(
            update={"method": method, "data": [path.resolve() for path in options.data]}
        ),
        command=command,
        overwrite=options.overwrite,
        data=data,
        preferences=preferences,
        stages=stages,
        steps_left=options.steps,
        seconds_left=None if options.steps else seconds - CLOSING_SECONDS,
    )
    return Run(model, progress)


def resumed_corpus(run: Run, given: Settings) -> Corpus:
    """The run's data, after checking that nothing asked for now differs from its start."""
    progress = run.progress
    for name in sorted(given.model_fields_set - {"data"}):
        if getattr(given, name) != (saved := getattr(progress.settings, name)):
            option = f"--{name.replace('_', '-')}"
            began = f"without {option}" if saved is None else f"with {option} {saved}"
            raise RejoinderError(f"This run began {began}; --resume can't change that.")
    moved = progress.settings.model_copy(update={"data": given.data or progress.settings.data})
    corpus = read_corpus(moved, run.model.manifest.family)
    if corpus.record().sha256 != progress.data.sha256:
        raise RejoinderError("The data has changed since this run began, so it can't be resumed.")
    return corpus


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
