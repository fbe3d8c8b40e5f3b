"""One stage of the classifier's training: its objective, its optimizer and its schedule."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mvcnet.errors import Code, refusal
from mvcnet.printing import counted
from mvcnet_training.data.examples import Example
from mvcnet_training.fitting import ranks
from mvcnet_training.fitting.classifier.batches import Batch, Batches, targets_of
from mvcnet_training.fitting.classifier.loss import (
    consistency_loss,
    contrastive_loss,
    supervised_loss,
)
from mvcnet_training.fitting.loop import Schedule, minimise, warm_cosine
from mvcnet_training.networks.classifier import MVCNet, projector
from mvcnet_training.networks.predict import predict
from mvcnet_training.recipes.recipe import Stage

_SGD_MOMENTUM = 0.9


class _Objective(nn.Module):
    """A stage's loss, with the weights that only this stage needs."""

    def __init__(self, network: MVCNet, stage: Stage, targets: Tensor) -> None:
        super().__init__()
        self.network, self.stage, self.targets = network, stage, targets
        sizes = (network.embedding_size, *network.blueprint.recipe.architecture.projector)
        count = 1 if stage.encoders == "tied" else len(network.encoders)
        wanted = count if stage.objective == "contrastive" else 0
        self.projectors = nn.ModuleList(projector(sizes) for _ in range(wanted))

    def forward(self, batch: Batch) -> Tensor:
        stage, head, device = self.stage, self.network.head, self.targets.device
        blocks = [0] * len(batch.views) if stage.encoders == "tied" else batch.views
        embeddings = torch.as_tensor(batch.inputs, device=device)
        showings = 2 if stage.is_paired else 1
        embeddings = embeddings.unflatten(1, (showings, -1)).flatten(0, 1)
        if not batch.is_embedded:
            with torch.set_grad_enabled(stage.encoders != "frozen"):
                embeddings = self.network.embed(embeddings, blocks)
        if stage.objective == "contrastive":
            projected = [self.projectors[b](embeddings[:, v]) for v, b in enumerate(blocks)]
            outputs = torch.stack(projected, 1)
        else:
            diameters_mm = torch.as_tensor(batch.diameters_mm, device=device)
            per_view, base = head.terms(
                embeddings, diameters_mm.repeat_interleave(showings), blocks
            )
            outputs = (per_view.sum(1) + base).unflatten(0, (-1, showings))
        with torch.autocast(device.type, enabled=False):
            outputs = ranks.gathered(outputs.float(), len(batch.members))
            if stage.objective == "contrastive":
                return contrastive_loss(outputs, stage.temperature, stage.positive_in_denominator)
            weight = self.network.blueprint.recipe.side_task_weight
            targets = self.targets[batch.members].repeat_interleave(showings, 0)
            loss = supervised_loss(outputs.flatten(0, 1), targets, head.classes, weight)
            return loss + stage.consistency * consistency_loss(outputs, head.classes)


def run_stage(
    network: MVCNet, examples: Sequence[Example], stage: Stage, seed: Sequence[int], state: Path
) -> None:
    """Train the network through one stage, resuming from `state` if that file exists."""
    targets = targets_of(examples, network.blueprint)
    if stage.objective == "supervised":
        known = np.flatnonzero(~np.isnan(targets).all(axis=1)).tolist()
        examples, targets = [examples[index] for index in known], targets[known]
    if min(len(examples), stage.batch_size // 2 + 1) < max(2, ranks.count()):
        raise refusal(
            Code.INVALID_TABLE, f"A batch takes more than {counted(len(examples), 'lesion')}."
        )
    device = ranks.device()
    torch.manual_seed(np.random.default_rng(seed).integers(2**31))
    objective = _Objective(network, stage, torch.from_numpy(targets).to(device)).to(device)
    _lay_out(network, torch.channels_last)
    embeddings = None
    if stage.encoders == "frozen" and not stage.is_augmented:  # the same in every epoch
        embeddings = predict(network, [example.region for example in examples]).embeddings
    batches = Batches(examples, network.blueprint, stage, seed, embeddings)
    objective.train()
    network.encoders.train(stage.encoders != "frozen")
    schedule = Schedule(
        f"{stage.objective}, {stage.encoders} encoders",
        len(batches),
        lambda step: learning_rate(stage, step, batches.per_epoch, len(batches)),
        stage.mixed_precision,
    )
    minimise(objective, [_optimizer(objective, stage)], batches, schedule, state)
    _lay_out(network, torch.contiguous_format)
    if stage.encoders == "tied":
        network.copy_first_view()


def learning_rate(stage: Stage, step: int, steps_per_epoch: int, steps: int) -> float:
    """A stage's rate at one step: divided at its milestones, or else along a cosine."""
    if stage.milestones is None:
        return stage.learning_rate * warm_cosine(step, steps)
    passed = sum(step // steps_per_epoch >= epoch for epoch in stage.milestones)
    return stage.learning_rate * 0.1**passed


def _lay_out(network: MVCNet, layout: torch.memory_format) -> None:
    """Convolutions train twice as fast with their channels last; files need the usual order."""
    network.encoders.to(memory_format=layout)


def _optimizer(objective: _Objective, stage: Stage) -> torch.optim.Optimizer:
    weights, decay = list(objective.parameters()), stage.weight_decay
    if stage.optimizer == "adamw":
        return torch.optim.AdamW(weights, weight_decay=decay, fused=True)
    # Fused SGD needs every weight to get its first gradient in the same step.
    fused = stage.views_per_step is None
    return torch.optim.SGD(weights, momentum=_SGD_MOMENTUM, weight_decay=decay, fused=fused)
