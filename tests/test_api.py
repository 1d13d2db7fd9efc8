"""A real server process, over HTTP."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library

import httpx
import pytest

from server.device import CPU, choose_runtime


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server, timeout=60) as client:
        yield client


def test_health_and_models(client):
    assert client.get("/health").json() == {
        "status": "ok",
        "provider": choose_runtime("auto").provider,
    }
    listing = client.get("/models").json()
    assert listing["default"] == "daim"
    assert [(m["name"], m["family"], m["method"]) for m in listing["models"]] == [
        ("daim", "paper", "daim"),
        ("rl", "paper", "rl"),
        ("tiny-daim", "chat", "daim"),
        ("tiny-rl", "chat", "rl"),
    ]


def test_a_seed_gives_one_answer_under_load_and_in_another_process(client, engine):
    def ask(seed):
        return client.post("/respond", json={"message": "How are you?", "seed": seed}).json()

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(ask, [*range(16), 0]))
    assert answers[0] == answers[-1] == ask(0) != answers[1]
    local = engine.respond("How are you?", seed=0)
    assert [c["text"] for c in answers[0]["candidates"]] == [c.text for c in local.candidates]


@pytest.mark.parametrize(
    "body", [{"message": "walk " * 5000}, {"message": "Hi", "history": ["Hello"] * 200}]
)
def test_long_input_is_answered_and_marked(client, body):
    assert client.post("/respond", json=body).json()["truncated"] is True


def test_a_stream_carries_the_same_dialogue(client):
    body = {"opening": "Hi", "partner": "rl", "seed": 3}
    whole = client.post("/simulate", json=body).json()
    stream = client.post("/simulate", json=body | {"stream": True})
    *turns, last = map(json.loads, stream.text.splitlines())
    assert stream.headers["content-type"] == "application/x-ndjson"
    assert {"turns": turns, **last} == whole
    assert set(turns[0]["rewards"]) == {"ease", "flow", "coherence", "total"}


@pytest.mark.parametrize(
    ("route", "body", "field", "cause"),
    [
        ("respond", {}, "message", "required"),
        ("respond", {"message": ""}, "message", "blank"),
        ("respond", {"message": " \u200b\n"}, "message", "blank"),
        ("respond", {"message": "a\ud800"}, "message", "unicode"),
        ("respond", {"message": "a" * 100_001}, "message", "at most 100000"),
        ("respond", {"message": 5}, "message", "string"),
        ("respond", {"message": "a", "history": "b"}, "history", "list"),
        ("respond", {"message": "a", "history": ["b", ""]}, "history", "blank"),
        ("respond", {"message": "a", "candidates": 0}, "candidates", "greater"),
        ("respond", {"message": "a", "candidates": True}, "candidates", "integer"),
        ("respond", {"message": "a", "noise_scale": float("nan")}, "noise_scale", "finite"),
        ("respond", {"message": "a", "mmi_weight": 1.5}, "mmi_weight", "less"),
        ("respond", {"message": "a", "seed": -1}, "seed", "greater"),
        ("respond", {"message": "a", "temperature": 1}, "temperature", "not permitted"),
        ("respond", {"message": "a", "model": "../daim"}, "model", "Choose from: daim, rl"),
        ("simulate", {"opening": []}, "opening", "at least 1"),
        ("simulate", {"opening": " "}, "opening", "blank"),
        ("simulate", {"opening": "a", "max_turns": 51}, "max_turns", "less"),
        ("simulate", {"opening": "a", "partner": "", "stream": True}, "partner", "no model"),
    ],
)
def test_bad_input_names_the_field_and_the_cause(client, route, body, field, cause):
    response = client.post(
        f"/{route}", content=json.dumps(body), headers={"content-type": "application/json"}
    )
    assert response.status_code == 422
    (problem,) = response.json()["detail"]
    assert problem["loc"][1] == field
    assert cause in problem["msg"]


@pytest.mark.parametrize("raw", [b"{", b"\xff\xfe\xfd", b"[]", b'{"message": "a", "\\ud800": 1}'])
def test_broken_bodies_are_the_clients_fault(client, raw):
    response = client.post("/respond", content=raw, headers={"content-type": "application/json"})
    assert response.status_code == 422


def test_the_documented_examples_work(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    for route, name in [("/respond", "RespondRequest"), ("/simulate", "SimulateBody")]:
        statuses = {client.post(route, json=e).status_code for e in schemas[name]["examples"]}
        assert statuses == {200}


@pytest.mark.parametrize("route", ["upload", "file=README.md", "deep_link"])
def test_gradios_file_routes_are_closed(client, route):
    for method in ("GET", "POST"):
        assert client.request(method, f"/gradio_api/{route}").status_code == 404


def test_serving_is_quiet_and_needs_neither_torch_nor_gradio(python, models):
    result = python(
        "-c",
        "import os, sys, server.__main__\n"
        f"server.Engine({str(models)!r}).simulate('Hi', partner='tiny-rl')\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'\n"
        "assert not {'torch', 'transformers', 'training', 'gradio'} & set(sys.modules)",
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.skipif(choose_runtime("auto").provider != CPU, reason="needs a machine without a GPU")
def test_cuda_fails_clearly_without_a_gpu(python, models):
    result = python("-m", "server", "--models", str(models), "--device", "cuda")
    assert result.returncode == 1
    assert result.stderr.startswith("error: CUDA could not be loaded")


@pytest.mark.skipif(
    sys.platform != "linux" or bool(find_library("cuda")), reason="needs no GPU driver"
)
def test_without_a_driver_no_cuda_library_is_loaded(python):
    code = "import server; server.Engine(model='daim'); print(open('/proc/self/maps').read())"
    loaded = python("-c", code).stdout
    assert "onnxruntime" in loaded
    assert "libcublas" not in loaded
