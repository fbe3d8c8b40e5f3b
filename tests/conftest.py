import os
import signal
import warnings
from pathlib import Path

import pytest
import SimpleITK as sitk
from hypothesis import settings

from mvcnet.cli import main
from mvcnet.tables import write_table
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.demo.synthetic import chest_zip
from tests.support import phantoms
from tests.support.services import Missing

pytest.register_assert_rewrite("tests.support.checks")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

TINY_RECIPE = """
name = "phantoms"
views = { names = ["axial", "coronal", "xz_plus"], pixels = 16, margin_mm = 12 }
[architecture]
hu_windows = [[-1000, 800]]
blocks = [{ channels = 8, kernel = 3, padding = 1, pool = true }, { channels = 8, kernel = 3, pool = true }]
projector = [16, 8]
[[stages]]
mixed_precision = false
objective = "contrastive"
epochs = 3
batch_size = 10
optimizer = "sgd"
learning_rate = 0.01
temperature = 0.3
augmentation = { shift_mm = 0.5, noise_hu = 10 }
[[stages]]
mixed_precision = false
objective = "supervised"
epochs = 15
batch_size = 10
optimizer = "sgd"
learning_rate = 0.03
"""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """What needs a missing program or the real data is skipped; in CI it fails instead."""
    if (
        call.excinfo
        and call.excinfo.errisinstance(Missing)
        and not os.environ.get("MVCNET_TEST_ALL")
    ):
        reason = str(call.excinfo.value)
        call.excinfo = pytest.CallInfo.from_call(lambda: pytest.skip(reason), call.when).excinfo
    return (yield)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test reads the developer's settings or library, or leaves settings to the next."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("MVCNET_") or "_TEST_" in k}
    monkeypatch.setattr(os, "environ", kept | {"MVCNET_DATA_DIR": str(tmp_path / "default-data")})
    warnings.filterwarnings("ignore", module="pydicom|highdicom")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("MVCNET_TEST_DATA")):
        raise Missing("MVCNET_TEST_DATA is not set; see docs/development.md")
    return Path(folder)


@pytest.fixture(scope="session")
def lidc(real_data):
    return real_data / "lidc-0003"


@pytest.fixture(scope="session")
def chest(tmp_path_factory):
    """The synthetic chest, as a zip."""
    (path := tmp_path_factory.mktemp("chest") / "chest.zip").write_bytes(chest_zip())
    return path


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """Shared, so no test adds to its library."""
    with running_gateway(tmp_path_factory.mktemp("gateway")) as running:
        yield running


@pytest.fixture
def client(gateway):
    with Client(gateway.url) as connected:
        yield connected


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        found = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture(scope="session")
def phantom_table(tmp_path_factory):
    """Forty synthetic lesions of four classes, and a tiny recipe beside them."""
    folder, rows = tmp_path_factory.mktemp("phantoms"), []
    for number in range(40):
        kind, diameter = ("solid", "calcified", "shell", "rod")[number % 4], 8 + number % 7
        sitk.WriteImage(
            phantoms.volume(phantoms.blob(kind, diameter, number), size=44),
            folder / f"{number}.mha",
        )
        center = dict(zip(("x_mm", "y_mm", "z_mm"), phantoms.CENTER, strict=True))
        rows.append(
            {
                "patient_id": f"p{number // 2}",
                "scan": f"{number}.mha",
                **center,
                "diameter_mm": diameter,
                "label": kind,
            }
        )
    write_table(folder / "lesions.csv", rows)
    (folder / "tiny.toml").write_text(TINY_RECIPE)
    return folder / "lesions.csv"


@pytest.fixture(scope="session")
def four_class_model(phantom_table, tmp_path_factory):
    """A three-view model, trained and exported through the commands."""
    folder = tmp_path_factory.mktemp("four-class")
    recipe, table = str(phantom_table.with_name("tiny.toml")), str(phantom_table)
    assert main(["train", table, "--recipe", recipe, "-o", str(folder / "run")]) == 0
    assert (
        main(["export", str(folder / "run"), "--lesions", table, "-o", str(folder / "model")]) == 0
    )
    return folder / "model"
