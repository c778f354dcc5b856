"""Each way to install does the main job, for an ordinary user who cannot see the checkout."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import graphs
from harness import assert_same, infer, unsplit
from hosts import Cluster, why_unavailable
from hosts.host import DISK
from repositories import GRPC
from server import ROOT, Server
from text_models import chat_folder
from zoo import download

NOBODY = 65534
USER = Path(__file__).with_name("wheel_user.py")
pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


def check(*words, **options):
    return subprocess.check_output(list(map(str, words)), text=True, **options)


@pytest.fixture(scope="module")
def packages():
    download("Xenova/all-MiniLM-L6-v2", "config.json")
    return check(ROOT / "deploy" / "package.sh").splitlines()


@pytest.fixture(scope="module")
def wheel():
    return Path(check(ROOT / "deploy" / "package.sh", "wheel").strip())


@pytest.fixture(scope="module")
def python():
    """One that a stranger can see, and the test hosts too."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        prefix, file = Path(folder, "python"), Path(folder, "environment.yml")
        file.write_text("channels: [conda-forge]\ndependencies: [python=3.13]\n")
        script = 'source "$0/deploy/toolchain.sh" && create_environment "$1" "$2"'
        check("bash", "-c", script, ROOT, prefix, file)
        yield prefix / "bin" / "python"


@pytest.fixture
def home():
    if reason := why_unavailable():
        pytest.skip(f"NOT TESTED: {reason}")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def as_stranger(home, *variables):
    """Words to put before a command."""
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT]
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    clean = ["env", "-C", home, *variables, f"HOME={home}", "PATH=/usr/local/bin:/usr/bin:/bin"]
    return list(map(str, [*hide, *user, *clean]))


def assert_does_the_main_job(home, prefix, carries_onnxruntime=True):
    stranger, program = as_stranger(home, "-i"), prefix / "bin" / "stagepipe"
    assert re.search(r"build \w+.*Open MPI.*ONNX Runtime", check(*stranger, program, "--version"))
    model, inputs = graphs.perceptron(home / "model.onnx"), {"x": graphs.floats(3, 64)}
    with Server(model, *GRPC, ranks=3, wrapper=stranger, program=program) as server:
        assert_same(infer(server, inputs), unsplit(model)(inputs))
    # ONNX Runtime's telemetry would have left its store here.
    assert not list(home.glob(".cache/Microsoft"))
    assert "ONNX Runtime 1.32" in check(*stranger, program, "--version")
    assert (prefix / "lib/stagepipe/LICENSE").exists() == carries_onnxruntime
    mpirun = [prefix / "bin" / "mpirun", "-n", 2, "--oversubscribe", "--mca", "btl", "self,sm"]
    assert "2 of 2 match" in check(
        *stranger, *mpirun, program, "run", model, "--random", 2, "--verify"
    )


def assert_python_does_the_main_job(home, python, package):
    check(python, "-m", "venv", home / "env")
    check(home / "env/bin/pip", "install", "--quiet", package, "onnx", "nbclient", "ipykernel")
    check(home / "env/bin/pip", "install", "--quiet", "--no-compile", "torch")
    assert_does_the_main_job(home, home / "env", carries_onnxruntime=False)
    user = [*as_stranger(home, "-i"), home / "env/bin/python", shutil.copy(USER, home)]
    names, chat = ["stagepipe", "onnxruntime", "onnx", "torch"], chat_folder(home / "chat")
    for order in (names, names[::-1]):
        assert check(*user, home / "model.onnx", chat, *order) == "Good morning, world\n"


def test_the_wheel(wheel, python, home):
    assert wheel.stat().st_size < 40e6
    assert re.search(r"-cp312-abi3-manylinux_2_(2\d|3[0-4])_", wheel.name)
    assert_python_does_the_main_job(home, python, wheel)
    notebook = Path(shutil.copy(ROOT / "examples" / "pipeline.ipynb", home))
    os.chown(notebook, NOBODY, NOBODY)
    (home / "model.onnx").unlink()
    jupyter = [home / "env/bin/jupyter-execute", "--inplace", notebook]
    check(*as_stranger(home, "-i"), *jupyter)
    assert "image/svg+xml" in notebook.read_text()


def test_pip_install_from_a_git_url(python, home):
    assert_python_does_the_main_job(home, python, f"git+file://{ROOT}")


def test_the_wheel_runs_on_two_hosts(wheel, python, home):
    check(python, "-m", "venv", home / "env")
    check(home / "env/bin/pip", "install", "--quiet", wheel)
    script = """import sys, stagepipe
with stagepipe.Pipeline(sys.argv[1], ranks=2, hostfile=sys.argv[2]) as pipeline:
    print(*(rank["host"] for rank in pipeline.report()["ranks"]))
    print(*pipeline.run(None, {"x": [[1] * 64]})[0][0])"""
    model = graphs.perceptron(home / "model.onnx")
    with Cluster(2) as cluster:
        for host in cluster.hosts:
            shutil.copytree(home / "env", host.disk / "home" / "env", symlinks=True)
        words = [DISK / "home/env/bin/python", "-c", script, cluster.put(model), cluster.hostfile]
        hosts, numbers = check(*cluster.first.wrapper(), *words).splitlines()
    assert hosts == "host0 host1"
    y = np.array([numbers.split()], "f4")
    assert_same({"y": y}, unsplit(model)({"x": np.ones((1, 64), "f4")}))


def test_the_conda_package(packages, home):
    channels = ["--override-channels", "-c", f"file://{packages[0]}", "-c", "conda-forge"]
    micromamba = ROOT / ".toolchain-package" / "bin" / "micromamba"
    place = ["--root-prefix", home / "mamba", "--prefix", home / "env"]
    trust = ["--ssl-verify", os.environ["SSL_CERT_FILE"]] if "SSL_CERT_FILE" in os.environ else []
    check(micromamba, "create", "--yes", *trust, *channels, *place, "stagepipe")
    assert_does_the_main_job(home, home / "env")


def test_the_archive_runs_wherever_it_is_moved(packages, home):
    check("tar", "-xf", packages[1], "-C", home)
    (prefix,) = home.iterdir()
    assert_does_the_main_job(home, prefix.rename(home / "moved"))


def test_the_archive_runs_on_two_hosts(packages, home):
    model, inputs = graphs.perceptron(home / "model.onnx"), {"x": graphs.floats(3, 64)}
    with Cluster(2) as cluster:
        for host in cluster.hosts:
            check("tar", "-xf", packages[1], "-C", host.disk / "home", "--strip-components=1")
        with cluster.serve(cluster.put(model), program=DISK / "home/bin/stagepipe") as server:
            assert [rank["host"] for rank in server.ranks()] == ["host0", "host1"]
            assert_same(infer(server, inputs), unsplit(model)(inputs))


def test_the_quickstart_in_a_clone_of_a_git_url(home):
    download("Xenova/all-MiniLM-L6-v2", "config.json")
    check("git", "clone", "--quiet", f"file://{ROOT}", home / "clone")
    check("chown", "-R", f"{NOBODY}:{NOBODY}", home)
    said = check(*as_stranger(home), "clone/deploy/quickstart.sh")
    assert "All 6 answers match" in said
    assert re.search(r"Paris.*tokens a second", said, re.S)
