"""`python -m benchmarks [SECTION ...]`: all sections but the soak, by default."""

import argparse
import importlib
import tempfile
import warnings
from pathlib import Path

from tests.support.services import Missing

SECTIONS = (
    "diagnosis",
    "inputs",
    "engine",
    "commands",
    "cohort",
    "viewer",
    "pacs",
    "node",
    "triton",
    "library",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=", ".join((*SECTIONS, "soak")))
    warnings.simplefilter("ignore")
    for section in parser.parse_args().sections or SECTIONS:
        print(f"\n## {section}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                importlib.import_module(f"benchmarks.sections.{section}").run(Path(folder))
            except Missing as reason:
                print(f"Not run: {reason}.")


main()
