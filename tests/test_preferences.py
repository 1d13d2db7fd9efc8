import json
from math import exp, log

import pytest
from torch import tensor

from benchmarks.everyday import everyday_messages
from server import Engine
from server.manifest import read_manifest
from server.words import REPEAT_SHARE, Said
from tests.toys import SAMPLE
from training import train
from training.data.preferences import read_preferences
from training.stages.preference import SHARPNESS, ranking_loss

GOOD, BAD = "I am fine, how are you?", "Good."
LINE = json.dumps({"context": ["Hi!"], "good": [GOOD], "bad": [BAD]})


def run(bundle, file, out):
    arguments = "--init", bundle, "--data", SAMPLE, "--preferences", file, "--steps", 12
    return train.main([*map(str, arguments), "--out", str(out)])


def test_the_loss_is_the_mean_over_pairs():
    pairs = [log(1 + exp(SHARPNESS * gap)) for gap in (-2, 1)]
    assert ranking_loss(tensor([-3.0]), tensor([-5.0, -2.0])) == pytest.approx(sum(pairs) / 2)


@pytest.mark.parametrize("name", ["daim", "tiny-daim"])
def test_the_served_model_comes_to_prefer_the_good_reply(models, engine, tmp_path, name):
    def lead(engine, model):
        ranking = engine.rerank("Hi!", [GOOD, BAD], model=model)
        scores = {c.text: c.forward_logprob for c in ranking.candidates}
        return scores[GOOD] - scores[BAD]

    (file := tmp_path / "mine.jsonl").write_text(f"{LINE}\r\n\r\n", "utf-8-sig")
    assert run(models / name, file, tmp_path / "mine") == 0
    before, after = (read_manifest(path).training for path in (models / name, tmp_path / "mine"))
    assert [record.stage for record in after[len(before) :]] == ["preference"]
    assert "to prefer good replies" in (tmp_path / "mine/README.md").read_text()
    assert lead(Engine(tmp_path), "mine") > lead(engine, name) + 0.05


@pytest.mark.parametrize("fault", ["{", '{"context": ["Hi"], "good": ["Hello"], "bad": []}'])
def test_a_bad_line_is_named_before_any_training(models, tmp_path, capsys, fault):
    (file := tmp_path / "mine.jsonl").write_text(f"{LINE}\n{fault}\n")
    assert run(models / "daim", file, tmp_path / "mine") == 1
    assert "mine.jsonl, line 2" in capsys.readouterr().err
    assert not (tmp_path / "mine.run").exists()


def test_no_everyday_test_message_is_among_ours():
    ours = [p for path in SAMPLE.parent.glob("preferences*.jsonl") for p in read_preferences(path)]
    known = Said([turn for preference in ours for turn in preference.context])
    assert max(map(known.overlap, everyday_messages("test"))) <= REPEAT_SHARE
