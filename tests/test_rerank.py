import httpx
import pytest


@pytest.mark.parametrize("model", ["daim", "rl", "tiny-daim"])
def test_rerank_scores_as_respond_does(server, engine, model):
    fields = {"message": "How are you?", "history": ["Hi"], "model": model, "mmi_weight": 0.7}
    drawn = engine.respond(**fields, seed=2).candidates
    replies = [candidate.text for candidate in drawn[::-1]] * 2
    body = httpx.post(f"{server}/rerank", json=fields | {"replies": replies}).json()
    assert body["candidates"] == [pytest.approx(c.model_dump(), abs=2e-3) for c in drawn]
    assert body == engine.rerank(**fields, replies=replies).model_dump()


def test_replies_come_back_as_they_were_sent(engine):
    replies = {" It\u2019s  fine\n", "<|im_end|>", "\U0001f600"}
    assert {c.text for c in engine.rerank("Hi", list(replies)).candidates} == replies


@pytest.mark.parametrize("replies", [[], [" "], "Hi", ["Hi"] * 65, ["word " * 300]], ids=range(5))
def test_bad_replies_are_refused(server, replies):
    response = httpx.post(f"{server}/rerank", json={"message": "Hi", "replies": replies})
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"][1] == "replies"
