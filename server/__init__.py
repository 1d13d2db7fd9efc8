"""Bundle loading, decoding, reranking, self-play and HTTP. Never imports torch."""

import os

# The libraries read these once, as they start.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from server.engine import Engine

__all__ = ["Engine"]
