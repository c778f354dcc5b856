"""Starting, stopping, and losing a rank."""

import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import graphs
from graphs import FOREVER, build, expand
from harness import (
    INFER,
    assert_all_ended,
    call,
    cuts,
    eventually,
    infer,
    json_request,
    receive,
    send,
    stagepipe,
    the_error,
)
from server import MPICH, Server, command

pytestmark = pytest.mark.usefixtures("no_file_is_left")


def start_slow_request(server, turns):
    """Returns its connection once rank 1 is working on it."""
    pending = send(server, "POST", INFER, json_request(expand(5, turns=turns)))
    eventually(lambda: server.ranks()[1]["value_map"]["current_bytes"] > 0)
    return pending


def assert_answered(pending):
    status, reply = receive(pending)
    assert (status, reply["outputs"][0]["data"]) == (200, [5])


def test_stop_drains_then_ends_everything(expander, plain):
    with Server(expander, *cuts("big"), ranks=2, plain=plain) as server:
        pending = start_slow_request(server, 2_000_000)
        stagepipe("stop", "--url", server.url)
        assert_answered(pending)
        assert "no server answers" in the_error(stagepipe("report", "--url", server.url, status=1))
        assert server.process.wait() == 0
        assert_all_ended(server.family)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_drains_and_leaves_nothing(expander, number):
    with Server(expander, *cuts("big"), ranks=2) as server:
        pending = start_slow_request(server, 3_000_000)
        os.killpg(server.process.pid, number)  # As a terminal does.
        eventually(lambda: call(server, "GET", "/v2/health/ready")[0] == 400)
        assert call(server, "POST", INFER, json_request(expand(1)))[0] == 503
        assert_answered(pending)
        assert server.process.wait() == 0
        assert_all_ended(server.family)


def test_a_second_ctrl_c_drops_a_request_that_never_ends(expander):
    with Server(expander, *cuts("big"), ranks=2) as server:
        pending = start_slow_request(server, FOREVER)
        eventually(
            lambda: server.process.send_signal(signal.SIGINT) or server.process.poll() is not None
        )
        assert receive(pending) == (503, {"error": "stagepipe is stopping"})
        assert_all_ended(server.family)


def test_ctrl_c_to_plain_mpirun_leaves_nothing(perceptron):
    with Server(perceptron, ranks=3, plain=True) as server:
        os.killpg(server.process.pid, signal.SIGINT)
        server.process.wait()
        assert_all_ended(server.family)


def test_a_killed_rank_ends_plain_mpirun(expander):
    with Server(expander, *cuts("big", "same"), ranks=3, plain=True) as server:
        os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
        assert server.process.wait() != 0
        assert_all_ended(server.family)


def test_a_frozen_rank_is_named_and_ends_plain_mpirun(expander):
    with Server(
        expander, *cuts("big", "same"), "--heartbeat-timeout", 2, ranks=3, plain=True
    ) as server:
        os.kill(server.ranks()[1]["pid"], signal.SIGSTOP)
        report = send(server, "GET", "/api/v1/memory")
        status, reply = call(server, "POST", INFER, json_request(expand(1)))
        assert status == receive(report)[0] == 503
        assert reply["error"].startswith(f"rank 1 on {socket.gethostname()} has not answered")
        assert server.process.wait() == 1
        assert_all_ended(server.family)


def test_a_frozen_rank_0_ends_plain_mpirun(perceptron):
    with Server(perceptron, "--heartbeat-timeout", 1, ranks=2, plain=True) as server:
        os.kill(server.ranks()[0]["pid"], signal.SIGSTOP)
        assert server.process.wait() == 1
        assert "has not heard from rank 0" in server.log()
        assert_all_ended(server.family)


def test_a_long_step_is_not_taken_for_a_frozen_rank(expander):
    with Server(
        expander, *cuts("big"), "--heartbeat-timeout", 1, "--step-timeout", 3, ranks=2
    ) as server:
        assert receive(start_slow_request(server, FOREVER))[0] == 504
        assert infer(server, expand(2))["low"] == 2


def test_killing_the_coordinator_leaves_no_rank(expander):
    with Server(expander, *cuts("big"), ranks=2) as server:
        pending = start_slow_request(server, FOREVER)
        scratch = Path(psutil.Process(server.ranks()[0]["pid"]).cmdline()[3])
        assert scratch.is_dir() if MPICH else any(scratch.iterdir())
        server.process.kill()
        assert_all_ended(server.family)
        assert not scratch.exists()
        pending.close()


