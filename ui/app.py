"""Put the tabs together and mount them at `/`."""

from collections.abc import Callable

import gradio as gr
from fastapi import FastAPI
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from server.engine import Engine
from ui.chat import chat_tab
from ui.compare import compare_tab
from ui.watch import self_play_tab

CONCURRENT_EVENTS = 16
QUEUED_EVENTS = 128
GRADIO_API = "/gradio_api/"
PAGE_ROUTES = {"queue", "heartbeat", "cancel", "reset", "info", "app_id"}
# System fonts, because the stock themes fetch theirs from another host.
THEME = gr.themes.Soft(
    font=["ui-sans-serif", "system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
)
STYLE = """
#candidates label { width: 100%; overflow-wrap: anywhere; }
#chat .example { border: 1px solid var(--border-color-primary); }
#scores .mark-symbol path { stroke-width: 5; }
"""


def only_page_routes(app: ASGIApp) -> ASGIApp:
    """Close Gradio's other routes: even in a text-only app they store uploads and relay URLs."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        _, found, rest = scope.get("path", "").partition(GRADIO_API)
        closed = found and rest.split("/")[0] not in PAGE_ROUTES
        await (JSONResponse({"detail": "Not Found"}, 404) if closed else app)(scope, receive, send)

    return guarded


def mount_ui(app: FastAPI, engine: Engine) -> Callable[[], None]:
    """Returns a function that hangs up on open pages, which a shutdown would wait for."""
    with gr.Blocks(title="Rejoinder", analytics_enabled=False) as page:
        gr.Markdown(
            "# Rejoinder\nSmall dialogue models for small talk. They make things up. "
            "[API docs](docs)"
        )
        if engine.notice:
            gr.Textbox(engine.notice, label="Notice", interactive=False, elem_id="notice")
        with gr.Tab("Chat"):
            chat_tab(engine)
        with gr.Tab("Compare"):
            compare_tab(engine)
        with gr.Tab("Self-play"):
            self_play_tab(engine)
    page.queue(max_size=QUEUED_EVENTS, default_concurrency_limit=CONCURRENT_EVENTS)
    gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=THEME,
        css=STYLE,
        footer_links=[],
        run_history=False,
        show_error=False,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
        app_kwargs={"middleware": [Middleware(only_page_routes)]},
    )
    return app.routes[-1].app.stop_event.set  # type: ignore[attr-defined, no-any-return]
