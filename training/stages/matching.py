"""Pretrain the discriminator to tell a message's own reply from mismatched ones."""

from collections.abc import Sequence

from torch import Tensor

from training import ranks
from training.data.batches import Pair, Passes, encode_turns
from training.model import Model
from training.stages.aim_losses import matching_loss
from training.stages.stage import Clock, Data, Metrics, Stage

RATE = 4e-3
TEMPERATURE = 0.1
# After this many passes it only memorises.
PASSES, FEWEST_STEPS = 3, 200


def embed_pairs(model: Model, pairs: Sequence[Pair]) -> tuple[Tensor, Tensor]:
    """The discriminator's unit vectors for the true messages and the true replies."""
    judge, tensor = model.discriminator, model.forward.tensor
    messages = tensor(encode_turns(model.tokenizer, [pair.message for pair in pairs]))
    replies = tensor(encode_turns(model.tokenizer, [pair.reply for pair in pairs]))
    return judge.embed(judge.messages, messages), judge.embed(judge.replies, replies)


class Matching(Stage):
    time_share, step_share = 0.5, 12

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        self._passes = Passes(data.train, "backward", self.sizes.discriminator_pairs, seed)
        self.step_limit = max(FEWEST_STEPS, PASSES * self._passes.steps_per_pass // ranks.count())
        self.learn("discriminator", RATE)

    def step(self, clock: Clock) -> Metrics:
        loss = matching_loss(*embed_pairs(self.model, self._passes.batch(clock.batch)), TEMPERATURE)
        self.learners["discriminator"].descend(loss, clock)
        return {"matching": loss.item()}
