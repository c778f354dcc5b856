from pathlib import Path

import pytest

import graphs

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
