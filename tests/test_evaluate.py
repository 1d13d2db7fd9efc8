import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from tests.toys import SAMPLE
from training import evaluate
from training.evaluation.outside import LanguageModel


@pytest.fixture(scope="module")
def judge(backbone, tmp_path_factory):
    """A tiny language model, which also supplies the word vectors."""
    folder = shutil.copytree(backbone, tmp_path_factory.mktemp("judge") / "model")
    codec = str(folder / "tokenizer.json")
    PreTrainedTokenizerFast(tokenizer_file=codec, bos_token="<|im_end|>").save_pretrained(folder)
    return str(folder)


@pytest.fixture
def run(models, judge, tmp_path):
    def run(names, *arguments, data=SAMPLE):
        bundles = [str(models / name) for name in names]
        fixed = ["--data", str(data), "--vectors", judge, "--language-model", judge]
        fixed += ["--limit", "12", "--openings", "2", "--out", str(tmp_path)]
        return evaluate.main(["--models", *bundles, *fixed, *arguments])

    return run


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rows(folder):
    return {row["name"]: row for row in json.loads((folder / "report.json").read_text())["rows"]}


def test_served_replies_and_dialogues_are_the_engines(run, engine, tmp_path, capsys):
    assert run(["daim", "tiny-rl"]) == 0
    for name in ("daim", "tiny-rl"):
        records = lines(tmp_path / f"{name}.jsonl")
        assert len(records) == 12
        for seed, record in enumerate(records):
            *history, message = record["context"]
            assert record["reply"] == engine.respond(message, history, model=name, seed=seed).reply
        played = lines(tmp_path / "self-play" / f"{name}.jsonl")[1]
        again = engine.simulate(played.pop("opening"), model=name, seed=1, avoid_repeats=False)
        assert played == again.model_dump()

    first, second, human = (row["scores"] for row in rows(tmp_path).values())
    assert second["words"]["difference"] == second["words"]["value"] - first["words"]["value"]
    assert human["words"]["margin"] > 0
    assert "bleu" not in human
    printed = capsys.readouterr().out
    assert printed == (tmp_path / "report.md").read_text("utf-8")
    assert "`daim` was trained on this data" in printed
    assert "the embedding table of" in printed
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "sheet.csv").exists()


def test_paper_decoding_has_no_noise_of_ours_and_no_reranking(run, engine, models, tmp_path):
    assert run(["rl", "rl"], "--decoding", "paper", "--mmi", str(models / "rl")) == 0
    for record in lines(tmp_path / "rl.jsonl"):
        *history, message = record["context"]
        greedy = engine.respond(message, history, model="rl", noise_scale=0, avoid_repeats=False)
        assert record["reply"] == greedy.reply
    found = rows(tmp_path)
    counts = {name: row["candidates"] for name, row in found.items()}
    assert counts == {"rl": 1, "rl-2": 1, "rl+mmi": 64, "human": None}
    assert {score["difference"] for score in found["rl-2"]["scores"].values()} == {0}


def test_no_file_is_replaced_unasked(run, tmp_path, capsys):
    (tmp_path / "sheet.csv").write_text("hours of work")
    assert run(["daim", "rl"]) == 1
    assert (tmp_path / "sheet.csv").read_text() == "hours of work"
    data = shutil.copy(SAMPLE, tmp_path / "daim.jsonl")
    assert run(["daim"], "--overwrite", data=data) == 1
    assert data.read_bytes() == SAMPLE.read_bytes()
    assert "--data file" in capsys.readouterr().err


def test_an_unknown_model_is_refused_before_any_work(run, tmp_path, capsys):
    assert run(["daim", "absent"]) == 1
    assert "absent is not a bundle" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_perplexity_is_that_of_the_librarys_own_loss(judge):
    texts = ["Hello there.", "Hello there.", "What a very long day it has been!"]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(judge)
    model = AutoModelForCausalLM.from_pretrained(judge, dtype=torch.float32)
    encoded = [torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(t)]]) for t in texts]
    total = sum(model(ids, labels=ids).loss * (ids.numel() - 1) for ids in encoded)
    expected = (total / sum(ids.numel() - 1 for ids in encoded)).exp().item()
    assert LanguageModel(judge).perplexity(texts).value == pytest.approx(expected, rel=1e-4)
