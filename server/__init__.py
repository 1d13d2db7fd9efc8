"""Bundle loading, decoding, reranking, self-play and HTTP. Never imports torch."""

import os

# ONNX Runtime reads this once, as it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from server.engine import Engine

__all__ = ["Engine"]
