"""What else users wait for, as a Markdown table.

python -m benchmarks.timings [--parts start ui bulk data stages export evaluation]
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.everyday import everyday_messages
from benchmarks.quality import print_table
from benchmarks.serving import peak_gigabytes, running_server, server_process
from benchmarks.sides import Job, over_http
from server.manifest import SHIPPED
from server.tokens import PAD
from training.data.batches import make_pairs
from training.data.chat_mix import chat_corpus
from training.data.download import public_corpus
from training.export import export
from training.model import Model
from training.plan import STAGES
from training.precision import fast_precision
from training.stages.stage import Clock, Data

Rows = Iterator[tuple[str, str]]

CPU = torch.device("cpu")
MESSAGES = everyday_messages("test")
STAGE_SECONDS = 5


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(*arguments: object) -> float:
    return seconds(partial(subprocess.run, [*map(str, arguments)], check=True, capture_output=True))


def start(_: Path) -> Rows:
    for model in ("daim", "chat-sft", "chat-large"):
        figures = []
        for flags in (["--no-ui"], []):
            began = time.perf_counter()
            with server_process("--model", model, *flags) as (url, pid):
                ready = time.perf_counter() - began
                jobs = [Job("/respond", {"message": m, "seed": 0}) for m in MESSAGES[:9]]
                ms = median(result.ms for result in over_http(url, jobs))
                figures.append(f"{ready:.1f} s, {peak_gigabytes(pid):.2f} GB")
        yield f"Start `{model}`, and peak memory: the API; with the UI", "; ".join(figures)
        yield f"`{model}`'s `/respond` to an everyday message", f"{ms:.0f} ms"


def ui(_: Path) -> Rows:
    from playwright.sync_api import sync_playwright

    with running_server("--model", "daim") as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        box, times = page.locator("#message textarea"), []
        for number, message in enumerate(MESSAGES[:10], start=1):
            box.fill(message)
            page.wait_for_timeout(500)  # for the last turn's plot
            began = time.perf_counter()
            box.press("Enter")
            shown = f"document.querySelectorAll('#chat [data-testid=bot]').length == {number}"
            page.wait_for_function(shown)
            times.append(1000 * (time.perf_counter() - began))
        bare = over_http(url, [Job("/respond", {"message": m}) for m in MESSAGES[:10]])
    figures = f"{median(times):.0f} ms; {median(result.ms for result in bare):.0f} ms"
    yield "A `daim` turn: in a browser on the same cores; as a bare request", figures


def bulk(folder: Path) -> Rows:
    (openings := folder / "openings.txt").write_text("\n".join(MESSAGES * 2))
    arguments = openings, "--model", "daim", "--out", folder / "talks.jsonl"
    took = command(Path(sys.executable).with_name("rejoinder"), "simulate", *arguments)
    yield f"`rejoinder simulate`, {2 * len(MESSAGES)} `daim` dialogues", f"{took:.1f} s"


def data(_: Path) -> Rows:
    figures = f"{seconds(public_corpus):.1f} s; {seconds(chat_corpus):.1f} s"
    yield "Load the cached corpora: for the paper family; for the chat family", figures


def stage_rate(name: str, bundle: str, given: Data) -> str:
    """Target tokens that are scored with gradients."""
    model, counts = Model.from_bundle(SHIPPED / bundle, CPU), []
    stage, score = STAGES[name](model, given, 0), type(model.forward).score

    def counted(*arguments: Any) -> torch.Tensor:
        counts.append(int((arguments[-1] != PAD).sum()) * torch.is_grad_enabled())
        return score(*arguments)

    steps, took = 0, 0.0
    with patch.object(type(model.forward), "score", counted), fast_precision(CPU):
        if not model.backbone:
            stage.step(Clock(0, 0.5))  # shuffles the data
            counts.clear()
        while took < STAGE_SECONDS:
            steps += 1
            took += seconds(partial(stage.step, Clock(steps, 0.5)))
    rate = f", {sum(counts) / took:,.0f} tokens/s" if counts else ""
    return f"{took / steps:.2f} s a step{rate}"


def stages(_: Path) -> Rows:
    paper, chat = (
        Data(make_pairs(corpus.for_training()[0], weighted=True), [])
        for corpus in (public_corpus(), chat_corpus())
    )
    for name in [name for name in STAGES if name != "preference"]:
        start = "rl" if name in ("mi", "rl") else "seq2seq"
        figures = stage_rate(name, start, paper), stage_rate(name, "chat-sft", chat)
        yield f"The {name} stage: from `{start}`; from `chat-sft`", "; ".join(figures)


def exports(folder: Path) -> Rows:
    models = [Model.from_bundle(SHIPPED / name, CPU) for name in ("daim", "chat-sft")]
    times = [seconds(partial(export, model, folder / "bot", folder)) for model in models]
    yield "Export: `daim`; `chat-sft`", "; ".join(f"{took:.1f} s" for took in times)


def evaluation(folder: Path) -> Rows:
    took = command(sys.executable, "-m", "training.evaluate", "--models", "daim", "--out", folder)
    yield "Evaluate `daim` on 300 pairs and 100 openings", f"{took:.0f} s"


PARTS = {"start": start, "ui": ui, "bulk": bulk, "data": data, "stages": stages}
PARTS |= {"export": exports, "evaluation": evaluation}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    rows = []
    for part in parser.parse_args().parts:
        with TemporaryDirectory() as folder:
            rows += [{"Work": work, "Measured": took} for work, took in PARTS[part](Path(folder))]
    print_table(rows)


if __name__ == "__main__":
    main()
