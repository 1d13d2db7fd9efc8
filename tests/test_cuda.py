"""Training on a GPU. Without one, these are skipped."""

import pytest
import torch

from server.bundle import load_speaker
from server.device import EXACT
from server.manifest import read_manifest
from tests.test_preferences import LINE
from tests.test_train import after_step, ctrl_c, resume, stages, train  # noqa: F401
from tests.toys import CPU
from training.model import Model
from training.precision import fast_precision

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

CUDA = torch.device("cuda")
TURNS = ["Hi", "How was your day?", "Long, but I got the job!"]


def examples(tokenizer):
    return [tokenizer.prompt([t]) for t in TURNS], [tokenizer.target(t) for t in TURNS[::-1]]


@pytest.mark.parametrize("chat", [False, True], ids=["paper", "chat"])
@pytest.mark.parametrize("method", ["daim", "rl"])
def test_every_stage_makes_a_bundle_that_a_cpu_serves(backbone, tmp_path, method, chat):
    (preferences := tmp_path / "preferences.jsonl").write_text(LINE)
    arguments = ["--method", method, "--preferences", preferences, "--steps", 40]
    arguments += ["--backbone", backbone] * chat
    out = tmp_path / "bot"
    assert train(out, *arguments, "--device", "cuda") == 0
    assert stages(out)[2:] == [method, "preference"]
    speaker = Model.from_bundle(out, CUDA).speaker()
    batch = examples(speaker.tokenizer)
    served = load_speaker(out, EXACT).forward.score(*batch)
    assert speaker.forward.score(*batch) == pytest.approx(served, rel=0.02)


@pytest.mark.parametrize("name", ["daim", "rl", "tiny-daim"])
def test_gradients_are_the_cpus_even_for_a_large_batchs_small_loss(models, name):
    def gradient(device):
        model = Model.from_bundle(models / name, device)
        with fast_precision(device):
            loss = 1e-6 * model.forward.logprobs(*examples(model.tokenizer)).sum()
        trained = [p for p in model.forward.parameters() if p.requires_grad]
        return torch.cat([g.flatten().cpu() for g in torch.autograd.grad(loss, trained)])

    exact = gradient(CPU)
    assert (gradient(CUDA) - exact).norm() <= 0.1 * exact.norm()


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_goes_on_with_another_device(tmp_path, after_step, first, second):  # noqa: F811
    after_step(3, ctrl_c)
    out = tmp_path / "bot"
    assert train(out, "--steps", 12, "--device", first) == 130
    assert resume(out, "--device", second) == 0
    assert sum(record.steps for record in read_manifest(out).training) == 12
