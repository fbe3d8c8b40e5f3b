"""A pretraining step of the paper recipe, beside plain float32 PyTorch."""

from pathlib import Path

import torch

from benchmarks.baselines import PaperNetwork
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet.pipeline import cut_lesions
from mvcnet_training.data.examples import Example
from mvcnet_training.fitting.loop import run_stage
from mvcnet_training.fitting.loss import contrastive_loss
from mvcnet_training.networks.classifier import Blueprint, MVCNet, projector
from mvcnet_training.recipes.recipe import load_recipe

_STEPS = 8  # enough that building the projectors is a small part


def run(folder: Path) -> None:
    recipe, (scan, lesion) = load_recipe("paper"), scan_and_lesion(folder)
    examples = [
        Example("", "", cut_lesions(scan, [lesion], recipe.views.cube_side_mm).regions[0])
    ] * 64
    network = MVCNet(Blueprint(recipe=recipe, classes=("a", "b")))
    stage = recipe.stages[0].model_copy(update={"epochs": _STEPS})

    def plain() -> None:
        encoders = PaperNetwork()
        projectors = torch.nn.ModuleList(projector((4608, 2048, 2048, 128)) for _ in range(9))
        optimizer = torch.optim.SGD(
            [*encoders.parameters(), *projectors.parameters()], 0.1, 0.9, weight_decay=1e-4
        )
        for _ in range(_STEPS):
            embeddings = encoders.embed(torch.rand(64, 9, 224, 224))
            optimizer.zero_grad()
            contrastive_loss(
                torch.stack([p(e) for p, e in zip(projectors, embeddings, strict=True)], 1), 0.07
            ).backward()
            optimizer.step()

    def ours() -> None:
        run_stage(network, examples, stage, [0], state := folder / "state")
        state.unlink(missing_ok=True)

    title = f"{_STEPS} steps of 64 lesions, with set-up; only mvcnet also cuts the views"
    compare(title, {"plain PyTorch": plain, "mvcnet": ours}, rounds=2)
