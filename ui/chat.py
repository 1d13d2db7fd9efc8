"""The chat tab: a conversation, and the scored candidates behind its latest reply."""

import gradio as gr

from server.engine import Engine
from server.schemas import MAX_HISTORY
from ui.widgets import (
    SamplingControls,
    Values,
    bubbles,
    errors_as_sentences,
    model_picker,
    transcript,
)


def chat_tab(engine: Engine) -> None:
    turns = gr.State([])  # one per browser tab, and unescaped, unlike the transcript
    with gr.Row():
        with gr.Column(scale=3):
            chat = transcript("chat", "Tell me about your day, or ask about films, music or sport.")
            message = gr.Textbox(
                label="Message",
                show_label=False,
                placeholder="Type a message",
                submit_btn="Send",
                autofocus=True,
                elem_id="message",
            )
            table = gr.Dataframe(
                label="Candidates for the latest reply, best first",
                headers=["Reply", "Score", "Forward", "Backward"],
                datatype=["str", "number", "number", "number"],
                column_widths=["52%", "14%", "17%", "17%"],
                latex_delimiters=[],
                buttons=[],
                wrap=True,
                interactive=False,
                elem_id="candidates",
            )
            note = gr.Markdown(elem_id="note")
        with gr.Column(scale=1, min_width=260):
            controls = SamplingControls(engine, model_picker(engine, "Model"))
            clear = gr.Button("New chat")

    def answer(values: Values) -> tuple[object, ...]:
        with errors_as_sentences():
            history = values[turns][-MAX_HISTORY:]
            response = engine.respond(values[message], history, **controls.fields(values))
        spoken = [*values[turns], values[message], response.reply]
        rows = [
            [c.text, *(round(x, 1) for x in (c.score, c.forward_logprob, c.backward_logprob))]
            for c in response.candidates
        ]
        explanation = (
            f"Seed {response.seed}. Forward is the log-probability of the reply given the chat; "
            "backward is that of your message given the reply."
        )
        return spoken, bubbles(spoken), rows, explanation, ""

    shown = [turns, chat, table, note]
    inputs = controls.inputs | {turns, message}
    message.submit(answer, inputs, [*shown, message], show_progress="hidden")
    gr.on([clear.click, chat.clear], lambda: ([], [], [], ""), None, shown, show_progress="hidden")
