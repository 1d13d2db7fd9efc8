"""The latest reply's candidates, as a list to choose from and as a plot of their two scores."""

import math
from collections.abc import Sequence

import gradio as gr
import pandas as pd

from server.engine import Engine
from server.rerank import reweigh
from server.schemas import Response
from ui.widgets import Values

FORWARD, BACKWARD = "Likely (forward score)", "Specific (backward score)"
COLOURS = {"Chosen": "#e69f00", "Others": "#56b4e9"}
FIXED = {
    "filtered": "This is a fixed reply, not the model's: all of its candidates were offensive.",
    "support": "This is a fixed reply, not the model's: your message spoke of self-harm.",
}


def _limits(scores: Sequence[float]) -> list[float | None]:
    """An axis would otherwise reach to zero, and crowd the points into a corner."""
    return [math.floor(min(scores) - 0.5), math.ceil(max(scores) + 0.5)]


class CandidatePanel:
    def __init__(self, engine: Engine) -> None:
        self._levels = {info.name: info.decoding for info in engine.models().models}
        self.choices = gr.Radio(
            [],
            label="Candidates, best first",
            info="Click one to make it the reply. The number is its score.",
            interactive=True,
            elem_id="candidates",
        )
        self._plot = gr.ScatterPlot(
            x=FORWARD,
            y=BACKWARD,
            color="Candidate",
            color_map=COLOURS,
            tooltip=["Text"],
            show_label=False,
            height=260,
            buttons=[],
            visible=False,
            elem_id="scores",
        )
        self._note = gr.Markdown(elem_id="note")
        self.outputs = [self.choices, self._plot, self._note]

    def show(self, response: Response | None, weight: float | None) -> Values:
        if not response or not response.candidates:
            hidden = gr.update(visible=False)
            return {
                self.choices: gr.update(choices=[], value=None),
                self._plot: hidden,
                self._note: FIXED[response.source] if response else "",
            }
        ranked = reweigh(response.candidates, self._levels[response.model], weight)
        choices = [(f"{c.text} ({c.score:.1f})", c.text) for c in ranked]
        forward = [round(c.forward_logprob + c.critic, 2) for c in ranked]
        points = {
            "Text": [c.text for c in ranked],
            FORWARD: forward,
            BACKWARD: [round(c.backward_logprob, 2) for c in ranked],
            "Candidate": ["Chosen" if c.text == response.reply else "Others" for c in ranked],
        }
        plot = gr.update(
            value=pd.DataFrame(points),
            x_lim=_limits(forward),
            y_lim=_limits([c.backward_logprob for c in ranked]),
            visible=True,
        )
        merit = "likely and sensible" if any(c.critic for c in ranked) else "likely"
        note = (
            f"Seed {response.seed}. The forward score is how {merit} the reply is after the chat. "
            "The backward score is how well your message can be guessed from the reply."
        )
        chosen = gr.update(choices=choices, value=response.reply)
        return {self.choices: chosen, self._plot: plot, self._note: note}
