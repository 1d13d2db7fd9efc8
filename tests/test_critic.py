"""The critic: fitting it, serving it, and the command that makes it."""

import json
import shutil

import numpy as np
import pytest

from server import Engine
from server.bundle import load_speaker
from server.critic import CRITIC_FILE
from server.device import Runtime
from server.errors import BundleError
from server.manifest import read_manifest
from server.reply import draw_drafts
from server.schemas import Sampling
from tests.toys import SAMPLE
from training import critic, train
from training.data.preferences import Preference
from training.data.reading.files import read_file
from training.probe import Group, fit, ranked_right, stock_shares

GOOD, BAD = "I am fine, and how was your day?", "Good."
MESSAGES = sorted({turns[0] for turns in read_file(SAMPLE).conversations})


def write_lines(path, messages):
    lines = (json.dumps({"context": [m], "good": [GOOD], "bad": [BAD]}) for m in messages)
    path.write_text("\n".join(lines))
    return path


def run(bundle, file, out, *arguments):
    return critic.main([str(bundle), str(file), "--out", str(out), *arguments])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("sorted") / "mine.jsonl", MESSAGES)


@pytest.fixture(scope="module")
def bundle(models, file, tmp_path_factory):
    out = tmp_path_factory.mktemp("judged") / "bot"
    assert run(models / "tiny-rl", file, out) == 0
    return out


def test_the_probe_finds_the_telling_feature_despite_each_contexts_offset():
    random = np.random.default_rng(0)

    def group():
        good = np.arange(8) < 4
        features = random.normal(size=(8, 12)) + 50 * random.normal(size=12)
        features[:, 3] += 4 * good
        features[:, -1] = 1
        return Group(features, random.normal(-20, 3, 8), good, np.zeros(8))

    learned, held_out, unseen = ([group() for _ in range(200)] for _ in range(3))
    weights, share = fit(learned, held_out)
    assert min(share, ranked_right(unseen, weights)) > 0.95
    assert ranked_right(unseen, 0 * weights) == pytest.approx(0.5, abs=0.05)


def test_a_phrase_is_stock_if_many_contexts_get_it_and_not_if_one_gets_it_often():
    replies = [[f"I bet number{i}.", f"Only here{i}!", f"Only here{i}?", "Yes."] for i in range(50)]
    assert stock_shares(replies)[0].tolist() == [0.5, 0, 0, 1]


def test_a_chats_contexts_are_held_out_together():
    contexts = [turns for m in MESSAGES for turns in ([m], [m, "Yes.", "Why?"])]
    shares = critic.split_by_chat([Preference(context=c, good=[GOOD], bad=[BAD]) for c in contexts])
    learning, holding = ({p.context[0] for p in share} for share in shares)
    assert holding
    assert learning == set(MESSAGES) - holding


def test_it_reverses_the_ranking_and_changes_no_other_score(engine, bundle):
    asked = "Is this a new message?", [GOOD, BAD]
    before = engine.rerank(*asked, model="tiny-rl").candidates
    after = Engine(bundle.parent).rerank(*asked).candidates
    assert [(c.text, c.critic) for c in before] == [(BAD, 0), (GOOD, 0)]
    assert [c.text for c in after] == [GOOD, BAD]
    for old, new in zip(before, after[::-1], strict=True):
        assert new.forward_logprob == old.forward_logprob
        assert new.backward_logprob == old.backward_logprob
    record = read_manifest(bundle).critic
    assert (record.ranked_right_without, record.ranked_right) == (0, 1)
    assert record.command in (bundle / "README.md").read_text()
    assert not any(bundle.with_name("bot.run").rglob("*.npy"))


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_decoding_gives_the_term_that_scoring_gives(bundle, precision):
    speaker = load_speaker(bundle, Runtime(precision=precision))
    prompt, keys = speaker.tokenizer.prompt(MESSAGES[:3]), [(0, 0, i) for i in range(64)]
    drafts = draw_drafts(speaker, prompt, Sampling(max_tokens=64, noise_scale=5), keys)
    assert len({len(draft.ids) for draft in drafts}) > 1  # rows have left the batch
    _, traces = speaker.critic.network.trace([prompt] * 64, [draft.ids for draft in drafts])
    scored = [speaker.critic.rate(trace) for trace in traces]
    assert [speaker.critic.rate(d.trace) for d in drafts] == pytest.approx(scored, abs=1e-2)


def test_an_interrupted_run_reads_nothing_twice(models, file, bundle, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(critic, "fit", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(models / "tiny-rl", file, tmp_path / "bot")
    assert not (tmp_path / "bot").exists()
    monkeypatch.setattr(critic, "features", lambda *_: 1 / 0)
    assert run(models / "tiny-rl", file, tmp_path / "bot") == 0
    assert (tmp_path / "bot" / CRITIC_FILE).read_bytes() == (bundle / CRITIC_FILE).read_bytes()


def test_refusals_name_the_cause(models, file, bundle, tmp_path, capsys):
    few = write_lines(tmp_path / "few.jsonl", MESSAGES[:3])
    for arguments, cause in [
        ((models / "daim", file, tmp_path / "new"), "Only a chat model"),
        ((models / "tiny-rl", few, tmp_path / "new"), "These have 3"),
        ((models / "tiny-rl", tmp_path / "none.jsonl", tmp_path / "new"), "none.jsonl"),
        ((models / "tiny-rl", file, bundle), "--overwrite"),
    ]:
        assert run(*arguments) == 1
        assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [few]


def test_training_on_leaves_the_critic_behind_and_says_so(bundle, tmp_path, capsys):
    arguments = "--init", bundle, "--data", SAMPLE, "--steps", 1, "--out", tmp_path / "new"
    assert train.main(list(map(str, arguments))) == 0
    assert "critic stays behind" in capsys.readouterr().err
    assert {c.critic for c in Engine(tmp_path).respond("Hi").candidates} == {0}


def test_a_damaged_critic_is_refused_by_name(bundle, tmp_path):
    path = shutil.copytree(bundle, tmp_path / "bot") / CRITIC_FILE
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(BundleError, match=CRITIC_FILE):
        Engine(tmp_path).respond("Hi", model="bot")
