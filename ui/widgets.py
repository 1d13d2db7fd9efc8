"""The controls, transcript and error display that the tabs share."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component
from pydantic import ValidationError

from server.engine import Engine
from server.errors import RejoinderError, sentence
from server.schemas import Sampling

# An event's inputs, by component.
Values = dict[Component, Any]

OPENERS = (
    "I finally got the job!",
    "Have you seen any good movies lately?",
    "My landlord just raised the rent again.",
    "I adopted a puppy last weekend.",
)


def model_picker(engine: Engine, label: str, *, render: bool = True) -> gr.Dropdown:
    names = [model.name for model in engine.models().models]
    return gr.Dropdown(names, value=engine.default, label=label, filterable=False, render=render)


def seed_box(*, render: bool = True) -> gr.Textbox:
    # A number box would turn its emptiness into 0, and round long seeds.
    info = "The same seed gives the same replies"
    return gr.Textbox(label="Seed", info=info, placeholder="Random", max_lines=1, render=render)


def parse_seed(typed: str | None) -> int | None:
    seed = (typed or "").strip()
    if seed and not (seed.isdecimal() and len(seed) <= 20):
        raise RejoinderError("The seed should be a whole number of up to 20 digits, or empty.")
    return int(seed) if seed else None


class SamplingControls:
    """A control per request field. The MMI weight follows the chosen model's tuned value."""

    def __init__(self, engine: Engine, model: gr.Dropdown) -> None:
        defaults, slider = Sampling(), partial(gr.Slider, render=False)
        tuned = {info.name: info.decoding.mmi_weight for info in engine.models().models}
        self.weight = slider(
            0,
            1,
            tuned[engine.default],
            step=0.05,
            label="Likely or specific",
            info="The MMI weight: 0 prefers likely replies, 1 specific ones",
        )
        self._controls: dict[str, Component] = {
            "model": model,
            "candidates": slider(1, 32, defaults.candidates, step=1, label="Replies to draw"),
            "noise_scale": slider(0, 2, defaults.noise_scale, step=0.05, label="Variety (noise)"),
            "mmi_weight": self.weight,
            "avoid_repeats": gr.Checkbox(
                defaults.avoid_repeats, label="Avoid repeats", render=False
            ),
            "seed": seed_box(render=False),
        }
        self.inputs: set[Block] = set(self._controls.values())
        model.change(lambda name: tuned[name], model, self.weight, show_progress="hidden")

    def render(self, *names: str) -> None:
        for name in names:
            self._controls[name].render()  # type: ignore[no-untyped-call]

    def fields(self, values: Values) -> dict[str, Any]:
        fields = {name: values[control] for name, control in self._controls.items()}
        return fields | {"seed": parse_seed(fields["seed"])}


def buttons(*labels: str) -> list[gr.Button]:
    return [gr.Button(label, size="md", min_width=80) for label in labels]


def transcript(elem_id: str, placeholder: str, openers: Sequence[str] = ()) -> gr.Chatbot:
    return gr.Chatbot(
        elem_id=elem_id,
        placeholder=placeholder,
        examples=[{"text": opener} for opener in openers],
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
        raise gr.Error(html.escape(sentence(error)), print_exception=False) from error
