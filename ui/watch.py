"""The self-play tab: two models talk, turn by turn, beside a plot of their rewards."""

import time
from collections.abc import Iterator, Sequence

import gradio as gr
import pandas as pd

from server.engine import Engine
from server.schemas import Ending, Outcome, SimulateRequest, Turn
from ui.widgets import (
    SamplingControls,
    Values,
    bubbles,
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
    with gr.Row():
        with gr.Column(scale=3):
            opening = gr.Textbox(
                defaults.opening[0], label="Opening", submit_btn="Start", elem_id="opening"
            )
            dialogue = transcript("dialogue", "Press Start. Speaker A answers the opening.")
            status = gr.Markdown(elem_id="status")
            plot = gr.LinePlot(
                x="Turn",
                y="Value",
                color="Reward",
                color_map=COLOURS,
                x_axis_format="d",
                label="Rewards, as speaker A's scorer rates both sides",
                elem_id="rewards",
            )
        with gr.Column(scale=1, min_width=260):
            model = model_picker(engine, "Speaker A")
            partner = model_picker(engine, "Speaker B")
            max_turns = gr.Slider(1, 20, defaults.max_turns, step=1, label="Turns")
            stop_early = gr.Checkbox(defaults.stop_early, label="Stop when dull or repetitive")
            pause = gr.Slider(0, 2, 0.5, step=0.1, label="Seconds between turns")
            with gr.Accordion("Sampling", open=False):
                controls = SamplingControls(engine, model)

    def play(values: Values) -> Iterator[tuple[object, ...]]:
        turns: list[Turn] = []
        lines = [values[opening]]
        names = {"A": values[model], "B": values[partner]}
        with errors_as_sentences():
            for event in engine.simulate_stream(
                values[opening],
                partner=values[partner],
                max_turns=values[max_turns],
                stop_early=values[stop_early],
                **controls.fields(values),
            ):
                if isinstance(event, Outcome):
                    why = f"The dialogue ended because {ENDINGS[event.ended]}. Seed {event.seed}."
                    yield gr.skip(), gr.skip(), why
                    return
                time.sleep(values[pause] if turns else 0)  # turns come faster than people read
                turns.append(event)
                lines.append(f"{event.speaker} ({names[event.speaker]}): {event.text}")
                yield bubbles(lines), reward_table(turns), "Talking…"

    inputs = controls.inputs | {opening, partner, max_turns, stop_early, pause}
    opening.submit(play, inputs, [dialogue, plot, status], show_progress="hidden")
