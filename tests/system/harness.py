"""What the system tests share: running commands, calling servers, and the oracle."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import psutil
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

from server import BUILD, command

TEST_OPS = BUILD / "lib" / "libtest_ops.so"
INFER = "/v2/models/m/infer"


def stagepipe(*arguments, ranks=None, plain=False, status=0, **options):
    result = subprocess.run(
        command(arguments, ranks, plain), capture_output=True, text=True, timeout=170, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def the_error(result):
    """The one error that a command printed, with the lines that follow it."""
    assert result.stderr.count("error: ") == 1, result.stderr
    return result.stderr.split("error: ")[1]


def cuts(*nodes):
    return [word for node in nodes for word in ("--cut-after", node)]


def unsplit(model):
    """The oracle: a function from inputs to outputs by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(actual, expected):
    assert set(actual) == set(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert got.shape == wanted.shape, name
        if wanted.dtype == object:
            assert [v.decode() if isinstance(v, bytes) else v for v in got.flat] == list(
                wanted.flat
            )
            continue
        assert got.dtype == wanted.dtype, name
        if wanted.dtype.kind == "f":
            sizes = np.abs(wanted.astype(np.float64))
            usual = sizes < 1e4  # Masks, and the like, are held to their own size.
            scale = float(sizes[usual].max(initial=0))
            share = 1e-2 if wanted.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(got[usual], wanted[usual], 0, share * scale, err_msg=name)
            np.testing.assert_allclose(got[~usual], wanted[~usual], share, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def triton_inputs(inputs, binary=True):
    return [
        triton.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary)
        for name, array in inputs.items()
    ]


def arrays(result):
    return {
        output["name"]: result.as_numpy(output["name"])
        for output in result.get_response()["outputs"]
    }


def infer(server, inputs):
    """One request by the stock client, with its defaults but for patience."""
    with triton.InferenceServerClient(server.address, network_timeout=170) as client:
        return arrays(client.infer("m", triton_inputs(inputs)))


def infer_or_error(server, inputs):
    try:
        return infer(server, inputs)
    except triton.InferenceServerException as error:
        return error


def concurrently(function, items, clients):
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(function, items))


def send(server, method, path, body=None, headers=None):
    """Returns the connection, with the request sent and its reply not yet read."""
    connection = http.client.HTTPConnection(server.address, timeout=60)
    connection.request(
        method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
    )
    return connection


def receive(connection):
    """The status, and the JSON body if there is one."""
    reply = connection.getresponse()
    content = reply.read()
    connection.close()
    return reply.status, json.loads(content) if content else None


def call(server, method, path, body=None, headers=None):
    return receive(send(server, method, path, body, headers))


def json_request(inputs):
    return {
        "inputs": [
            {
                "name": name,
                "datatype": np_to_triton_dtype(array.dtype),
                "shape": array.shape,
                "data": array.ravel().tolist(),
            }
            for name, array in inputs.items()
        ]
    }


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def assert_all_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(has_ended, processes)))
