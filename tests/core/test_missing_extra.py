from mvcnet.errors import missing_extra


def test_the_hint_keeps_a_gpu_install_on_its_gpu_wheels(tmp_path, monkeypatch):
    record = tmp_path / "onnxruntime_gpu-1.32.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    error = missing_extra(ModuleNotFoundError(name="psycopg"), "cpu,postgres")
    assert error.detail.endswith('pip install ".[gpu,postgres]"')


def test_the_hint_names_a_python_on_which_the_extra_installs(monkeypatch):
    error = ModuleNotFoundError(name="onnxruntime")
    monkeypatch.setattr("sys.version_info", (3, 15, 0))
    assert "with Python 3.14" in missing_extra(error, "cpu").detail
