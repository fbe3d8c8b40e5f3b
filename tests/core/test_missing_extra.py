from mvcnet.errors import missing_extra


def test_the_hint_keeps_a_gpu_install_on_its_gpu_wheels(tmp_path, monkeypatch):
    record = tmp_path / "onnxruntime_gpu-1.32.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    error = missing_extra(ModuleNotFoundError(name="psycopg"), "cpu,postgres")
    assert error.detail.endswith('pip install ".[gpu,postgres]"')
