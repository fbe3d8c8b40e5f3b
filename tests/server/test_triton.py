"""The committed model repository in a real tritonserver."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import onnxruntime

from mvcnet.model import read_manifest, shipped_repository
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.demo.synthetic import NODULES
from mvcnet_server.library.index import SearchIndex
from tests.support import services
from tests.support.checks import assert_problem, assert_same_numbers, refused
from tests.support.services import wait_until


def assert_prepared_for_a_gpu(model_url):
    """Triton has parsed the settings that its backend reads, and met no size that was not warm."""
    config = httpx.get(f"{model_url}/config").json()
    accelerators = config["optimization"]["execution_accelerators"]["gpu_execution_accelerator"]
    assert accelerators == [{"name": "cuda", "parameters": {"use_tf32": "0"}}]
    assert config["parameters"]["cudnn_conv_algo_search"] == {"string_value": "1"}
    (stats,) = httpx.get(f"{model_url}/stats").json()["model_stats"]
    sizes_run = {batch["batch_size"] for batch in stats["batch_stats"]}
    assert sizes_run == {sample["batch_size"] for sample in config["model_warmup"]}


def test_triton_gives_the_embedded_numbers_and_the_gateway_outlives_it(
    client, chest, cli, tmp_path, four_class_model
):
    triton = services.triton(shipped_repository(), tmp_path)
    expected = client.diagnose(chest, NODULES).lesions
    with (
        running_gateway(tmp_path, triton=triton.address) as gateway,
        Client(gateway.url, retries=0) as remote,
    ):
        assert_problem(httpx.get(f"{gateway.url}/readyz"), 503, "engine_unavailable")
        with triton:
            wait_until(lambda: httpx.get(f"{gateway.url}/readyz").is_success)
            assert remote.model().runtime["engine"] == "Triton"
            remote.diagnose(chest, NODULES[:1], include=["evidence"])
            for graph in remote.model().graphs:
                assert_prepared_for_a_gpu(f"{triton.url}/v2/models/{graph.name}")
            with ThreadPoolExecutor(8) as pool:
                for diagnosis in pool.map(lambda _: remote.diagnose(chest, NODULES * 35), range(8)):
                    for found, wanted in zip(diagnosis.lesions, expected * 35, strict=True):
                        assert_same_numbers(found, wanted)
            assert "they agree" in cli("check", "--triton", triton.address)
            other = cli(
                "check",
                "--triton",
                triton.address,
                "--model-repository",
                four_class_model,
                status=1,
            )
            assert f"has not loaded version {read_manifest(four_class_model).version}" in other
        with refused("engine_unavailable"):
            remote.diagnose(chest, NODULES)
        assert [httpx.get(gateway.url + path).status_code for path in ("/healthz", "/readyz")] == [
            200,
            503,
        ]
        with triton, Client(gateway.url, retries=5) as patient:
            assert_same_numbers(patient.diagnose(chest, NODULES).lesions[0], expected[0])


def test_old_and_new_models_share_one_triton(cli, tmp_path, four_class_model):
    shared, fused = tmp_path / "shared", tmp_path / "fused"
    shutil.copytree(shipped_repository(), shared)
    cli("add-to-triton", four_class_model, shared)
    with services.triton(shared, tmp_path) as triton:
        for repository in (shipped_repository(), four_class_model):
            assert "they agree" in cli(
                "check", "--triton", triton.address, "--model-repository", repository
            )
    cli("export", four_class_model, "--fused", "-o", fused)
    with services.triton(fused, tmp_path / "again") as triton:
        assert "they agree" in cli(
            "check", "--triton", triton.address, "--model-repository", four_class_model
        )
        (stats,) = httpx.get(f"{triton.url}/v2/models/mvcnet_fused/stats").json()["model_stats"]
        assert stats["inference_count"] == 1 + 36 + 64 + len(NODULES)  # the warm-up, and the check


def test_asking_for_a_gpu_gives_one_or_an_error(cli):
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        assert "on cuda" in cli("check")
    else:
        assert "A GPU was asked for" in cli("check", status=1)
        with refused("invalid_settings", "FAISS sees none"):
            SearchIndex(8, "cuda")
