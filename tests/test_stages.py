"""Each method moves its own objective the right way on a toy language."""

import contextlib
import copy
from dataclasses import replace
from statistics import fmean

import pytest
import torch

from server.manifest import RewardTerms
from tests.toys import DULL, TOPICS, TOY, tiny_chat_model, tiny_model
from training.data.batches import encode, make_pairs
from training.networks.baseline import Baseline
from training.plan import STAGES
from training.precision import fast_precision
from training.rollout import draw_samples
from training.stages import adversarial, mutual_information, self_play
from training.stages.repetition import Penalties, repeat_weights, repetition_loss, unlikelihood
from training.stages.rl_losses import baseline_loss, staleness
from training.stages.soft_decode import soft_decode
from training.stages.stage import Clock, Data, Learner
from training.validation import paper_replies

PAIRS = make_pairs(TOY, weighted=True)


@pytest.fixture(autouse=True)
def papers_terms_alone(monkeypatch):
    """The loss on repeats also drops the dull reply, and would hide a broken objective."""
    for stage in (adversarial, mutual_information, self_play):
        monkeypatch.setattr(stage, "repetition_loss", lambda *_: torch.zeros(()))


def run(model, name, steps, progress=0.4, reward=None, **sizes):
    """The metrics of each step. Progress stands still, so that no curriculum moves them."""
    torch.manual_seed(0)
    model.sizes = replace(model.sizes, **sizes)
    stage = STAGES[name](model, Data(PAIRS, PAIRS, reward), seed=0)
    return [stage.step(Clock(step, progress)) for step in range(steps)]


def gain(history, key):
    quarter = len(history) // 4
    return fmean(m[key] for m in history[-quarter:]) - fmean(m[key] for m in history[:quarter])


def dull_share(model):
    torch.manual_seed(0)
    prompts = [model.tokenizer.prompt([topic]) for topic in TOPICS] * 100
    return fmean(t == DULL for t in draw_samples(model.forward, model.tokenizer, prompts, 8).texts)


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters(), strict=True))


@pytest.fixture(scope="module")
def pretrained():
    models = {network: tiny_model(network, TOY) for network in ("cnn-lstm", "attention")}
    for model in models.values():
        run(model, "likelihood", 120, first_rate=1e-2)
    run(models["cnn-lstm"], "discriminator", 30)
    return models


def fork(model):
    twin = copy.copy(model)
    twin.parts, twin.policies = copy.deepcopy((model.parts, model.policies))
    twin.forward, twin.backward = twin.policies.values()
    return twin


@pytest.fixture
def cnn(pretrained):
    return fork(pretrained["cnn-lstm"])


@pytest.fixture
def attention(pretrained):
    return fork(pretrained["attention"])


@pytest.mark.parametrize("network", ["cnn-lstm", "attention"])
def test_likelihood_learns_both_directions(network):
    history = run(tiny_model(network, TOY), "likelihood", 40)
    assert gain(history, "forward_nll") < -1
    assert gain(history, "backward_nll") < -1


def test_likelihood_alone_is_dull(cnn, attention):
    assert dull_share(cnn) > 0.45
    assert dull_share(attention) > 0.45


def test_the_discriminator_learns_to_match():
    assert gain(run(tiny_model("cnn-lstm", TOY), "discriminator", 12), "matching") < -0.1


def test_soft_decoding_says_what_the_server_would(cnn):
    tokens, pairs = cnn.tokenizer, PAIRS[::7]
    prompts = [tokens.prompt(pair.context) for pair in pairs]
    latent = torch.zeros(len(prompts), cnn.forward.latent_size)
    words = torch.randn(tokens.size, 3)
    ids, vectors = soft_decode(cnn.forward, tokens, prompts, latent, 8, 0.5, words)
    texts = [tokens.text(row[row >= 0].tolist()) for row in ids]
    assert texts == paper_replies(cnn.speaker(), pairs, scale=0)
    assert torch.equal(vectors[ids >= 0], words[ids[ids >= 0]])
    assert vectors.requires_grad


def test_cgan_generator_raises_the_gan_loss_through_soft_argmax_alone(cnn, monkeypatch):
    monkeypatch.setattr(adversarial, "LIKELIHOOD_WEIGHT", 0.0)
    monkeypatch.setattr(adversarial, "DISCRIMINATOR_RATE", 0.0)
    assert gain(run(cnn, "cgan", 40, tuning_rate=2e-3), "forward_gan") > 0.03


