"""The compare tab: one message, and several models' replies side by side."""

import html
from collections.abc import Iterator

import gradio as gr

from server.engine import Engine, choose_seed
from server.errors import RejoinderError
from server.manifest import Method
from server.schemas import ModelInfo, RespondRequest
from ui.candidates import FIXED
from ui.widgets import OPENERS, Values, errors_as_sentences, parse_seed, seed_box

TRAINED_TO: dict[Method, str] = {
    "seq2seq": "Trained only to imitate people",
    "cgan": "Also trained to pass for a person",
    "aim": "AIM: also trained to be informative",
    "daim": "DAIM: AIM in both directions",
    "mi": "Also rewarded for fitting the message",
    "rl": "Also rewarded for keeping a chat going",
}
BEST = "Its best, with noise and reranking"
SHOWN = 3  # candidates
STYLE = """
.cards { display: grid; grid-template-columns: repeat(auto-fit, minmax(200px, 1fr)); gap: 12px; }
.cards section { border: 1px solid var(--border-color-primary); border-radius: 8px; padding: 12px;
  background: var(--block-background-fill); overflow-wrap: anywhere; }
.cards h3 { margin: 0 !important; }
.cards small { display: block; margin-bottom: 4px; opacity: 0.7; }
.cards p + small, .cards small + small { margin-top: 12px; }
"""


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def card(engine: Engine, model: ModelInfo, message: str, seed: int) -> str:
    parts = [_tag("h3", model.name), _tag("small", TRAINED_TO[model.method])]
    try:
        # Noise and reranking would hide what training changed.
        own = engine.respond(message, model=model.name, noise_scale=0, avoid_repeats=False)
        served = engine.respond(message, model=model.name, seed=seed)
    except RejoinderError as error:
        parts.append(_tag("p", str(error)))
    else:
        for title, response in (("Its first thought", own), (BEST, served)):
            texts = [candidate.text for candidate in response.candidates[:SHOWN]]
            parts.append(_tag("small", title if texts else FIXED[response.source]))
            parts += [_tag("p", text) for text in texts or [response.reply]]
    return f"<section>{''.join(parts)}</section>"


def compare_tab(engine: Engine) -> None:
    methods = list(TRAINED_TO)
    ordered = sorted(
        engine.models().models, key=lambda m: (m.family == "chat", methods.index(m.method))
    )
    models = {model.name: model for model in ordered}
    # Other chat models would each take seconds to load.
    ready = [m.name for m in ordered if m.family == "paper" or m.name == engine.default]
    message = gr.Textbox(OPENERS[0], label="Message for all", submit_btn="Ask all", elem_id="asked")
    cards = gr.HTML(css_template=STYLE, padding=False, elem_id="cards")
    note = gr.Markdown(elem_id="compared")
    with gr.Row():
        chosen = gr.CheckboxGroup(
            list(models), value=ready[-6:], label="Models to compare", scale=4
        )
        seed = seed_box()

    def compare(values: Values) -> Iterator[tuple[str, str]]:
        with errors_as_sentences():
            request = RespondRequest(message=values[message], seed=parse_seed(values[seed]))
            if not (names := [name for name in models if name in values[chosen]]):
                raise RejoinderError("Choose at least one model to compare.")
        number, done = choose_seed(request), ""
        for name in names:
            done += card(engine, models[name], request.message, number)
            status = f"Seed {number}." if name == names[-1] else "Asking…"
            yield f'<div class="cards">{done}</div>', status

    message.submit(compare, {message, chosen, seed}, [cards, note], show_progress="hidden")
