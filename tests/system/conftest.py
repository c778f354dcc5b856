import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphs
from server import BUILD, ROOT

sys.path.append(str(BUILD / "python"))
pytest.register_assert_rewrite("harness")


@pytest.fixture(params=[False, True], ids=["ranks", "mpirun"])
def plain(request):
    """Both ways to start: with --ranks, and under plain mpirun."""
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def perceptron(path):
    return graphs.perceptron(path)


@pytest.fixture
def expander(path):
    return graphs.expander(path)


@pytest.fixture
def no_file_is_left():
    from harness import eventually

    def mpi_files():
        return {
            *Path("/dev/shm").iterdir(),
            *Path("/tmp").glob("ompi.*"),
            *Path("/tmp").glob("prte.*"),
        }

    before = mpi_files()
    yield
    new = mpi_files() - before  # Those of a test that runs beside this one go too, in time.
    eventually(lambda: not new & mpi_files(), seconds=120)


@pytest.fixture
def software_gpu(monkeypatch):
    """Makes Mesa's software driver the only one, and allows it. Gives its manifest."""
    printed = subprocess.check_output([ROOT / "tests" / "software_gpu.sh"], text=True)
    monkeypatch.setenv("VK_DRIVER_FILES", printed.strip())
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    return Path(printed.strip())


@pytest.fixture
def mock_gpus(software_gpu, tmp_path, monkeypatch):
    """Two discrete GPUs, "first" and "second", beside the software one."""
    manifest = json.loads(software_gpu.read_text())
    real = software_gpu.parent / manifest["ICD"]["library_path"]
    monkeypatch.setenv("MOCK_GPU_DRIVER", str(real))
    for name in ("first", "second"):
        shutil.copy(BUILD / "lib" / "libmock_gpu.so", tmp_path / f"{name}.so")
        manifest["ICD"]["library_path"] = str(tmp_path / f"{name}.so")
        (tmp_path / f"{name}.json").write_text(json.dumps(manifest))
    drivers = [software_gpu, tmp_path / "first.json", tmp_path / "second.json"]
    monkeypatch.setenv("VK_DRIVER_FILES", ":".join(map(str, drivers)))
