"""The self-play tab: two models talk, turn by turn, beside a plot of their rewards."""

import time
from collections.abc import Iterator, Sequence

import gradio as gr
import pandas as pd

from server.engine import Engine, choose_seed
from server.schemas import Ending, Outcome, SimulateRequest, Turn
from server.transcript import transcript_line
from ui.widgets import (
    SamplingControls,
    Values,
    bubbles,
    buttons,
    errors_as_sentences,
    model_picker,
    transcript,
)

ENDINGS: dict[Ending, str] = {
    "dull": "a speaker gave a dull reply",
    "repetition": "a speaker repeated an earlier turn",
    "max_turns": "it reached the turn limit",
}
COLOURS = {"ease": "#009e73", "flow": "#e69f00", "coherence": "#56b4e9", "total": "#cc79a7"}
REWARDS = (
    "**Ease** is high when a turn invites more than a dull answer, **flow** when the speaker says "
    "something new, and **coherence** when it fits what came before."
)
# In the browser, because the server keeps no files and its file routes are closed.
DOWNLOAD = """(line) => {
    if (!line) return;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([line + "\\n"], {type: "application/x-ndjson"}));
    link.download = "dialogue.jsonl";
    link.click();
}"""


def reward_table(turns: Sequence[Turn]) -> pd.DataFrame:
    # A missing flow keeps its row: the plot takes its colours from the first table that it gets.
    rows = [
        (number, name, value if value is None else round(value, 2))
        for number, turn in enumerate(turns, start=1)
        for name, value in turn.rewards
    ]
    return pd.DataFrame(rows, columns=["Turn", "Reward", "Value"])


def self_play_tab(engine: Engine) -> None:
    defaults = SimulateRequest(opening=["Have you seen any good movies lately?"])
    last = gr.State(None)  # the latest request, with its seed
    saved = gr.Textbox(visible="hidden")
    with gr.Row():
        with gr.Column(scale=3):
            opening = gr.Textbox(
                defaults.opening[0], label="Opening", submit_btn="Start", elem_id="opening"
            )
            dialogue = transcript("dialogue", "Press Start. Speaker A answers the opening.")
            with gr.Row():
                stop, replay, download = buttons("Stop", "Replay", "Download")
            status = gr.Markdown(elem_id="status")
            plot = gr.LinePlot(
                x="Turn",
                y="Value",
                color="Reward",
                color_map=COLOURS,
                x_axis_format="d",
                label="Rewards, as speaker A rates both sides",
                buttons=[],
                elem_id="rewards",
            )
            gr.Markdown(REWARDS)
        with gr.Column(scale=1, min_width=260):
            model = model_picker(engine, "Speaker A")
            partner = model_picker(engine, "Speaker B")
            max_turns = gr.Slider(1, 20, defaults.max_turns, step=1, label="Turns")
            stop_early = gr.Checkbox(defaults.stop_early, label="Stop when dull or repetitive")
            pause = gr.Slider(0, 2, 0.5, step=0.1, label="Seconds between turns")
            controls = SamplingControls(engine, model)
            controls.render("seed")
            with gr.Accordion("More settings", open=False):
                controls.render("candidates", "noise_scale", "mmi_weight", "avoid_repeats")

    def play(request: SimulateRequest, seconds: float) -> Iterator[Values]:
        turns: list[Turn] = []
        lines, names = [*request.opening], {"A": request.model, "B": request.partner}
        yield {last: request, dialogue: bubbles(lines), status: "Talking…", saved: ""}
        with errors_as_sentences():
            for event in engine.simulate_stream(**dict(request)):
                if isinstance(event, Outcome):
                    why = f"The dialogue ended because {ENDINGS[event.ended]}. Seed {event.seed}."
                    yield {status: why, saved: transcript_line(request, turns, event.ended)}
                    return
                time.sleep(seconds if turns else 0)  # turns come faster than people read
                turns.append(event)
                author = names[event.speaker] if event.source == "model" else "a fixed reply"
                lines.append(f"{event.speaker} ({author}): {event.text}")
                yield {
                    dialogue: bubbles(lines),
                    plot: reward_table(turns),
                    saved: transcript_line(request, turns, None),
                }

    def start(values: Values) -> Iterator[Values]:
        with errors_as_sentences():
            request = SimulateRequest(
                opening=[values[opening]],
                partner=values[partner],
                max_turns=values[max_turns],
                stop_early=values[stop_early],
                **controls.fields(values),
            )
        request.seed = choose_seed(request)
        yield from play(request, values[pause])

    def again(values: Values) -> Iterator[Values]:
        if not values[last]:
            raise gr.Error("There is nothing to replay yet. Press Start.", print_exception=False)
        yield from play(values[last], values[pause])

    def stopped(request: SimulateRequest | None) -> str:
        return f"Stopped. Seed {request.seed}." if request else ""

    inputs = controls.inputs | {opening, partner, max_turns, stop_early, pause}
    outputs = [last, dialogue, plot, status, saved]
    started = opening.submit(start, inputs, outputs, show_progress="hidden")
    replayed = replay.click(again, {last, pause}, outputs, show_progress="hidden")
    stop.click(stopped, last, status, cancels=[started, replayed], show_progress="hidden")
    # Two dialogues at once would take turns at the same transcript.
    replay.click(None, cancels=[started])
    opening.submit(None, cancels=[replayed])
    download.click(None, saved, js=DOWNLOAD)
