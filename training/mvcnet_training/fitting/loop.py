"""The one training loop: it runs a stage, and resumes it from its last saved step."""

import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from mvcnet.errors import Code, refusal
from mvcnet.saving import replacing
from mvcnet_training.data.examples import Example
from mvcnet_training.fitting import ranks
from mvcnet_training.fitting.batches import Batches, targets_of
from mvcnet_training.fitting.loss import contrastive_loss, supervised_loss
from mvcnet_training.networks.classifier import MVCNet, projector
from mvcnet_training.networks.predict import predict
from mvcnet_training.recipes.recipe import Stage

SAVE_EVERY_SECONDS = 30.0
_SGD_MOMENTUM = 0.9
_WARM_UP_SHARE = 0.05


class _Objective(nn.Module):
    """A stage's loss, with the weights that only this stage needs."""

    def __init__(self, network: MVCNet, stage: Stage, targets: Tensor) -> None:
        super().__init__()
        self.network, self.stage, self.targets = network, stage, targets
        sizes = (network.embedding_size, *network.blueprint.recipe.architecture.projector)
        count = 1 if stage.encoders == "tied" else len(network.encoders)
        wanted = count if stage.objective == "contrastive" else 0
        self.projectors = nn.ModuleList(projector(sizes) for _ in range(wanted))

    def forward(
        self, embeddings: Tensor, diameters_mm: Tensor, blocks: list[int], members: Tensor
    ) -> Tensor:
        stage, head = self.stage, self.network.head
        if stage.objective == "contrastive":
            projected = [self.projectors[b](embeddings[:, v]) for v, b in enumerate(blocks)]
            outputs = torch.stack(projected, 1)
        else:
            per_view, base = head.terms(embeddings, diameters_mm, blocks)
            outputs = per_view.sum(1) + base
        with torch.autocast(outputs.device.type, enabled=False):
            outputs = ranks.gathered(outputs.float(), len(members))
            if stage.objective == "contrastive":
                return contrastive_loss(outputs, stage.temperature, stage.positive_in_denominator)
            weight = self.network.blueprint.recipe.side_task_weight
            return supervised_loss(outputs, self.targets[members], head.classes, weight)


