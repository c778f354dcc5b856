"""Losing ranks on one host. test_cluster.py does it across hosts."""

import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import graphs
from graphs import build, expand, floats
from harness import (
    INFER,
    TEST_OPS,
    assert_all_ended,
    assert_same,
    call,
    cuts,
    eventually,
    infer,
    infer_or_error,
    json_request,
    receive,
    send,
    stagepipe,
    the_error,
    unsplit,
)
from server import STAGEPIPE, Server, mpirun

pytestmark = pytest.mark.usefixtures("no_file_is_left")


def status(server):
    return server.get("/api/v1/status")


def test_each_kind_of_loss_is_mended_and_no_request_is_lost(perceptron):
    oracle = unsplit(perceptron)
    ended = []

    def client(seed):
        count = 0
        while not ended:
            inputs = {"x": floats(1 + count % 5, 64, seed=1000 * seed + count)}
            assert_same(infer(server, inputs), oracle(inputs))
            count += 1

    faults = [
        (1, signal.SIGKILL),
        (0, signal.SIGKILL),
        ("mpirun", signal.SIGKILL),
        (2, signal.SIGSTOP),
        (0, signal.SIGSTOP),
    ]
    with (
        Server(perceptron, "--heartbeat-timeout", 1.5, ranks=3) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        clients = [pool.submit(client, seed) for seed in range(4)]
        try:
            for number, (victim, blow) in enumerate(faults, 1):
                eventually(lambda: all(rank["microbatches"] > 10 for rank in server.ranks()))
                ranks = [psutil.Process(rank["pid"]) for rank in server.ranks()]
                (ranks[0].parent() if victim == "mpirun" else ranks[victim]).send_signal(blow)
                eventually(
                    lambda n=number: (
                        (status(server)["restarts"], status(server)["state"]) == (n, "ready")
                    )
                )
                assert_all_ended(ranks)
        finally:
            ended.append(True)
        for each in clients:
            each.result()
        losses = [
            event["message"] for event in status(server)["events"] if event["kind"] == "ranks_lost"
        ]
    assert losses[3].startswith(f"rank 2 on {socket.gethostname()} has not answered")
    assert server.process.returncode == 0


def test_only_the_request_that_crashes_a_rank_fails(path):
    build(
        path,
        """g (float[1] x) => (float[1] y) {
        slow = local.Sleep <seconds = 0.02> (x)
        y = local.CrashIfNegative(slow)
    }""",
    )
    with Server(path, "--op-library", TEST_OPS, ranks=2) as server, ThreadPoolExecutor(5) as pool:
        answers = list(
            pool.map(lambda x: infer_or_error(server, {"x": np.float32([x])}), [1, -2, 3, 4, 5])
        )
        assert infer(server, {"x": np.float32([6])})["y"] == 6
    assert "crashed twice while running this request alone" in answers.pop(1).message()
    assert [answer["y"][0] for answer in answers] == [1, 3, 4, 5]


def test_a_kernel_that_never_ends_costs_its_request_and_a_restart(path):
    build(path, "g (float[1] x) => (float[1] y) { y = local.Sleep <seconds = 3600.0> (x) }")
    with Server(path, "--op-library", TEST_OPS, "--step-timeout", 0.1, ranks=1) as server:
        code, reply = call(server, "POST", INFER, json_request({"x": floats(1)}))
        assert (code, "stuck in a kernel" in reply["error"]) == (504, True)
        eventually(lambda: status(server)["restarts"] == 1)


def test_nothing_is_replayed_onto_another_model(path):
    with Server(graphs.perceptron(path), ranks=2) as server:
        victim = server.ranks()[1]["pid"]
        os.kill(victim, signal.SIGSTOP)
        pending = send(server, "POST", INFER, json_request({"x": floats(1, 64)}))
        graphs.perceptron(path, seed=9)
        os.kill(victim, signal.SIGKILL)
        code, reply = receive(pending)
        assert (code, "model.onnx' was changed" in reply["error"]) == (500, True)
        assert (call(server, "GET", "/v2/health/ready")[0], status(server)["state"]) == (
            400,
            "failed",
        )


def test_a_start_that_fails_gives_503_and_is_tried_again(perceptron, tmp_path):
    library = tmp_path / "ops.so"
    library.write_bytes(TEST_OPS.read_bytes())
    inputs = {"x": floats(1, 64)}
    with Server(perceptron, "--op-library", library, ranks=2) as server:
        library.rename(tmp_path / "away")
        os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
        code, reply = call(server, "POST", INFER, json_request(inputs))
        assert (code, "ops.so" in reply["error"]) == (503, True)
        (tmp_path / "away").rename(library)
        eventually(lambda: call(server, "GET", "/v2/health/ready")[0] == 200)
        assert_same(infer(server, inputs), unsplit(perceptron)(inputs))


def test_run_goes_on_after_a_kill_and_resume_skips_what_is_finished(expander, tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(20):
        np.savez(tmp_path / "in" / f"{n:02}.npz", **expand(n, turns=100_000))
    arguments = [
        "run",
        expander,
        *cuts("big"),
        "--input",
        tmp_path / "in",
        "--output",
        tmp_path / "out",
        "--ranks",
        "2",
    ]
    with psutil.Popen(
        [STAGEPIPE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        eventually((tmp_path / "out" / "01.npz").exists)
        next(child for child in run.children(recursive=True) if child.name() == "stagepipe").kill()
        _, log = run.communicate(timeout=120)
    assert (run.returncode, "ready again" in log) == (0, True), log
    (tmp_path / "out" / "07.npz").unlink()
    assert (
        "19 of 20 inputs finished already\n1 of 1 request done"
        in stagepipe(*arguments, "--resume").stdout
    )
    assert [np.load(file)["low"] for file in sorted((tmp_path / "out").iterdir())] == list(
        range(20)
    )
    assert stagepipe(*arguments, "--resume").stdout == "20 of 20 inputs finished already\n"


def test_ranks_of_different_builds_refuse_each_other(perceptron, tmp_path):
    other = tmp_path / "bin" / "stagepipe"
    other.parent.mkdir()
    shutil.copy(STAGEPIPE, other)
    shutil.copytree(TEST_OPS.parent, tmp_path / "lib", copy_function=os.symlink)
    engine = tmp_path / "lib" / "libstagepipe_engine.so.0"
    library = bytearray(engine.read_bytes())
    library[library.index(b"\x14\0\0\0\x03\0\0\0GNU\0") + 12] ^= 1
    engine.unlink()
    engine.write_bytes(library)
    run = ["run", perceptron, "--random", "1"]
    result = subprocess.run(
        [*mpirun(1), STAGEPIPE, *run, ":", "-n", "1", other, *run],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 2
    assert the_error(result).startswith(f"rank 1 on {socket.gethostname()} runs another build")


def test_doctor_says_what_to_do(tmp_path):
    hostfile = tmp_path / "hosts"
    hostfile.write_bytes(b"\xef\xbb\xbf# Ours\r\n\r\nLocalHost  Slots = 2 \r\n")
    only_this_host = os.environ | {
        "PRTE_MCA_plm_ssh_agent": "false",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm",
    }
    doctor = ["doctor", "--hostfile", hostfile, "--weight-cache-dir"]
    result = stagepipe(*doctor, tmp_path / "cache", env=only_this_host)
    assert "2 ranks started" in result.stdout
    assert "Mbit/s to rank 0" in result.stdout
    hostfile.write_text("localhost\nabsent.invalid\n")
    result = stagepipe(*doctor, hostfile / "cache", env=only_this_host, status=1)
    assert "FAIL  absent.invalid: it cannot be reached" in result.stdout
    assert "choose another with --weight-cache-dir" in result.stdout
    hostfile.write_text("localhost\n-oProxyCommand=x\n")
    assert "line 2" in the_error(stagepipe(*doctor, tmp_path, status=2))
