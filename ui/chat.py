"""The chat tab: a conversation, and the scored candidates behind its latest reply."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import gradio as gr

from server.engine import Engine
from server.schemas import MAX_HISTORY, RespondRequest, Response
from ui.candidates import CandidatePanel
from ui.widgets import (
    OPENERS,
    SamplingControls,
    Values,
    bubbles,
    buttons,
    errors_as_sentences,
    model_picker,
    transcript,
)


@dataclass
class Exchange:
    message: str
    response: Response  # its `reply` is the candidate that the user chose
    retries: int


@dataclass
class Talk:
    """One per browser tab. Undo and clear replace the list, which strands a reply on its way."""

    exchanges: list[Exchange] = field(default_factory=list)

    @property
    def latest(self) -> Response | None:
        return self.exchanges[-1].response if self.exchanges else None


def turns_of(exchanges: list[Exchange]) -> list[str]:
    return [turn for exchange in exchanges for turn in (exchange.message, exchange.response.reply)]


def chat_tab(engine: Engine) -> None:
    talk = gr.State(Talk())
    model = model_picker(engine, "Model", render=False)
    controls = SamplingControls(engine, model)
    with gr.Row():
        with gr.Column(scale=3):
            chat = transcript("chat", "Tell me about your day, or pick an opener.", OPENERS)
            message = gr.Textbox(
                label="Message",
                show_label=False,
                placeholder="Type a message",
                submit_btn="Send",
                autofocus=True,
                elem_id="message",
            )
            with gr.Row():
                retry, undo, clear = buttons("Retry", "Undo", "Clear")
        with gr.Column(scale=2):
            controls.render("mmi_weight")
            panel = CandidatePanel(engine)
    with gr.Row():
        controls.render("model", "candidates", "noise_scale", "avoid_repeats", "seed")
    weight = controls.weight

    def show(values: Values) -> Values:
        spoken = bubbles(turns_of(values[talk].exchanges))
        return {chat: spoken} | panel.show(values[talk].latest, values[weight])

    def answer(values: Values, text: str, retries: int = 0) -> Iterator[Values]:
        exchanges = values[talk].exchanges
        kept = len(exchanges) - bool(retries)
        history = turns_of(exchanges[:kept])
        with errors_as_sentences():
            request = RespondRequest(
                message=text, history=history[-MAX_HISTORY:], **controls.fields(values)
            )
            yield {chat: bubbles([*history, text])} | ({} if retries else {message: ""})
            try:
                response, _ = engine.answer(request.retried(retries))
            except Exception:
                yield show(values) | {message: values[message]}
                raise
        exchanges[kept:] = [Exchange(text, response, retries)]
        yield show(values)

    def send(values: Values) -> Iterator[Values]:
        yield from answer(values, values[message])

    def open_with(values: Values, event: gr.SelectData) -> Iterator[Values]:
        yield from answer(values, event.value["text"])

    def again(values: Values) -> Iterator[Values]:
        if not values[talk].exchanges:
            raise gr.Error("There is no reply to retry yet.", print_exception=False)
        last = values[talk].exchanges[-1]
        yield from answer(values, last.message, last.retries + 1)

    def take_back(values: Values) -> Values:
        exchanges = values[talk].exchanges
        values[talk].exchanges = exchanges[:-1]
        return show(values) | {
            message: values[message] or "".join(e.message for e in exchanges[-1:])
        }

    def start_again(values: Values) -> Values:
        values[talk].exchanges = []
        return show(values)

    def choose(values: Values) -> Values:
        latest, text = values[talk].latest, values[panel.choices]
        if latest and text in [candidate.text for candidate in latest.candidates]:
            latest.reply = text
        return show(values)

    def reorder(values: Values) -> Values:
        return panel.show(values[talk].latest, values[weight])

    inputs, outputs = controls.inputs | {talk, message}, [chat, message, *panel.outputs]
    message.submit(send, inputs, outputs, show_progress="hidden")
    chat.example_select(open_with, inputs, outputs, show_progress="hidden")
    retry.click(again, inputs, outputs, show_progress="hidden")
    undo.click(take_back, {talk, weight, message}, outputs, show_progress="hidden")
    gr.on([clear.click, chat.clear], start_again, {talk, weight}, outputs, show_progress="hidden")
    panel.choices.input(choose, {talk, weight, panel.choices}, outputs, show_progress="hidden")
    weight.change(
        reorder, {talk, weight}, panel.outputs, show_progress="hidden", trigger_mode="always_last"
    )