def run_stage(
    network: MVCNet, examples: Sequence[Example], stage: Stage, seed: Sequence[int], state: Path
) -> None:
    targets = targets_of(examples, network.blueprint)
    if stage.objective == "supervised":
        known = np.flatnonzero(~np.isnan(targets).all(axis=1)).tolist()
        examples, targets = [examples[index] for index in known], targets[known]
    if min(len(examples), stage.batch_size // 2 + 1) < max(2, ranks.count()):
        raise refusal(Code.INVALID_TABLE, f"{len(examples)} lesions are too few for a batch.")
    device = ranks.device()
    torch.manual_seed(np.random.default_rng(seed).integers(2**31))
    objective = _Objective(network, stage, torch.from_numpy(targets).to(device)).to(device)
    _lay_out(network, torch.channels_last)
    optimizer = _optimizer(objective, stage)
    batches = Batches(examples, network.blueprint, stage, seed)
    steps = range(_restore(state, objective, optimizer), len(batches))
    frozen = stage.encoders == "frozen"
    # Frozen encoders give the same embeddings in every epoch.
    is_constant = frozen and not stage.is_augmented
    feed = (_embedded_once if is_constant else _embedded_anew)(objective, examples, batches, steps)
    save_due = time.monotonic() + SAVE_EVERY_SECONDS
    bar = tqdm(
        desc=f"{stage.objective}, {stage.encoders} encoders",
        initial=steps.start,
        total=steps.stop,
        disable=ranks.rank() > 0,
        file=sys.stderr,
        mininterval=0.5 if sys.stderr.isatty() else 30,
    )
    with bar:
        for step, inputs in zip(steps, feed, strict=True):
            for group in optimizer.param_groups:
                group["lr"] = learning_rate(stage, step, batches.per_epoch, steps.stop)
            with _mixed_precision(device, stage):
                loss = objective(*inputs)
            if not math.isfinite(value := loss.item()):
                raise refusal(Code.INVALID_SETTINGS, "The loss diverged. Lower the learning rate.")
            optimizer.zero_grad()
            loss.backward()
            ranks.average_gradients(objective.parameters())
            optimizer.step()
            bar.set_postfix(loss=f"{value:.3f}", refresh=False)
            bar.update()
            if ranks.rank() == 0 and (now := time.monotonic()) > save_due:
                _save(state, objective, optimizer, step + 1)
                # The paper's network saves a gigabyte, so it waits longer.
                save_due = now + SAVE_EVERY_SECONDS * max(1, time.monotonic() - now)
    _lay_out(network, torch.contiguous_format)
    if stage.encoders == "tied":
        network.copy_first_view()


def _lay_out(network: MVCNet, layout: torch.memory_format) -> None:
    """Convolutions train twice as fast with their channels last; files need the usual order."""
    network.encoders.to(memory_format=layout)  # type: ignore[call-overload]


_Inputs = tuple[Tensor, Tensor, list[int], Tensor]


def _embedded_anew(
    objective: _Objective, examples: Sequence[Example], batches: Batches, steps: range
) -> Iterator[_Inputs]:
    device, encoders = ranks.device(), objective.stage.encoders
    # On a CPU, workers would only take cores from the network.
    workers = (os.cpu_count() or 1) // ranks.count() if device.type == "cuda" else 0
    objective.train()
    objective.network.encoders.train(encoders != "frozen")
    for batch in DataLoader(batches, batch_size=None, sampler=steps, num_workers=min(workers, 16)):
        blocks = [0] * len(batch.views) if encoders == "tied" else batch.views
        with (
            _mixed_precision(device, objective.stage),
            torch.set_grad_enabled(encoders != "frozen"),
        ):
            embeddings = objective.network.embed(batch.views_hu.to(device), blocks)
        yield embeddings, batch.diameters_mm.to(device), blocks, batch.members


def _embedded_once(
    objective: _Objective, examples: Sequence[Example], batches: Batches, steps: range
) -> Iterator[_Inputs]:
    device, regions = ranks.device(), [example.region for example in examples]
    embeddings = torch.from_numpy(predict(objective.network, regions).embeddings).to(device)
    diameters_mm = torch.tensor([region.diameter_mm for region in regions], device=device)
    for step in steps:
        members = torch.from_numpy(batches.members(step))
        share = members[ranks.rank() :: ranks.count()]
        yield embeddings[share], diameters_mm[share], list(range(embeddings.shape[1])), members


def _mixed_precision(device: torch.device, stage: Stage) -> torch.autocast:
    """bfloat16, where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        supported = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        supported = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=supported and stage.mixed_precision)


def _optimizer(objective: _Objective, stage: Stage) -> torch.optim.Optimizer:
    parameters = list(objective.parameters())
    if stage.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, momentum=_SGD_MOMENTUM, weight_decay=stage.weight_decay, fused=True
        )
    return torch.optim.AdamW(parameters, weight_decay=stage.weight_decay, fused=True)


def learning_rate(stage: Stage, step: int, steps_per_epoch: int, steps: int) -> float:
    if stage.milestones is not None:
        passed = sum(step // steps_per_epoch >= epoch for epoch in stage.milestones)
        return stage.learning_rate * 0.1**passed
    warm_up = min(1, (step + 1) / (_WARM_UP_SHARE * steps))
    return stage.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def _save(path: Path, objective: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    tensors = {f"weights/{name}": value for name, value in objective.state_dict().items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": value for name, value in state.items()}
    with replacing(path) as partial:
        save_file(
            {k: v.contiguous() for k, v in tensors.items()} | {"step": torch.tensor(step)}, partial
        )


def _restore(path: Path, objective: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Load what `_save` wrote, and return the next step."""
    if not path.exists():
        return 0
    tensors = load_file(path)
    step = int(tensors.pop("step"))
    parts: dict[str, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        part, name = key.split("/")
        parts.setdefault(part, {})[name] = value
    objective.load_state_dict(parts.pop("weights"))
    # The fused optimizer needs its state laid out as the weights are.
    weights = list(objective.parameters())
    state = {
        int(index): {
            name: torch.empty_like(weights[int(index)]).copy_(value) if value.ndim else value
            for name, value in values.items()
        }
        for index, values in parts.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return step
