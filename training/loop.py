"""The one training loop: budget, progress bar, log, validation, checkpoints and Ctrl-C."""

import json
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from tqdm import tqdm

from server.manifest import StageRecord
from training import checkpoint, ranks
from training.checkpoint import Progress, Run
from training.plan import STAGES
from training.precision import fast_precision
from training.stages.stage import Clock, Data, DivergedError, Metrics, Stage
from training.validation import validate

LOG_FILE = "metrics.jsonl"
LOG_STEPS = 100
CHECKPOINT_SECONDS = 30
SAMPLES_SHOWN = 4


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that a step is never left half applied."""
    asked = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = [signal.signal(number, lambda *_: asked.set()) for number in numbers]
    try:
        yield asked
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)


def stage_progress(progress: Progress, stage: Stage) -> float:
    return max(_budget_used(progress), progress.step / stage.step_limit)


def _budget_used(progress: Progress) -> float:
    """How much of its share of the budget the current stage has used. Each gets a step."""
    stages = [STAGES[name] for name in progress.stages]
    if progress.steps_left is not None:
        share = stages[0].step_share / sum(stage.step_share for stage in stages)
        steps = min(round(progress.steps_left * share), progress.steps_left - len(stages) + 1)
        return progress.step / max(1, steps)
    assert progress.seconds_left is not None
    share = stages[0].time_share / sum(stage.time_share for stage in stages)
    return progress.seconds / max(progress.seconds_left * share, 1e-9) if progress.step else 0.0


def _seed(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


class Loop:
    def __init__(self, run: Run, data: Data, checkpoint_path: Path) -> None:
        self._run, self._data, self._path = run, data, checkpoint_path
        self._log_path = checkpoint_path.with_name(LOG_FILE)

    def train(self) -> None:
        """Run the remaining stages. Raises KeyboardInterrupt once an interrupted run is saved."""
        torch.backends.cuda.matmul.allow_tf32 = True
        with deferred_interrupts() as interrupted:
            self._save()
            if ranks.leads():
                with self._log_path.open("ab") as log:
                    log.truncate(self._run.progress.log_bytes)  # steps about to be repeated
            while self._run.progress.stages:
                self._train_stage(interrupted)
                self._finish_stage()

    def _train_stage(self, interrupted: threading.Event) -> None:
        run, progress = self._run, self._run.progress
        # Counting earlier stages gives a continued model new batches.
        seed = _seed(progress.settings.seed, len(run.model.manifest.training))
        torch.manual_seed(seed)
        stage = STAGES[progress.stages[0]](run.model, self._data, seed)
        for name, state in run.optimizers.items():
            stage.learners[name].optimizer.load_state_dict(state)

        recent: list[Metrics] = []
        saved, validated = progress.seconds, time.monotonic()
        began = validated - progress.seconds
        with tqdm(
            desc=progress.stages[0],
            total=1.0,
            initial=min(stage_progress(progress, stage), 1.0),
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            disable=not ranks.leads(),
        ) as bar:
            while stage_progress(progress, stage) < 1:
                recent.append(self._step(stage))
                progress.step += 1
                now = time.monotonic()
                # All ranks must go by one clock, and stop at one step.
                times, stops = zip(
                    *ranks.from_each((now - began, interrupted.is_set())), strict=True
                )
                progress.seconds, stopping = times[0], any(stops)
                done = min(stage_progress(progress, stage), 1.0)
                bar.set_postfix({"step": str(progress.step), **recent[-1]}, refresh=False)
                bar.update(done - bar.n)
                if progress.step % LOG_STEPS == 0 or done == 1:
                    self._log("train", {key: fmean(m[key] for m in recent) for key in recent[0]})
                    recent.clear()
                if now - validated > run.model.sizes.validation_seconds:
                    self._validate()
                    validated = now
                if stopping or progress.seconds - saved > CHECKPOINT_SECONDS:
                    run.optimizers = {
                        name: learner.optimizer.state_dict()
                        for name, learner in stage.learners.items()
                    }
                    self._save()
                    saved = progress.seconds
                if stopping:
                    raise KeyboardInterrupt

    def _step(self, stage: Stage) -> Metrics:
        progress = self._run.progress
        clock = Clock(progress.step, stage_progress(progress, stage))
        torch.manual_seed(_seed(stage.seed, clock.batch))
        try:
            with fast_precision(stage.model.device):
                return stage.step(clock)
        except DivergedError as error:
            raise DivergedError(
                f"Training stopped at step {progress.step + 1} of {progress.stages[0]}: {error}. "
                f"The last good checkpoint is {self._path}."
            ) from error

    def _finish_stage(self) -> None:
        run, progress = self._run, self._run.progress
        began = time.monotonic()
        record = StageRecord(
            stage=progress.stages[0],
            steps=progress.step,
            minutes=round(progress.seconds / 60, 2),
            seed=progress.settings.seed,
            command=progress.command,
            data=progress.data,
            validation=self._validate(),
        )
        manifest = run.model.manifest
        run.model.manifest = manifest.model_copy(update={"training": [*manifest.training, record]})
        if progress.steps_left is not None:
            progress.steps_left -= progress.step
        if progress.seconds_left is not None:
            progress.seconds_left -= progress.seconds + ranks.from_each(time.monotonic() - began)[0]
        progress.stages, progress.step, progress.seconds = progress.stages[1:], 0, 0.0
        run.optimizers = {}
        self._save()

    def _validate(self) -> Metrics:
        if not ranks.leads():
            return {}
        model, pairs = self._run.model, self._data.validation
        metrics, replies = validate(model.speaker(), pairs, model.sizes.validation_replies)
        self._log("validation", metrics)
        lines = ["Validation: " + ", ".join(f"{k} {v:.3g}" for k, v in metrics.items())]
        for pair, reply in zip(pairs, replies[:SAMPLES_SHOWN], strict=False):
            lines.append(f"  {pair.message[-200:]!r}\n    -> {reply!r}")
        tqdm.write("\n".join(lines), file=sys.stderr)
        return {key: round(value, 4) for key, value in metrics.items()}

    def _log(self, split: str, metrics: Metrics) -> None:
        if not ranks.leads():
            return
        progress = self._run.progress
        line = {"stage": progress.stages[0], "step": progress.step, "split": split}
        with self._log_path.open("ab") as log:
            log.write(json.dumps(line | {k: round(v, 4) for k, v in metrics.items()}).encode())
            log.write(b"\n")
            progress.log_bytes = log.tell()

    def _save(self) -> None:
        if ranks.leads():
            checkpoint.save(self._run, self._path)
        ranks.from_each(None)  # torchrun kills the leader if another rank exits first
