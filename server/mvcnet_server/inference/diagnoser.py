"""Regions in, findings out. It knows nothing of HTTP: routes and commands call the same code."""

import base64
from collections.abc import Sequence
from typing import Protocol

from mvcnet.geometry import Array, Region
from mvcnet.model import MAX_BATCH_SIZE, Engine, Manifest
from mvcnet.pipeline import Findings
from mvcnet.reports.preview import png, view_sheet
from mvcnet.schema import Finding, ModelIdentity, Options, SimilarLesion, View
from mvcnet_server.inference.evidence import find_evidence
from mvcnet_server.telemetry import LESIONS, timed


class Searchable(Protocol):
    """A library, or the reference lesions alone."""

    def similar(self, vector: Array, scan_hash: bytes, options: Options) -> list[SimilarLesion]:
        """Find the lesions nearest to a search vector, leaving out those of its own scan."""


class Diagnoser:
    """The pipeline's examiner in this process: an engine, and lesions to search."""

    def __init__(self, engine: Engine, lesions: Searchable) -> None:
        self._engine, self._lesions = engine, lesions
        self.manifest: Manifest = engine.manifest

    def examine(self, regions: Sequence[Region], options: Options) -> Findings:
        """Run the model on each Region, and search for similar lesions."""
        manifest = self.manifest
        regions = [r.crop(manifest.views.cube_side_mm(r.diameter_mm)) for r in regions]
        found = []
        for start in range(0, len(regions), MAX_BATCH_SIZE):
            found += self._examine_batch(regions[start : start + MAX_BATCH_SIZE], options)
        return Findings(ModelIdentity(name=manifest.name, fingerprint=manifest.fingerprint), found)

    def _examine_batch(self, regions: Sequence[Region], options: Options) -> list[Finding]:
        engine, classes, names = self._engine, self.manifest.classes, self.manifest.views.names
        with timed("model"):
            views_hu, outputs = engine.run_regions(regions)
        results = []
        for row, abstained in enumerate(engine.abstentions(regions, outputs)):
            region, embeddings = regions[row], outputs.embeddings[row].tolist()
            result = Finding(
                label=None,
                probabilities=None,
                abstained=abstained,
                views=[View(name=n, embedding=e) for n, e in zip(names, embeddings, strict=True)],
                search_vector=outputs.search_vectors[row].tolist(),
                similar=[],
            )
            if abstained is None:
                result.label = classes[outputs.probabilities[row].argmax()]
                result.probabilities = dict(
                    zip(classes, outputs.probabilities[row].tolist(), strict=True)
                )
                if options.similar:
                    with timed("search"):
                        result.similar = self._lesions.similar(
                            outputs.search_vectors[row], region.scan_hash, options
                        )
                if "evidence" in options.include:
                    with timed("evidence"):
                        result.evidence = find_evidence(
                            engine, views_hu[row], region.diameter_mm, outputs, row
                        )
            if "preview" in options.include:
                result.preview = base64.b64encode(png(view_sheet(names, views_hu[row]))).decode()
            LESIONS.labels(abstained.code if abstained else "answered").inc()
            results.append(result)
        return results