def test_cgan_discriminator_lowers_it(cnn, monkeypatch):
    monkeypatch.setattr(adversarial, "DISCRIMINATOR_RATE", 2e-3)
    monkeypatch.setattr(adversarial, "matching_loss", lambda *_: torch.zeros(()))
    assert gain(run(cnn, "cgan", 40, tuning_rate=0.0), "forward_gan") < -0.03


@pytest.fixture
def information_alone(monkeypatch):
    monkeypatch.setattr(adversarial, "LIKELIHOOD_WEIGHT", 0.0)
    monkeypatch.setattr(adversarial, "gan_loss", lambda real, fake: 0 * fake.sum())


@pytest.mark.usefixtures("information_alone")
def test_aim_raises_information_and_drops_the_dull_reply(cnn):
    before = dull_share(cnn)
    assert gain(run(cnn, "aim", 60, tuning_rate=2e-3), "forward_information") > 0.1
    assert dull_share(cnn) < before - 0.2


@pytest.mark.usefixtures("information_alone")
def test_daim_raises_information_in_both_directions(cnn):
    history = run(cnn, "daim", 60, tuning_rate=2e-3)
    assert gain(history, "forward_information") > 0.05
    assert gain(history, "backward_information") > 0.05


def test_mi_raises_its_reward_against_frozen_judges(attention, pretrained):
    history = run(attention, "mi", 60, progress=0.5, tuning_rate=3e-3)
    assert gain(history, "reward") > 0.03
    assert dull_share(attention) < dull_share(pretrained["attention"]) - 0.1
    assert same_weights(attention.scorer, pretrained["attention"].forward)
    assert same_weights(attention.backward, pretrained["attention"].backward)


def test_the_baseline_learns_a_reward_from_the_context():
    torch.manual_seed(0)
    baseline, contexts, rewards = Baseline(4), torch.eye(4), torch.tensor([-3.0, -1.0, 0.0, 2.0])
    learner = Learner(baseline, 3e-2)
    for step in range(100):
        error = baseline_loss(baseline(contexts, torch.zeros(4)), rewards)
        learner.descend(error, Clock(step, step / 100))
    assert error < 0.1


def test_forced_tokens_come_from_the_true_reply(attention):
    tokens = attention.tokenizer
    start = tokens.target("moo buzz")[:2]
    samples = draw_samples(attention.forward, tokens, [tokens.prompt(["cats"])] * 5, 8, [start] * 5)
    assert {ids[:2] for ids in samples.ids} == {start}


def test_self_play_raises_its_reward_and_drops_the_dull_reply(attention):
    def reward(rate, steps):
        return fmean(metrics["reward"] for metrics in run(attention, "rl", steps, tuning_rate=rate))

    attention.sizes = replace(attention.sizes, anchor_weight=0.0)
    terms = RewardTerms(dull_replies=(DULL,))  # the others aren't in its language
    attention.manifest = attention.manifest.model_copy(update={"rewards": terms})
    before, dull = reward(0.0, 15), dull_share(attention)
    reward(3e-3, 60)
    assert reward(0.0, 15) > before + 0.02
    assert dull_share(attention) < dull - 0.1


def test_self_play_follows_a_users_reward_against_its_own(attention):
    def likes_dull(context, reply):
        return 10.0 * (reply == DULL)

    assert gain(run(attention, "rl", 24, reward=likes_dull, tuning_rate=3e-3), "own_reward") > 0.5


def test_mixed_precision_gradients_hold_for_one_word_prompts(cnn):
    def gradient(fast):
        with fast_precision(cnn.device) if fast else contextlib.nullcontext():
            total = cnn.forward.logprobs([cnn.tokenizer.prompt(["cats"])], [(9, 10)]).sum()
        return torch.autograd.grad(total, cnn.forward.encoder.layers[-1].weight)[0]

    exact = gradient(fast=False)
    assert (gradient(fast=True) - exact).norm() <= 0.3 * exact.norm()


@pytest.fixture(scope="module")
def pretrained_chat(backbone):
    model = tiny_chat_model(backbone)
    history = run(model, "likelihood", 80, first_rate=2e-2)
    run(model, "discriminator", 30)
    return model, history


@pytest.fixture
def chat(pretrained_chat):
    return fork(pretrained_chat[0])


def test_one_adapter_learns_both_directions_and_the_backbone_stays(pretrained_chat, backbone):
    model, history = pretrained_chat
    assert gain(history, "forward_nll") < -0.5
    assert gain(history, "backward_nll") < -0.5
    fresh = dict(tiny_chat_model(backbone).forward.named_parameters())
    for name, parameter in model.forward.named_parameters():
        assert torch.equal(parameter, fresh[name]) == ("lora_" not in name)


