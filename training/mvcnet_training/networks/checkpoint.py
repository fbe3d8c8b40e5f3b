"""A trained model as one safetensors file, which loads without running any code."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from mvcnet.errors import Code, refusal
from mvcnet.model import shipped_repository
from mvcnet.model.manifest import WEIGHTS_FILE
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.networks.gate import Gate
from mvcnet_training.networks.outliner import Outliner
from mvcnet_training.networks.value_check import ValueCheck

FORMAT_VERSION = "2"  # version 1 has no outliner and no attributes
CHECKPOINT_FILE = "model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """All of a trained model's networks."""

    network: MVCNet
    gate: Gate | None = None
    outliner: Outliner | None = None
    value_check: ValueCheck | None = None  # there is one where there is an outliner

    @property
    def modules(self) -> nn.Module:
        """The networks as one module, whose state is what a file holds."""
        return nn.ModuleDict({name: one for name, one in vars(self).items() if one is not None})

    def to_bytes(self) -> bytes:
        """Encode it as a checkpoint file."""
        metadata = {
            "mvcnet_checkpoint_version": FORMAT_VERSION,
            "blueprint": self.network.blueprint.model_dump_json(),
        }
        return save(self.modules.state_dict(), metadata)


def load_checkpoint(name: str | Path) -> Checkpoint:
    """Load a file, a training run's folder, a model repository, or the word "shipped"."""
    path = shipped_repository() if name == "shipped" else Path(name)
    if path.is_dir():
        path /= WEIGHTS_FILE if (path / WEIGHTS_FILE).exists() else CHECKPOINT_FILE
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        version = metadata.get("mvcnet_checkpoint_version")
        if version not in ("1", FORMAT_VERSION):
            raise ValueError(f"its format is {version}, and this release reads {FORMAT_VERSION}")
        blueprint = Blueprint.model_validate_json(metadata["blueprint"])
        weights = load_file(path)
        held = {key.partition(".")[0] for key in weights}
        checkpoint = Checkpoint(
            MVCNet(blueprint),
            Gate(blueprint.recipe.views) if "gate" in held else None,
            Outliner() if "outliner" in held else None,
            ValueCheck() if "value_check" in held else None,
        )
        checkpoint.modules.eval().load_state_dict(weights)
    except (OSError, SafetensorError, ValidationError, ValueError, KeyError, RuntimeError) as error:
        raise refusal(
            Code.INVALID_MODEL, f"{path} is not a checkpoint of `mvcnet train`: {error}."
        ) from error
    return checkpoint
