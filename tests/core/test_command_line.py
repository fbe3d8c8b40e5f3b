"""What all subcommands of `mvcnet` share."""

import os
import subprocess
import sys

import pytest

from mvcnet.cli import main


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_stops_early_is_no_error_to_print(unbuffered, gateway):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with open(writing_end, "wb") as output:
        done = subprocess.run(
            [sys.executable, "-m", "mvcnet", "library", "list", "--server", gateway.url],
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert done.returncode == 141  # as a shell reports SIGPIPE
    assert done.stderr in (b"", b"0 in all.\n")


@pytest.mark.parametrize("center", ["-78", "-78,18"])
def test_a_centre_that_lacks_numbers_says_so_once(center, capsys):
    assert main(["diagnose", "ct", "--center-lps-mm", center]) == 1
    expected = "mvcnet: center_lps_mm: Too few values were given. [invalid_lesion]\n"
    assert capsys.readouterr().err == expected
