"""Regions in, diagnosis out. It knows nothing of HTTP: routes and commands call the same code."""

import base64
from collections.abc import Sequence
from typing import Protocol

from mvcnet.geometry import Array, Region, as_point
from mvcnet.model import MAX_BATCH_SIZE, Engine, Manifest
from mvcnet.reports.preview import png, view_sheet
from mvcnet.schema import (
    Diagnosis,
    LesionResult,
    ModelIdentity,
    Options,
    ScanFacts,
    SimilarLesion,
    View,
)
from mvcnet_server.inference.evidence import find_evidence
from mvcnet_server.telemetry import LESIONS, timed


class Searchable(Protocol):
    def similar(self, vector: Array, scan_hash: bytes, options: Options) -> list[SimilarLesion]: ...


class Diagnoser:
    def __init__(self, engine: Engine, lesions: Searchable) -> None:
        self._engine, self._lesions = engine, lesions

    def model(self) -> Manifest:
        return self._engine.manifest

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis:
        manifest = self.model()
        regions = [
            region.crop(manifest.views.cube_side_mm(region.diameter_mm)) for region in regions
        ]
        return Diagnosis(
            model=ModelIdentity(name=manifest.name, fingerprint=manifest.fingerprint),
            scan=ScanFacts(series_uid=None, spacing_mm=regions[0].grid.spacing_mm),
            lesions=[
                result
                for start in range(0, len(regions), MAX_BATCH_SIZE)
                for result in self._results(regions[start : start + MAX_BATCH_SIZE], start, options)
            ],
        )

    def _results(
        self, regions: Sequence[Region], before: int, options: Options
    ) -> list[LesionResult]:
        engine, classes, names = self._engine, self.model().classes, self.model().views.names
        with timed("model"):
            views_hu, outputs = engine.run_regions(regions)
        results = []
        for row, abstained in enumerate(engine.abstentions(regions, outputs)):
            region, embeddings = regions[row], outputs.embeddings[row].tolist()
            result = LesionResult(
                id=str(before + row + 1),
                center_lps_mm=as_point(region.center_lps_mm),
                diameter_mm=region.diameter_mm,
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