def bad_model(kind, path):
    if kind == "truncated":
        os.truncate(graphs.perceptron(path), 40_000)
    elif kind == "not an ONNX model":
        path.write_text("just some notes\n")
    elif kind == "Teleport":
        build(path, "g (float[2] x) => (float[2] y) { a = Neg(x)\n y = local.Teleport(a) }")
    elif kind == "does not fit":
        graphs.perceptron(path, layers=3, width=3000)
    return path


@pytest.mark.parametrize(
    "kind", ["No such file", "truncated", "not an ONNX model", "Teleport", "does not fit"]
)
def test_a_bad_model_ends_the_job_with_one_message(path, plain, kind):
    arguments = ["serve", bad_model(kind, path), "--listen", ":0", "--memory", "85MiB"]
    result = stagepipe(*arguments, ranks=3, plain=plain, status=3 if kind == "does not fit" else 2)
    assert kind in the_error(result)
    assert "model.onnx" in the_error(result)
    assert result.stdout == ""


def test_a_busy_port_ends_the_job_with_one_message(perceptron, plain):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = stagepipe("serve", perceptron, "--listen", address, ranks=3, plain=plain, status=2)
    assert f"cannot listen on http://{address}: Address already in use" in the_error(result)


@pytest.mark.parametrize("launcher", ["reads late", "never reads", "is gone"])
def test_a_failing_rank_lives_until_its_launcher_has_read_why(launcher):
    """A busy mpirun may see the exit first, and then drops the message."""
    with subprocess.Popen(
        command(["serve", "m.onnx", "--nonsense"]),
        stderr=subprocess.PIPE,
        env=os.environ | {"OMPI_COMM_WORLD_RANK": "0"},
    ) as rank:
        assert select.select([rank.stderr], [], [], 60)[0]
        with pytest.raises(subprocess.TimeoutExpired):
            rank.wait(0.5)
        if launcher == "reads late":
            assert b"--nonsense" in rank.stderr.read()
        elif launcher == "is gone":
            rank.stderr.close()
        assert rank.wait(60) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--nonsense"], "--nonsense"),
        (["--memory", "lots"], "--memory: 'lots' is not a size"),
        (["--memory", "1g,1g"], "2 sizes for 3 ranks"),
        (["--dim", "batch=2"], "no input dimension named 'batch'; it has 'rows'"),
        (["--cut-after", "nowhere"], "no node named 'nowhere'"),
    ],
)
def test_bad_usage_ends_the_job_with_one_message(perceptron, plain, options, words):
    result = stagepipe("run", perceptron, "--random", 1, *options, ranks=3, plain=plain, status=2)
    assert words in the_error(result)


def test_a_hostfile_places_the_ranks(perceptron, tmp_path):
    hostfile = tmp_path / "hosts"
    hostfile.write_text("localhost slots=2\n")
    only_this_host = os.environ | {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm",
        "PRTE_MCA_plm_ssh_agent": "false",
    }
    stagepipe(
        "run",
        perceptron,
        "--random",
        2,
        "--verify",
        "--hostfile",
        hostfile,
        ranks=2,
        env=only_this_host,
    )
    result = stagepipe(
        "run", perceptron, "--random", 2, "--hostfile", tmp_path / "none", ranks=2, status=2
    )
    assert "cannot read hostfile" in the_error(result)


def test_report_puts_the_estimate_beside_the_measured_peak(perceptron):
    with Server(perceptron, ranks=2) as server:
        heading, *rows = stagepipe("report", "--url", server.url).stdout.splitlines()
        ranks = json.loads(stagepipe("report", "--json", "--url", server.address).stdout)["ranks"]
    assert heading.split()[:4] == ["rank", "weights", "estimate", "peak"]
    for row, rank in zip(rows, ranks, strict=True):
        assert f"{rank['estimated_bytes'] / 2**20:.1f} MiB" in row
        assert f"{rank['pid']} on {socket.gethostname()}" in row


def test_ctrl_c_during_run_leaves_only_whole_outputs(perceptron, tmp_path):
    output = tmp_path / "out"
    arguments = ["run", perceptron, "--random", 10**6, "--dim", "rows=500", "--output", output]
    with subprocess.Popen(
        command(arguments, 2), stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        eventually((output / "random_20.npz").exists)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        log = process.communicate()[1]
    files = list(output.iterdir())
    assert process.returncode == 1
    assert f"interrupted; {10**6 - len(files)} inputs not run, from 'random_{len(files)}' on" in log
    assert all(np.load(file)["y"].shape == (500, 64) for file in files)
    assert_all_ended(family)
