"""The tutorial's own code, in its order, on the real nodules."""

import shlex
import sys
from contextlib import ExitStack

import httpx
import numpy as np
import pandas as pd
from PIL import Image

from mvcnet_server.demo.process import free_port
from tests.support.manual import code_blocks
from tests.support.services import Server


def test_the_tutorial(real_data, tmp_path, monkeypatch, cli):
    # The same nodules as `mvcnet dataset lidc` would write, under its names.
    (data := tmp_path / "data").mkdir()
    (data / "cubes").symlink_to(real_data / "lidc-cubes/cubes")
    nodules = pd.read_csv(real_data / "lidc-cubes/nodules.csv")
    nodules.rename(columns={"image": "scan"}).to_csv(data / "lesions.csv", index=False)
    monkeypatch.chdir(tmp_path)
    port, names = str(free_port()), {}
    with ExitStack() as cleanup:
        for language, code in code_blocks("tutorial.md"):
            code = code.replace("8081", port)
            if language == "python":
                exec(code, names)
            elif code.startswith("mvcnet serve"):
                command = [sys.executable, "-m", *shlex.split(code)]
                ready = f"http://127.0.0.1:{port}/readyz"
                cleanup.enter_context(
                    Server(
                        command, lambda ready=ready: httpx.get(ready).is_success, tmp_path / "log"
                    )
                )
            else:
                for line in code.replace("\\\n", "").splitlines():
                    cli(*shlex.split(line)[1:])
    count = len(names["results"])
    assert count > 100
    assert (names["embeddings"].shape, names["search_vectors"].shape) == ((count, 576), (count, 46))
    np.testing.assert_allclose(np.linalg.norm(names["search_vectors"], axis=1), 1, atol=1e-5)
    assert Image.open("lesions.png").size == (640, 480)
    assert names["scores"]["embeddings"] > names["scores"]["diameter"]
    neighbours = names["diagnosis"].lesions[0].similar
    assert len(neighbours) == 5
    assert {other.lesion_id for other in neighbours} <= set(names["others"]["lesion_id"])
    assert sorted(names["answer"].probabilities) == names["classes"]
    assert names["answer"].label == names["query"]["label"]
