"""What the processes of one `torchrun` agree on. A process on its own is rank 0 of 1.

Each rank takes its own batches, and gradients are averaged. PyTorch's DDP wrapper would not do:
a step has several forward passes, and one network feeds another.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def leads() -> bool:
    """Only the first rank reports and writes files."""
    return rank() == 0


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join the other ranks, if there are any, and yield this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def from_each[T](value: T) -> list[T]:
    """Every rank's value, the leader's first."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def average_gradients(parameters: Sequence[Tensor]) -> None:
    if count() == 1:
        return
    grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    # The optimizer must skip a weight that no rank used, and only such a one.
    used = grads[0].new_tensor([p.grad is not None for p in parameters])
    flat = torch.cat([*(grad.flatten() for grad in grads), used]) / count()
    distributed.all_reduce(flat)
    *means, used = torch.split(flat, [*(p.numel() for p in parameters), len(parameters)])
    for parameter, mean, share in zip(parameters, means, used.tolist(), strict=True):
        parameter.grad = mean.view_as(parameter) if share else None
