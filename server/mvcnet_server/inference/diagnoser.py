"""Regions in, findings out. It knows nothing of HTTP: routes and commands call the same code."""

import base64
from collections.abc import Sequence
from typing import Protocol

from mvcnet.geometry import Array, Region
from mvcnet.model import Assessment, Engine, Manifest
from mvcnet.model.assessment import needs_more
from mvcnet.model.wording import summary, suspicion
from mvcnet.pipeline import Findings
from mvcnet.reports.preview import png, view_sheet
from mvcnet.schema import Finding, ModelIdentity, Options, SimilarLesion, View
from mvcnet_server.inference.evidence import find_evidence
from mvcnet_server.inference.turns import SharedTurns
from mvcnet_server.telemetry import LESIONS, timed


class Searchable(Protocol):
    """A library, or the reference lesions alone."""

    def similar(self, vector: Array, region: Region, options: Options) -> list[SimilarLesion]:
        """Find the lesions nearest to a Region's search vector, leaving out its own scan's."""


class Diagnoser:
    """The pipeline's examiner in this process: an engine, and lesions to search."""

    def __init__(self, engine: Engine, lesions: Searchable) -> None:
        self._engine, self._lesions = engine, lesions
        self._turns = SharedTurns(engine)
        self.manifest: Manifest = engine.manifest

    def examine(self, regions: Sequence[Region], options: Options) -> Findings:
        """Run the model on each Region, and search for similar lesions."""
        with timed("model"):
            assessments = self._turns.assess(regions)
        found = [self._finding(assessment, options) for assessment in assessments]
        identity = ModelIdentity(name=self.manifest.name, fingerprint=self.manifest.fingerprint)
        return Findings(identity, found)

    def _finding(self, assessment: Assessment, options: Options) -> Finding:
        outputs, abstention = assessment.outputs, assessment.abstention
        region, outline = assessment.region, assessment.outline
        classes, names = self.manifest.classes, self.manifest.views.names
        embeddings = zip(names, outputs["embeddings"].tolist(), strict=True)
        scales, attributes = self.manifest.attributes, assessment.attributes(self.manifest)
        finding = Finding(
            label=None,
            probabilities=None,
            abstained=abstention,
            measured=assessment.measured,
            attributes=attributes,
            summary=summary(scales, attributes, assessment.measured),
            suspicion=suspicion(scales, attributes),
            views=[View(name=name, embedding=embedding) for name, embedding in embeddings],
            search_vector=outputs["search_vector"].tolist(),
            similar=[],
        )
        if abstention is None:
            probabilities = outputs["probabilities"]
            finding.label = classes[probabilities.argmax()]
            finding.probabilities = dict(zip(classes, probabilities.tolist(), strict=True))
            if options.similar:
                with timed("search"):
                    vector = outputs["search_vector"]
                    finding.similar = self._lesions.similar(vector, region, options)
            if "evidence" in options.include:
                with timed("evidence"):
                    finding.evidence = find_evidence(self._engine, assessment)
        if "outline" in options.include and outline:
            finding.outline = outline.polygons(region.grid)
        if "preview" in options.include:
            finding.preview = base64.b64encode(png(view_sheet(names, assessment.views_hu))).decode()
        if not needs_more(abstention):  # or it would count again when it is cut wider
            LESIONS.labels(abstention.code if abstention else "answered").inc()
        return finding
