"""The one training loop: it minimises an objective, and resumes from its last saved step."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from mvcnet.errors import Code, refusal
from mvcnet.saving import explaining_full_disk, replacing
from mvcnet_training.fitting import ranks

SAVE_EVERY_SECONDS = 30.0
_WARM_UP_SHARE = 0.05
_MOST_WORKERS = 16


@dataclass(frozen=True)
class Schedule:
    """How long a run is, and how it steps."""

    title: str
    steps: int
    learning_rate: Callable[[int], float]
    mixed_precision: bool
    max_gradient_norm: float | None = None


def warm_cosine(step: int, steps: int) -> float:
    """A factor on the learning rate: a short rise to 1, and a cosine's fall to 0."""
    warm_up = min(1, (step + 1) / (_WARM_UP_SHARE * steps))
    return warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def minimise(
    objective: nn.Module,
    optimizers: Sequence[Optimizer],
    batches: Dataset[Any],
    schedule: Schedule,
    state: Path,
) -> None:
    """Step on `objective(batches[step])`, saving to `state` now and then to resume from it."""
    device = ranks.device()
    steps = range(_restore(state, objective, optimizers), schedule.steps)
    loader = _loader(batches, steps, _worker_count(device))
    shared = ranks.distributed(objective)
    in_bfloat16 = schedule.mixed_precision and _has_bfloat16(device)
    save_due = time.monotonic() + SAVE_EVERY_SECONDS
    bar = tqdm(
        desc=schedule.title,
        initial=steps.start,
        total=steps.stop,
        disable=ranks.rank() > 0,
        file=sys.stderr,
        mininterval=0.5 if sys.stderr.isatty() else 30,
    )
    with bar:
        for step, batch in zip(steps, loader, strict=True):
            rate = schedule.learning_rate(step)
            with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
                loss = shared(batch)
            if not loss.isfinite():
                raise refusal(Code.INVALID_SETTINGS, "The loss diverged. Lower the learning rate.")
            objective.zero_grad()
            loss.backward()
            if schedule.max_gradient_norm:
                nn.utils.clip_grad_norm_(objective.parameters(), schedule.max_gradient_norm)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            bar.update()
            now = time.monotonic()
            if ranks.rank() == 0 and now > save_due:
                _save(state, objective, optimizers, step + 1)
                # The paper's network saves a gigabyte, so it waits longer.
                save_due = now + SAVE_EVERY_SECONDS * max(1, time.monotonic() - now)


def fit_once(network: nn.Module, result: Path, fit: Callable[[Path], None]) -> None:
    """Load the weights at `result`; or else fit them, given a path to resume from, and save."""
    if result.exists():
        network.load_state_dict(load_file(result))
        return
    state = result.with_suffix(".resume")
    fit(state)
    if ranks.rank() == 0:
        with explaining_full_disk(result), replacing(result) as partial:
            save_file(network.state_dict(), partial)
        state.unlink(missing_ok=True)


def _loader(batches: Dataset[Any], steps: range, workers: int) -> DataLoader[Any]:
    # Forked workers share the lesions' voxels. By Python's default, each would be sent a copy.
    start = "fork" if workers and sys.platform == "linux" else None
    return DataLoader(
        batches, None, sampler=steps, num_workers=workers, multiprocessing_context=start
    )


def _worker_count(device: torch.device) -> int:
    """How many processes cut batches. On a CPU they would only take cores from the network."""
    if device.type != "cuda":
        return 0
    # Unlike os.cpu_count, this knows a container's quota and a cluster job's share of its host.
    return min(int(loky.cpu_count()) // ranks.count_on_host(), _MOST_WORKERS)


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _save(path: Path, objective: nn.Module, optimizers: Sequence[Optimizer], step: int) -> None:
    tensors = {f"weights/{name}": value for name, value in objective.state_dict().items()}
    names: dict[Tensor, str] = {weight: name for name, weight in objective.named_parameters()}
    for optimizer in optimizers:
        for weight, state in optimizer.state.items():
            tensors |= {f"{names[weight]}/{name}": value for name, value in state.items()}
    tensors["step/step"] = torch.tensor(step)
    with explaining_full_disk(path), replacing(path) as partial:
        save_file({name: value.contiguous() for name, value in tensors.items()}, partial)


def _restore(path: Path, objective: nn.Module, optimizers: Sequence[Optimizer]) -> int:
    """Load what `_save` wrote, and return the next step."""
    if not path.exists():
        return 0
    parts: dict[str, dict[str, Tensor]] = {}
    for key, value in load_file(path).items():
        part, name = key.split("/")
        parts.setdefault(part, {})[name] = value
    if "step" not in parts:  # saved in another layout, so the stage starts again
        return 0
    objective.load_state_dict(parts["weights"])
    names = {weight: name for name, weight in objective.named_parameters()}
    for optimizer in optimizers:
        for weight in optimizer.param_groups[0]["params"]:
            for name, value in parts.get(names[weight], {}).items():
                # A fused optimizer needs its state laid out as the weights are.
                laid_out = torch.empty_like(weight).copy_(value) if value.ndim else value
                optimizer.state[weight][name] = laid_out.to(weight.device)
    return int(parts["step"]["step"])
