"""How long `/respond` would take if it were nothing but matrix products at their best rate."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from server import Engine
from server.bundle import load_speaker
from server.device import CPU, usable_cpus
from server.graph import Nodes, as_model, read_graph
from server.int8 import sums_overflow
from server.manifest import Adapter, read_manifest
from server.schemas import RespondRequest
from server.token_tree import TokenTree
from server.tokens import Ids

SIDE, TRIES = 1024, 50


def product_rate(kind: str) -> float:
    """Operations a second in ONNX Runtime, on square matrices that stay in the cache."""
    exact = "u1" if sums_overflow() else "i1"
    operator, left, right = (
        ("MatMul", "f4", "f4") if kind == "float" else ("MatMulInteger", "u1", exact)
    )
    x, n = np.ones((SIDE, SIDE), left), Nodes(helper.make_graph([], "rate", [], []))
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    n.graph.input.append(helper.make_tensor_value_info("x", element, x.shape))
    y = n.op(operator, "x", n.constant(x.astype(right)))
    result = TensorProto.FLOAT if kind == "float" else TensorProto.INT32
    n.graph.output.append(helper.make_tensor_value_info(y, result, None))
    options = ort.SessionOptions()
    options.intra_op_num_threads = usable_cpus()
    session = ort.InferenceSession(as_model(n.graph).SerializeToString(), options, [CPU])
    times = []
    for _ in range(TRIES):
        began = time.perf_counter()
        session.run(None, {"x": x})
        times.append(time.perf_counter() - began)
    return 2 * SIDE**3 / median(times)


def weights_per_token(bundle: Path) -> tuple[int, int]:
    """Those that multiply each token that is read, and those for each that is predicted."""
    shape = read_manifest(bundle).architecture
    if not isinstance(shape, Adapter):
        hidden, width = shape.hidden, shape.embedding
        return 4 * hidden * hidden + (hidden + width) * width, width * shape.vocabulary
    matrices = [w.dims for w in read_graph(bundle / "llama.onnx").graph.initializer if w.dims[1:]]
    *body, head = (rows * columns for rows, columns in matrices)
    return sum(body), head


def nodes(sequences: Sequence[Ids]) -> int:
    tree = TokenTree()
    for row, sequence in enumerate(sequences):
        tree.add(row, sequence)
    return len(tree.tokens)


def floor(bundle: Path, contexts: Sequence[Sequence[str]], candidates: int) -> dict[str, str]:
    """Attention, the paper family's encoders and all other work count as free."""
    speaker, engine = load_speaker(bundle), Engine(bundle.parent, bundle.name, "cpu")
    tokenizer, chat = speaker.tokenizer, read_manifest(bundle).family == "chat"
    body, head = weights_per_token(bundle)
    read = predicted = 0
    seconds = 0.0
    for seed, (*history, message) in enumerate(contexts):
        request = RespondRequest(message=message, history=history, seed=seed, candidates=candidates)
        began = time.perf_counter()
        response, replies = engine.answer(request)
        seconds += time.perf_counter() - began
        drafts = [(0, *draft.ids[:-1]) for draft in replies.drafts.values()]
        # With Z, the paper family's rows share nothing, and each has a twin for its score.
        steps = nodes(drafts) + (sum(map(len, drafts)) if speaker.forward.latent_size else 0)
        target = tokenizer.backward_target(tokenizer.fit([message])[0][-1])
        prompts = [tokenizer.backward_prompt(c.text) for c in response.candidates]
        outputs = steps + len(prompts) * len(target)
        predicted += outputs
        read += outputs + chat * (len(replies.prompt) - 1 + nodes(prompts) - len(prompts))
    rates = {kind: product_rate(kind) for kind in ("int8", "float")}
    least = 2 * (
        read * body / rates["int8" if chat else "float"] + predicted * head / rates["int8"]
    )
    return {
        "Model": f"`{bundle.name}`",
        "Candidates": str(candidates),
        "Operations": f"{2 * (read * body + predicted * head) / len(contexts) / 1e9:.3g} G",
        "Rate, int8 / float": " / ".join(f"{rate / 1e9:.0f}" for rate in rates.values()) + " G/s",
        "Floor ms": f"{1000 * least / len(contexts):,.1f}",
        "Ours ms, in Python": f"{1000 * seconds / len(contexts):,.1f}",
        "Distance": f"{seconds / least:.1f}x",
    }
