"""A trained model as one safetensors file, which loads without running any code."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from mvcnet.errors import Code, refusal
from mvcnet.model import Manifest, read_manifest, shipped_repository
from mvcnet.model.manifest import MANIFEST_FILE, WEIGHTS_FILE
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.networks.gate import Gate
from mvcnet_training.networks.outliner import Outliner
from mvcnet_training.networks.provenance import Provenance
from mvcnet_training.networks.value_check import ValueCheck
from mvcnet_training.recipes.recipe import NAMING_KEYS

FORMAT_VERSION = "2"  # version 1 has no outliner, attributes or provenance
CHECKPOINT_FILE = "model.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """All of a trained model's networks."""

    network: MVCNet
    gate: Gate | None = None
    outliner: Outliner | None = None
    value_check: ValueCheck | None = None  # there is one where there is an outliner
    provenance: Provenance | None = None

    @property
    def modules(self) -> nn.Module:
        """The networks as one module, whose state is what a file holds."""
        parts = vars(self).items()
        return nn.ModuleDict({name: one for name, one in parts if isinstance(one, nn.Module)})

    def to_bytes(self) -> bytes:
        """Encode it as a checkpoint file."""
        metadata = {
            "mvcnet_checkpoint_version": FORMAT_VERSION,
            "blueprint": self.network.blueprint.model_dump_json(),
        }
        if self.provenance:
            metadata["provenance"] = self.provenance.model_dump_json()
        return save(self.modules.state_dict(), metadata)


def checkpoint_path(name: str | Path) -> Path:
    """The file that a path, a run's folder, a model repository or the word "shipped" means."""
    path = shipped_repository() if name == "shipped" else Path(name)
    if path.is_dir():
        path /= WEIGHTS_FILE if (path / WEIGHTS_FILE).exists() else CHECKPOINT_FILE
    return path


def load_checkpoint(name: str | Path) -> Checkpoint:
    """Load a file, a training run's folder, a model repository, or the word "shipped"."""
    path = checkpoint_path(name)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        version = metadata.get("mvcnet_checkpoint_version")
        if version not in ("1", FORMAT_VERSION):
            raise ValueError(f"its format is {version}, and this release reads {FORMAT_VERSION}")
        blueprint = Blueprint.model_validate_json(metadata["blueprint"])
        if path.name == WEIGHTS_FILE and path.with_name(MANIFEST_FILE).exists():
            blueprint = _as_named_in(read_manifest(path.parent), blueprint)
        record, weights = metadata.get("provenance"), load_file(path)
        held = {key.partition(".")[0] for key in weights}
        checkpoint = Checkpoint(
            MVCNet(blueprint),
            Gate(blueprint.recipe.views) if "gate" in held else None,
            Outliner() if "outliner" in held else None,
            ValueCheck() if "value_check" in held else None,
            Provenance.model_validate_json(record) if record else None,
        )
        checkpoint.modules.eval().load_state_dict(weights)
    except (OSError, SafetensorError, ValidationError, ValueError, KeyError, RuntimeError) as error:
        raise refusal(
            Code.INVALID_MODEL, f"{path} is not a checkpoint of `mvcnet train`: {error}."
        ) from error
    return checkpoint


def _as_named_in(manifest: Manifest, blueprint: Blueprint) -> Blueprint:
    """An exported model's name, meaning and codes are those that stand in its manifest."""
    recipe, stated = blueprint.recipe, {one.name: one.code for one in manifest.attributes}
    attributes = {
        column: one.model_copy(update={"code": stated.get(one.name, one.code)})
        for column, one in recipe.attributes.items()
    }
    naming = {key: getattr(manifest, key) for key in NAMING_KEYS}
    named = recipe.model_copy(update=naming | {"attributes": attributes})
    return blueprint.model_copy(update={"recipe": named})
