"""Limits, keys and other websites, against real servers."""

import json

import httpx
import openai
import pytest

from benchmarks.serving import running_server
from server.guard import MAX_BODY_BYTES

HELLO, JSON, KEY = {"message": "Hi"}, {"content-type": "application/json"}, "open sesame"


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_gets_413(server, chunked):
    def status(size):
        body = json.dumps(HELLO).ljust(size).encode()
        content = iter([body[:1000], body[1000:]]) if chunked else body
        return httpx.post(f"{server}/respond", content=content, headers=JSON).status_code

    assert [status(MAX_BODY_BYTES + 1), status(MAX_BODY_BYTES)] == [413, 200]


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("respond", HELLO | {"history": ["a"] * 1001}, "at most 1000"),
        ("respond", HELLO | {"candidates": 64, "max_tokens": 65}, "is 4,160"),
        ("simulate", {"opening": "Hi", "candidates": 64, "max_turns": 33}, "x max_turns is 67,584"),
    ],
)
def test_too_much_work_gets_422(server, route, body, cause):
    response = httpx.post(f"{server}/{route}", json=body)
    assert response.status_code == 422
    assert cause in response.json()["detail"][0]["msg"]


@pytest.mark.parametrize("route", ["respond", "simulate", "rerank", "v1/chat/completions"])
@pytest.mark.parametrize(
    "raw",
    [b"[" * 100_000, b'{"message": "\xff"}', b'{"seed": NaN}', b'{"seed": ' + b"9" * 5000 + b"}"],
    ids=["deep", "not UTF-8", "NaN", "long number"],
)
def test_hostile_json_is_the_clients_fault(server, route, raw):
    response = httpx.post(f"{server}/{route}", content=raw, headers=JSON)
    assert response.status_code == (400 if route.startswith("v1") else 422)


def test_generated_requests_never_give_a_500_or_an_undocumented_body(
    server, python, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = python(
        "-c",
        "from schemathesis.cli import schemathesis; schemathesis()",
        *f"run {server}/openapi.json --seed 0 --max-examples 25 --phases coverage,fuzzing".split(),
        "--checks=not_a_server_error,response_schema_conformance",
        "--suppress-health-check=all",
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
        ({"host": "other.example:8000", "origin": "http://other.example:8000"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
    ],
)
def test_another_website_cannot_call_the_api_or_the_ui(server, headers, status):
    assert httpx.post(f"{server}/respond", json=HELLO, headers=headers).status_code == status
    assert httpx.get(f"{server}/config", headers=headers).status_code == status


def test_a_name_can_be_allowed(models):
    with running_server("--models", str(models), "--no-ui", "--allow-host", "Bot.example") as url:
        for headers in ({"host": "bot.example"}, {"origin": "https://bot.example"}):
            assert httpx.get(f"{url}/models", headers=headers).status_code == 200


def test_a_key_guards_everything_but_health_and_nothing_is_logged(models, monkeypatch, capfd):
    monkeypatch.setenv("REJOINDER_API_KEY", KEY)
    with running_server("--models", str(models)) as url:
        assert httpx.get(f"{url}/health").status_code == 200
        for path in ("/", "/config", "/gradio_api/info", "/docs", "/models", "/metrics"):
            wrong = [None, ("", "guess"), (KEY, "")]
            assert {httpx.get(url + path, auth=auth).status_code for auth in wrong} == {401}
            assert httpx.get(url + path, auth=("anyone", KEY)).status_code == 200
        for garbled in (b"Basic !", b"Basic a", b"Bearer \xff", b"Bearer"):
            assert httpx.get(url, headers={"authorization": garbled}).status_code == 401

        def ask(key):
            client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
            return client.chat.completions.create(
                model="rl", messages=[{"role": "user", "content": "my secret plan"}]
            )

        assert ask(KEY).choices
        with pytest.raises(openai.AuthenticationError, match="Send the API key"):
            ask("guess")
        httpx.post(f"{url}/respond?my-secret", json={"message": ["secret"]}, auth=("", KEY))
    output = "".join(capfd.readouterr())
    assert "Uvicorn running" in output
    assert "secret" not in output
    assert KEY not in output


def test_an_empty_key_is_refused(models, monkeypatch, python):
    monkeypatch.setenv("REJOINDER_API_KEY", "")
    assert "REJOINDER_API_KEY is empty" in python("-m", "server", "--models", models).stderr
