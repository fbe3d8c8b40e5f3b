"""Asks a model about lesions: in the cube that is likely enough, and in the widest if not."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from mvcnet.errors import Code, LimitError, MvcnetError, refusal
from mvcnet.geometry import Region
from mvcnet.model import Manifest
from mvcnet.model.assessment import needs_more
from mvcnet.scan import Scan
from mvcnet.scan.base import CutLesion, CutsByIndex
from mvcnet.schema import Finding, Lesion, ModelIdentity, Options


@dataclass(frozen=True)
class Findings:
    """What a model found in each Region, and which model that was."""

    model: ModelIdentity
    lesions: Sequence[Finding]


@dataclass(frozen=True)
class Examined:
    """One lesion, with the Region that was enough for the model."""

    cut: CutLesion
    finding: Finding
    model: ModelIdentity


class Examiner(Protocol):
    """A model with its library, in this process or behind a gateway. It sees only Regions."""

    @property
    def manifest(self) -> Manifest:
        """The model, as it was when it last answered."""

    def examine(self, regions: Sequence[Region], options: Options) -> Findings:
        """Run the model on each Region, and search for similar lesions.

        Where a Region is too small, the finding abstains with `region_too_small`.
        """


def examine_each(
    examiner: Examiner,
    scan: Scan,
    requests: Iterable[CutsByIndex],
    options_of: Callable[[int], Options],
    identified: Callable[[int, Region], Region] = lambda _, region: region,
) -> Iterator[tuple[int, Examined | MvcnetError]]:
    """Examine lesions in their likely cubes, and then in the widest those that need more.

    The lesions of a request share their options. `identified` may tie a Region to another scan.
    The widest cubes are cut together at the end, so that the scan is not read again for each.
    """

    def ask(cuts: Mapping[int, CutLesion]) -> Findings:
        regions = [identified(index, cut.region) for index, cut in cuts.items()]
        return examiner.examine(regions, options_of(next(iter(cuts))))

    larger: dict[int, Lesion] = {}
    for cuts in requests:
        for index, answer in _answers(ask, cuts):
            cut = cuts[index]
            is_too_small = isinstance(answer, MvcnetError) and answer.code == Code.REGION_TOO_SMALL
            if is_too_small and isinstance(cut, CutLesion):
                place = cut.placement
                larger[index] = Lesion(
                    center_lps_mm=place.center_lps_mm, diameter_mm=place.diameter_mm
                )
            else:
                yield index, answer
    if larger:  # the manifest is read only now, since the cause may be a new model
        for cuts in scan.cut_each(larger, examiner.manifest.widest_side_mm):
            for index in list(cuts):  # emptied, to make room for the next group
                yield from _answers(ask, {index: cuts.pop(index)})


def check_same_model(model: ModelIdentity, fingerprint: str) -> None:
    """Refuse to put two models' answers under one model's name."""
    if model.fingerprint != fingerprint:
        raise refusal(Code.ENGINE_UNAVAILABLE, "The gateway changed its model. Run this again.")


def _answers(
    ask: Callable[[Mapping[int, CutLesion]], Findings], cuts: CutsByIndex
) -> Iterator[tuple[int, Examined | MvcnetError]]:
    """Ask about all at once; or one by one, if they pass a limit."""
    yield from ((index, cut) for index, cut in cuts.items() if isinstance(cut, MvcnetError))
    sound = {index: cut for index, cut in cuts.items() if isinstance(cut, CutLesion)}
    if not sound:
        return
    try:
        findings = ask(sound)
    except LimitError as error:
        plain = refusal(error.code, error.detail)  # a traceback would keep the voxels alive
        for index, cut in sound.items():
            yield from _answers(ask, {index: cut}) if len(sound) > 1 else [(index, plain)]
        return
    for (index, cut), finding in zip(sound.items(), findings.lesions, strict=True):
        yield index, too_small(finding) or Examined(cut, finding, findings.model)


def too_small(finding: Finding) -> MvcnetError | None:
    """The refusal for a finding whose Region was too small, if it was."""
    if finding.abstained and needs_more(finding.abstained):
        return refusal(Code.REGION_TOO_SMALL, finding.abstained.message)
    return None
