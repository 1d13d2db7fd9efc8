"""The controls, transcript and error display that both tabs use."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component
from pydantic import ValidationError

from server.engine import Engine
from server.errors import RejoinderError
from server.schemas import Sampling

# An event's inputs, by component.
Values = dict[Component, Any]


def model_picker(engine: Engine, label: str, value: str | None = None) -> gr.Dropdown:
    names = [model.name for model in engine.models().models]
    return gr.Dropdown(names, value=value or engine.default, label=label, filterable=False)


class SamplingControls:
    """A control per request field. The MMI weight follows the chosen model's tuned value."""

    def __init__(self, engine: Engine, model: gr.Dropdown) -> None:
        defaults = Sampling()
        tuned = {info.name: info.decoding.mmi_weight for info in engine.models().models}
        self._controls: dict[str, Component] = {
            "model": model,
            "candidates": gr.Slider(
                1, 32, defaults.candidates, step=1, label="Candidates", info="Replies to draw"
            ),
            "noise_scale": gr.Slider(
                0, 2, defaults.noise_scale, step=0.05, label="Noise", info="More is more varied"
            ),
            "mmi_weight": gr.Slider(
                0,
                1,
                tuned[engine.default],
                step=0.05,
                label="MMI weight",
                info="0 prefers likely replies, 1 specific ones",
            ),
            "avoid_repeats": gr.Checkbox(defaults.avoid_repeats, label="Avoid repeats"),
            # A number box would turn its emptiness into 0, and round long seeds.
            "seed": gr.Textbox(label="Seed", placeholder="Random", max_lines=1),
        }
        self.inputs: set[Block] = set(self._controls.values())
        model.change(lambda name: tuned[name], model, self._controls["mmi_weight"], queue=False)

    def fields(self, values: Values) -> dict[str, Any]:
        fields = {name: values[control] for name, control in self._controls.items()}
        seed = (fields["seed"] or "").strip()
        if seed and not (seed.isdecimal() and len(seed) <= 20):
            raise RejoinderError("The seed should be a whole number of up to 20 digits, or empty.")
        return fields | {"seed": int(seed) if seed else None}


def transcript(elem_id: str, placeholder: str) -> gr.Chatbot:
    return gr.Chatbot(
        elem_id=elem_id,
        placeholder=placeholder,
        show_label=False,
        height=400,
        render_markdown=False,
        latex_delimiters=[],
        buttons=[],
        feedback_options=None,
        group_consecutive_messages=False,
    )


def bubbles(turns: Sequence[str]) -> list[dict[str, str]]:
    """Alternating sides. Gradio reads HTML even with Markdown off, so the text is escaped."""
    return [
        {"role": "assistant" if index % 2 else "user", "content": html.escape(turn)}
        for index, turn in enumerate(turns)
    ]


@contextmanager
def errors_as_sentences() -> Iterator[None]:
    try:
        yield
    except (ValidationError, RejoinderError) as error:
        sentence = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            sentence = f"{str(first['loc'][0]).replace('_', ' ').capitalize()}: {first['msg']}."
        raise gr.Error(html.escape(sentence), print_exception=False) from error
