"""Training under torchrun: each rank takes a share of every batch, and all act as one."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch import distributed as dist


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def joined() -> Iterator[None]:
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


class _Sum(torch.autograd.Function):
    """Adds a tensor over the ranks; each rank's loss then sends its gradient to every term."""

    @staticmethod
    def forward(ctx: object, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: object, *gradients: Tensor) -> Tensor:
        return _Sum.forward(ctx, gradients[0])


_summed: Callable[[Tensor], Tensor] = _Sum.apply


def gathered(share: Tensor, batch_size: int) -> Tensor:
    """The whole batch, from each rank's rows `rank::count` of it."""
    if count() == 1:
        return share
    whole = share.new_zeros(batch_size, *share.shape[1:])
    whole[rank() :: count()] = share
    return _summed(whole)


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    if count() > 1:
        for gradient in (p.grad for p in parameters if p.grad is not None):
            gradient.copy_(_Sum.forward(None, gradient) / count())


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Batch norm over all ranks' rows. Unlike torch's SyncBatchNorm, it runs on a CPU too."""

    def _check_input_dim(self, input: Tensor) -> None:
        """It serves both feature maps and vectors."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or count() == 1:
            return super().forward(input)
        values = input.double().movedim(1, -1)
        rows = values.flatten(0, -2)
        size, total, squares = _summed(
            torch.stack([torch.ones_like(rows).sum(0), rows.sum(0), rows.square().sum(0)])
        )
        mean = total / size
        variance = squares / size - mean.square()
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        self.running_mean.lerp_(mean.detach().float(), self.momentum)
        self.running_var.lerp_((variance * size / (size - 1)).detach().float(), self.momentum)
        normal: Tensor = (values - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias
        return normal.movedim(-1, 1).to(input.dtype)
