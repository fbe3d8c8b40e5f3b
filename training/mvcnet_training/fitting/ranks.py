"""Training under torchrun: each rank takes a share of every batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch import distributed as dist


def device() -> torch.device:
    """This rank's GPU, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def count() -> int:
    """How many ranks train together."""
    return dist.get_world_size() if dist.is_initialized() else 1


def count_on_host() -> int:
    """How many ranks share this machine's cores."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def rank() -> int:
    """This process's place among the ranks, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def share() -> slice:
    """This rank's rows of a batch. A loader's worker has no process group, so ask beforehand."""
    return slice(rank(), None, count())


@contextmanager
def joined() -> Iterator[None]:
    """Join the other ranks, if torchrun started this process."""
    if "WORLD_SIZE" not in os.environ:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(device())
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def distributed(objective: nn.Module) -> nn.Module:
    """Wrap a module so that its gradients are averaged over the ranks.

    Batch norm spans the ranks too, but torch offers that only on CUDA.
    """
    if count() == 1:
        return objective
    if device().type == "cuda":
        objective = nn.SyncBatchNorm.convert_sync_batchnorm(objective)
    # A step may use only some of the views' encoders.
    return nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)


def gathered(own_rows: Tensor, batch_size: int) -> Tensor:
    """The whole batch from each rank's `share` of it, so that every rank has the same loss."""
    if count() == 1:
        return own_rows
    whole = own_rows.new_zeros(batch_size, *own_rows.shape[1:])
    whole[share()] = own_rows.detach()
    dist.all_reduce(whole)
    # A rank gives only its own rows' part of the gradient. The parts are averaged where they
    # should be added, so this term, whose value is zero, multiplies them by their count.
    whole[share()] += count() * (own_rows - own_rows.detach())
    return whole
