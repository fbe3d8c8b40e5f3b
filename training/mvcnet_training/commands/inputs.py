"""What `train` and `evaluate` both make of their arguments."""

import hashlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from mvcnet.errors import Code, refusal
from mvcnet.geometry import CubeSide
from mvcnet.saving import Output
from mvcnet.tables import read_lesion_table
from mvcnet_training.data.examples import Example, load_examples, room_for
from mvcnet_training.data.labels import check_mapping, parse_mapping, relabelled
from mvcnet_training.data.patients import with_patients_merged
from mvcnet_training.data.wrong_points import Background, load_backgrounds
from mvcnet_training.evaluation.overlap import Seen
from mvcnet_training.fitting.classifier import numeric_columns
from mvcnet_training.fitting.model import OutlinerChoice, Setup
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.graphs import fingerprint_of
from mvcnet_training.networks.outliner import OUTLINER_SPEC
from mvcnet_training.networks.provenance import Origin
from mvcnet_training.recipes.recipe import NAMING_KEYS, Recipe, load_recipe


@dataclass(frozen=True)
class Inputs:
    """A recipe, its lesions, and all else that training takes."""

    recipe: Recipe
    examples: Sequence[Example]
    setup: Setup
    seen: Seen  # by the initial model

    @property
    def origin(self) -> Origin:
        """Hash them, whatever the order of the table's rows."""
        setup = self.setup
        initial = fingerprint_of(setup.initial) if setup.initial else None
        method = self.recipe.model_dump_json(exclude=NAMING_KEYS), initial, setup.outliner
        scans = sorted(background.scan.scan_hash for background in setup.backgrounds)
        lesions = sorted(map(_described, self.examples))
        return Origin(recipe=_hashed(method), table=_hashed((lesions, scans)))


def _described(example: Example) -> str:
    region = example.region
    place = region.scan_hash, region.center_lps_mm.round(2).tolist(), region.diameter_mm
    inside = None if example.mask is None else round(float(example.mask.sum(dtype=float)))
    return repr((example.patient_id, place, example.label, example.numbers, inside))


def _hashed(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def checked_output(args: Namespace, command: str, name: str) -> Output:
    """One entry of the output folder, which is refused now if it may not be replaced later."""
    named = (getattr(args, key, None) for key in ("table", "annotations", "background"))
    output = Output(args.output / name, command, args.overwrite, list(filter(None, named)))
    output.check()
    return output


def load_inputs(args: Namespace) -> Inputs:
    """Read the recipe, the initial model and the tables that the arguments name."""
    if args.init and (args.views or getattr(args, "view_counts", None)):
        raise refusal(Code.INVALID_SETTINGS, "A model given with --init keeps its own views.")
    initial = load_checkpoint(args.init) if args.init else None
    name = args.recipe or ("finetune" if initial else "lidc")
    recipe = load_recipe(name, initial.network.blueprint.recipe if initial else None)
    recipe = recipe.with_views(args.views or len(recipe.views.names))
    recipe = recipe.named(args.name, args.description)
    outliner = _outliner_choice(args, recipe, can_inherit=bool(initial and initial.outliner))
    room = room_for(recipe.views, None if outliner == "none" else OUTLINER_SPEC)
    examples, backgrounds = load_tables(args, recipe, room, with_masks=outliner != "none")
    setup = Setup(args.output / "stages", outliner, backgrounds, initial)
    return Inputs(recipe, examples, setup, Seen.by(args.init, initial) if initial else Seen())


def load_tables(
    args: Namespace, recipe: Recipe, room: CubeSide, with_masks: bool, classes: Sequence[str] = ()
) -> tuple[list[Example], list[Background]]:
    """Cut the lesions and the whole scans, with their labels mapped and their patients merged."""
    mapping = parse_mapping(args.labels)
    examples = load_examples(args.table, room, numeric_columns(recipe), args.scans, with_masks)
    check_mapping(examples, mapping)
    backgrounds = load_backgrounds(args.background) if args.background else []
    return with_patients_merged(relabelled(examples, mapping, classes), backgrounds)


def _outliner_choice(args: Namespace, recipe: Recipe, can_inherit: bool) -> OutlinerChoice:
    has_masks = any("mask" in row.cells for row in read_lesion_table(args.table))
    if args.outliner == "train" and not has_masks:
        raise refusal(Code.INVALID_TABLE, "Training an outliner takes a table with a mask column.")
    if args.outliner == "inherit" and not can_inherit:
        raise refusal(
            Code.INVALID_SETTINGS, "Only --init with a model that has an outliner gives one."
        )
    if args.outliner:
        return cast("OutlinerChoice", args.outliner)
    if recipe.outliner and has_masks:
        return "train"
    return "inherit" if can_inherit else "none"
