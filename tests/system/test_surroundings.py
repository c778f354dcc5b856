"""Other clients, launchers and limits around a server; and kernels' own memory."""

import contextlib
import http.client
import ipaddress
import json
import os
import re
import signal
import socket

import numpy as np
import onnx
import psutil
import pytest

import graphs
from graphs import build, expand, floats
from harness import (
    INFER,
    assert_same,
    call,
    concurrently,
    eventually,
    infer,
    infer_or_error,
    json_request,
    stagepipe,
    the_error,
    unsplit,
)
from server import MPICH, Server

MIB = 2**20


def connect(server):
    host, port = server.address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def lose_a_rank(server):
    os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
    eventually(lambda: server.get("/api/v1/status")["restarts"] == 1)
    eventually(lambda: call(server, "GET", "/v2/health/ready")[0] == 200)


@pytest.fixture
def filler(path):
    return build(
        path, "g (float x, int64[1] size) => (float[n] y) { z = Neg(x) y = Expand(z, size) }"
    )


def fill(size):
    return {"x": np.array(1, np.float32), "size": np.array([size])}


@pytest.mark.parametrize("ranks", [None, 2])
def test_slow_readers_are_bounded_and_hold_up_nobody(filler, ranks):
    body = json_request(fill(4 * MIB)) | {"parameters": {"binary_data_output": True}}
    with (
        Server(filler, "--max-queued-bytes", "64MiB", ranks=ranks) as server,
        contextlib.ExitStack() as stack,
    ):
        infer(server, fill(4 * MIB))
        before = psutil.Process(server.process.pid).memory_info().rss
        readers = []
        for _ in range(40):
            readers.append(
                stack.enter_context(
                    contextlib.closing(http.client.HTTPConnection(server.address, timeout=60))
                )
            )
            readers[-1].request("POST", INFER, json.dumps(body))
        replies = [reader.getresponse() for reader in readers]
        assert infer(server, fill(8))["y"].tolist() == [-1] * 8
        grown = psutil.Process(server.process.pid).memory_info().rss - before
        assert grown < (64 + 3 * 16) * MIB
        # Had anyone waited for these, the server would have closed them by now.
        served = [reply for reply in replies if reply.status == 200]
        assert len(served) >= 3
        assert all(len(reply.read()) > 16 * MIB for reply in served)
        assert all(
            b"--max-queued-bytes" in reply.read() for reply in replies if reply.status != 200
        )


def test_quick_readers_get_results_larger_than_the_queue(filler):
    with Server(filler, "--max-queued-bytes", "1MiB", ranks=2) as server:
        answers = concurrently(lambda _: infer(server, fill(MIB))["y"].size, range(12), 4)
        assert answers == [MIB] * 12


def test_a_client_that_has_stopped_sending_gets_no_stray_byte(expander):
    body = json.dumps(json_request(expand(1, turns=500_000)))
    with Server(expander) as server, connect(server) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
        client.sendall(
            f"POST {INFER} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 200 OK")


def test_idle_connections_starve_neither_health_nor_recovery_nor_stop(perceptron):
    limit = ["sh", "-c", 'ulimit -n 512 && exec "$@"', "sh"]
    with Server(perceptron, ranks=2, wrapper=limit) as server, contextlib.ExitStack() as stack:
        victim = server.ranks()[1]["pid"]
        for _ in range(600):
            stack.enter_context(connect(server))
        assert call(server, "GET", "/v2/health/live") == (200, {"live": True})
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: "ready again" in server.log())
        stagepipe("stop", "--url", server.url)
        assert server.process.wait(60) == 0


def test_health_answers_in_json(perceptron):
    with Server(perceptron) as server:
        assert server.get("/v2/health/ready") == {"ready": True}
        assert server.get("/v2/models/m/ready") == {"name": "m", "ready": True}


def test_a_job_on_one_host_listens_only_on_loopback(perceptron):
    with Server(perceptron, ranks=2) as server:
        sockets = [each for process in server.family for each in process.net_connections()]
        listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
        assert len(listening) > 1
        assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)


def test_a_key_does_not_cross_the_network_in_the_clear(perceptron):
    result = stagepipe(
        "serve", perceptron, "--listen", "0.0.0.0:0", status=2, env={"STAGEPIPE_API_KEY": "k"}
    )
    assert "--allow-unencrypted" in the_error(result)


