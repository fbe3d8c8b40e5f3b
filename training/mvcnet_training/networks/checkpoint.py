"""A trained model as one safetensors file, which loads without running any code."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from mvcnet.errors import Code, refusal
from mvcnet.model import shipped_repository
from mvcnet.model.manifest import WEIGHTS_FILE
from mvcnet.saving import replacing
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.networks.gate import Gate

FORMAT_VERSION = "1"
CHECKPOINT_FILE = "model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """All of a trained model's networks."""

    network: MVCNet
    gate: Gate | None = None

    @property
    def modules(self) -> nn.Module:
        """The networks as one module, whose state is what a file holds."""
        return nn.ModuleDict({"network": self.network} | ({"gate": self.gate} if self.gate else {}))

    def save(self, path: Path) -> None:
        """Write the file, whole or not at all."""
        metadata = {
            "mvcnet_checkpoint_version": FORMAT_VERSION,
            "blueprint": self.network.blueprint.model_dump_json(),
        }
        with replacing(path) as partial:
            save_file(self.modules.state_dict(), partial, metadata)


def load_checkpoint(name: str | Path) -> Checkpoint:
    """Load a file, a training run's folder, a model repository, or the word "shipped"."""
    path = shipped_repository() if name == "shipped" else Path(name)
    if path.is_dir():
        path /= WEIGHTS_FILE if (path / WEIGHTS_FILE).exists() else CHECKPOINT_FILE
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if (version := metadata.get("mvcnet_checkpoint_version")) != FORMAT_VERSION:
            raise ValueError(f"its format is {version}, and this release reads {FORMAT_VERSION}")
        blueprint = Blueprint.model_validate_json(metadata["blueprint"])
        weights = load_file(path)
        has_gate = any(key.startswith("gate.") for key in weights)
        checkpoint = Checkpoint(
            MVCNet(blueprint), Gate(blueprint.recipe.views) if has_gate else None
        )
        checkpoint.modules.eval().load_state_dict(weights)
    except (OSError, SafetensorError, ValidationError, ValueError, KeyError, RuntimeError) as error:
        raise refusal(
            Code.INVALID_MODEL, f"{path} is not a checkpoint of `mvcnet train`: {error}."
        ) from error
    return checkpoint
