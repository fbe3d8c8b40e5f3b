"""Lets old and new models share one Triton server."""

import re
import shutil
from pathlib import Path

from mvcnet.model import read_manifest
from mvcnet.model.graphs import ENSEMBLE, FUSED


def add_to_triton(repository: Path, triton_repository: Path) -> str:
    """Copy a model beside others, with its version after each name.

    Triton's versions of one name share a config, so they could differ neither in shape nor in the
    versions that an ensemble calls.
    """
    manifest = read_manifest(repository)
    suffix = f"_{manifest.version}"
    fused = [FUSED] if manifest.graph_path(repository, FUSED).exists() else []
    for name in (*(graph.name for graph in manifest.graphs), *fused, ENSEMBLE):
        target = triton_repository / (name + suffix)
        if not (target / "config.pbtxt").exists():
            version = str(manifest.version)
            shutil.copytree(repository / name / version, target / version, dirs_exist_ok=True)
            config = (repository / name / "config.pbtxt").read_text()
            renamed = re.sub(
                r'^(name|\s+model_name): "(\w+)"', rf'\1: "\2{suffix}"', config, flags=re.M
            )
            (target / "config.pbtxt").write_text(renamed)
    return ENSEMBLE + suffix