def test_recovery_needs_no_working_folder_and_names_the_rank(perceptron, tmp_path):
    (tmp_path / "here").mkdir()
    with Server(perceptron, ranks=2, wrapper=["env", "-C", str(tmp_path / "here")]) as server:
        (tmp_path / "here").rmdir()
        lose_a_rank(server)
        (loss,) = [
            each for each in server.get("/api/v1/status")["events"] if each["kind"] == "ranks_lost"
        ]
        assert MPICH or ("rank 1 on " in loss["message"] and "signal 9" in loss["message"])


def test_recovery_uses_the_model_that_was_opened(path, tmp_path):
    inputs = {"x": floats(2, 64)}
    expected = unsplit(graphs.perceptron(path))(inputs)
    with Server(path, "--weight-cache-dir", tmp_path / "cache", ranks=2) as server:
        graphs.perceptron(tmp_path / "new.onnx", seed=50).rename(path)
        lose_a_rank(server)
        assert_same(infer(server, inputs), expected)
    assert not list((tmp_path / "cache").iterdir())


def test_srun_without_a_pmi_says_so(perceptron):
    tasks = os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"}
    result = stagepipe("run", perceptron, "--random", 1, status=2, env=tasks)
    assert "--mpi=pmix" in the_error(result)


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        (
            "(float[1, 64, 256, 256] x) => (float[] y) { y = ConvTranspose(x, w) }",
            {"w": (64, 64, 3, 3)},
        ),
        (
            "(float[512, 32, 64] x) => (float[] y) { y = LSTM <hidden_size = 256> (x, w, r) }",
            {"w": (1, 1024, 64), "r": (1, 1024, 256)},
        ),
        (
            '(float[4000, 8] x) => (float[] y) { y = Einsum <equation="ik,jk,jl->il"> (x,x,x) }',
            {},
        ),
        ("(float[1, 8, 2000, 8] x) => (float[] y) { y = Attention <is_causal = 1> (x, x, x) }", {}),
        ("(float[2000000] x) => (float[] y) { y = Unique(x) }", {}),
        (
            """(float[4000, 8] x, bool c) => (float[] y) { y = If(c) <
                then_branch = t () => (float[] a) { SCORES(x, a) },
                else_branch = e () => (float[] b) { SCORES(x, b) }> }""",
            {},
        ),
        (
            """(float[4000, 8] x) => (float[] y) { two = Constant <value = int64 {2}> ()
                y = Loop(two, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
                    d = Identity(c) SCORES(v, w) }> }""",
            {},
        ),
        (
            """(float[2, 4000, 8] x) => (float[] y) { y = Scan(x) <num_scan_inputs = 1,
                body = b (float[] v) => (float[] w) { SCORES(v, w) }> }""",
            {},
        ),
    ],
    ids=["ConvTranspose", "LSTM", "Einsum", "Attention", "Unique", "If", "Loop", "Scan"],
)
def test_kernels_scratch_is_within_the_estimate(path, tmp_path, text, weights):
    scores = r"\2t = Transpose(\1) \2s = MatMul(\1, \2t) \2p = Softmax(\2s) \2 = MatMul(\2p, \1)"
    text = re.sub(r"SCORES\((\w), (\w)\)", scores, text)
    build(path, "g " + text, {name: floats(*shape) for name, shape in weights.items()}, opset=23)
    stagepipe("run", path, "--random", 1, "--report", tmp_path / "report.json", ranks=1)
    (rank,) = json.loads((tmp_path / "report.json").read_text())["ranks"]
    assert rank["peak_rss_bytes"] <= rank["estimated_bytes"]


def test_a_kernel_that_fills_the_heap_fails_alone(path):
    build(path, "g (int64[n] x) => (int64[m] y) { y = Unique(x) }")
    with Server(path, "--memory", "160MiB", ranks=1) as server:
        error = infer_or_error(server, {"x": np.arange(2_000_000)})
        assert "node 'y' (Unique) needs more working memory" in error.message()
        assert server.ranks()[0]["peak_rss_bytes"] <= 160 * MIB
        assert infer(server, {"x": np.array([2, 1, 2])})["y"].tolist() == [1, 2]


def test_a_4_bit_weight_behind_an_identity_in_the_newest_format(path):
    build(
        path,
        """g (float[4, 1024] x) => (float[4, 1024] y) {
            v = Identity(w) u = DequantizeLinear(v, s) z = Add(x, u) y = Neg(z)
        }""",
        {"s": np.float32(0.5)},
        opset=21,
    )
    model = onnx.load(path)
    model.ir_version = 14
    packed = bytes(range(256)) * 8
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [4, 1024], packed, raw=True)
    )
    onnx.save(model, path)
    stagepipe("run", path, "--random", 1, "--verify", ranks=2)