def test_soft_argmax_gradients_reach_the_adapter_through_earlier_words(chat):
    prompts = [chat.tokenizer.prompt(["cats"]), chat.tokenizer.prompt(["dogs", "bark"])]
    _, state = chat.forward.start(*chat.forward.distinct(prompts), torch.zeros(2, 0))
    ids = torch.tensor([300, 400])
    soft = torch.eye(chat.tokenizer.size)[ids].requires_grad_()
    logprobs, _ = chat.forward.step(state, soft)
    assert torch.equal(logprobs, chat.forward.step(state, ids)[0])
    assert torch.autograd.grad(logprobs[:, 5].sum(), soft)[0].abs().sum() > 0


def test_an_adapter_raises_the_gan_loss_through_soft_argmax_alone(chat, monkeypatch):
    monkeypatch.setattr(adversarial, "LIKELIHOOD_WEIGHT", 0.0)
    monkeypatch.setattr(adversarial, "DISCRIMINATOR_RATE", 0.0)
    assert gain(run(chat, "cgan", 40, tuning_rate=5e-3, anchor_pairs=48), "forward_gan") > 0.03


@pytest.mark.parametrize("stage", ["mi", "rl"])
def test_rl_keeps_the_backward_direction_and_freezes_its_judges(chat, stage):
    tokens, pairs = chat.tokenizer, PAIRS[::7]
    examples = encode(tokens, pairs, "backward")
    before = chat.speaker().backward.score(examples.prompts, examples.targets)
    asked, logprobs = set(), chat.forward.logprobs
    chat.part("scorer")

    def spy(prompts, *rest):
        asked.update(tokens.text(p).split()[0] for p in prompts if torch.is_grad_enabled())
        return logprobs(prompts, *rest)

    chat.forward.logprobs = spy
    run(chat, stage, 2, tuning_rate=1e-2)
    speaker = chat.speaker()
    assert asked == {"Chat", "Backwards"}
    assert (speaker.backward_scorer.score(examples.prompts, examples.targets) == before).all()
    assert (speaker.backward.score(examples.prompts, examples.targets) != before).any()


@pytest.mark.parametrize(
    ("prompts", "replies", "weights"),
    [
        ([(9,)], [(1, 2, 3, 1, 2, 3, 4)], [[0, 0, 0, 3, 3, 3, 0]]),
        ([(9, 1, 2, 3, 4)], [(5, 1, 2, 3, 4)], [[0, 2, 2, 2, 2]]),
        ([(9, 1, 2, 3)], [(1, 2, 3, 1, 2)], [[0, 0, 0, 0, 0]]),
        ([(8,), (1, 2, 3, 4)], [(1, 2, 3, 4, 5), (1, 2, 3, 4)], [[1, 1, 1, 1, 0], [2, 2, 2, 2, 0]]),
    ],
    ids=["loop", "copy", "too short", "stock"],
)
def test_a_repeated_token_gets_its_largest_penalty(prompts, replies, weights):
    assert repeat_weights(prompts, replies, Penalties(loop=3, copy=2, stock=1)).tolist() == weights


def test_unlikelihood_is_minus_the_log_of_the_rest():
    losses = unlikelihood(torch.tensor([0.0, 0.5, 0.75, 1.0]).log())
    assert losses[:3].exp().tolist() == pytest.approx([1, 2, 4], rel=1e-3)
    assert losses.isfinite().all()


def test_the_repetition_loss_alone_ends_a_stock_reply(attention):
    contexts = [[topic] for topic in TOPICS]
    learner, losses = Learner(attention.forward, 3e-3), []
    while len(losses) < 40 and (loss := repetition_loss(attention, contexts, Penalties(0, 0, 1))):
        learner.descend(loss, Clock(len(losses), 0.4))
        losses.append(loss.item())
    assert 0 < len(losses) < 40


def test_only_the_chosen_rows_take_the_argmax(attention):
    prompts = [attention.tokenizer.prompt(["cats"])] * 60
    texts = draw_samples(attention.forward, attention.tokenizer, prompts, 8, argmax_every=2).texts
    assert set(texts[::2]) == {DULL} < set(texts[1::2])


def test_staleness_rises_towards_the_end_rules():
    context = ["one two three four", "five six"]
    turns = ["one seven eight nine", "one two three nine", "Five, six!", DULL, "on and on and"]
    assert [staleness(context, turn, (DULL,)) for turn in turns] == [0, 0.5, 0.75, 0.75, 0.5]
