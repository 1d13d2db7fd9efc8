"""`/v1`, through the real `openai` package."""

import openai
import pytest

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server}/v1", api_key="unused", max_retries=0)


@pytest.fixture
def ask(client):
    def create(messages=HELLO, model="daim", seed=1, **fields):
        return client.chat.completions.create(messages=messages, model=model, seed=seed, **fields)

    return create


def texts(completion):
    return [choice.message.content for choice in completion.choices]


def test_models(client, engine):
    assert [m.id for m in client.models.list()] == [m.name for m in engine.models().models]
    assert client.models.retrieve("rl").id == "rl"


@pytest.mark.parametrize("model", ["daim", "tiny-rl"])
def test_choices_are_the_best_candidates(ask, engine, model):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": "Nice day."},
        {"role": "user", "content": "Is it not?", "name": "me"},
    ]
    completion = ask(messages, model, n=3, temperature=1.5, top_p=0.5, stop=None, tools=[])
    ours = engine.respond(
        "Nice day. Is it not?", ["Hi", "Hello"], model=model, seed=1, noise_scale=1.5
    )
    assert texts(completion) == [candidate.text for candidate in ours.candidates[:3]]
    assert completion.model == model
    openai.types.chat.ChatCompletion.model_validate(completion.to_dict())


def test_there_are_always_n_choices(ask, engine):
    greedy = engine.respond("Hello", model="daim", noise_scale=0).reply
    assert texts(ask(n=3, temperature=0, seed=-1, max_tokens=4096)) == [greedy] * 3


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_a_token_limit_and_usage(ask, field):
    completion = ask(n=2, **{field: 1})
    assert [choice.finish_reason for choice in completion.choices] == ["length"] * 2
    usage, longer = completion.usage, ask([{"role": "user", "content": "Hello " * 9}]).usage
    assert usage.completion_tokens == usage.total_tokens - usage.prompt_tokens == 2
    assert longer.prompt_tokens > usage.prompt_tokens > 0


def test_the_earliest_stop_ends_the_reply(ask):
    (whole,) = texts(ask())
    (choice,) = ask(stop=["never said", whole[-1], whole[1:3], ""]).choices
    assert choice.message.content == whole[: min(whole.index(whole[1:3]), whole.index(whole[-1]))]
    assert choice.finish_reason == "stop"


def test_a_stream_adds_up_to_the_same_completion(ask, client):
    whole = ask(n=2)
    with client.chat.completions.stream(
        messages=HELLO, model="daim", seed=1, n=2, stream_options={"include_usage": True}
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        streamed = stream.current_completion_snapshot
    assert texts(streamed) == texts(whole)
    assert [c.finish_reason for c in streamed.choices] == [c.finish_reason for c in whole.choices]
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    assert all(chunk.choices for chunk in ask(stream=True))


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": []},
        {"messages": [{"role": "system", "content": "Hi"}]},
        {"messages": [*HELLO, {"role": "user", "content": " "}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
        {"messages": [{"role": "user", "content": "x" * 60_000}] * 2},
        {"n": 65},
        {"temperature": 3},
        {"response_format": {"type": "json_object"}},
        {"tool_choice": "required"},
    ],
    ids=range(9),
)
def test_a_bad_request_names_its_field(ask, fields):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(**fields, stream=True)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", *fields)


def test_an_unknown_model_is_not_found(ask, client):
    for call in (lambda: ask(model="gpt"), lambda: client.models.retrieve("gpt")):
        with pytest.raises(openai.NotFoundError, match="Choose from") as caught:
            call()
        assert caught.value.code == "model_not_found"
