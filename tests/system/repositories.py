"""Model repositories for tests, and stock clients of both protocols."""

import itertools

import numpy as np
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.utils import np_to_triton_dtype

from graphs import build
from harness import call, triton_inputs
from server import Server

GRPC = ("--grpc-listen", "127.0.0.1:0")
EXPLICIT = ("--model-control-mode", "explicit")
ZEROS = {"x": np.zeros((1, 4), "f4")}


def place(root, name, version):
    (root / name / str(version)).mkdir(parents=True, exist_ok=True)
    return root / name / str(version) / "model.onnx"


def adder(root, name, version, mebibytes=0):
    """Adds its version's number twice, so an answer tells which versions made it."""
    rows = max(mebibytes * 2**16, 16)
    return build(
        place(root, name, version),
        """g (float[rows, 4] x) => (float[rows, 4] y) {
            half = Add(x, number)
            index = Cast <to = 7> (x)
            picked = Gather(table, index)
            nothing = ReduceSum <keepdims = 0> (picked, last)
            whole = Add(half, number)
            y = Add(whole, nothing)
        }""",
        {"number": np.float32(version), "table": np.zeros((rows, 4), "f4"), "last": [-1]},
    )


def configure(root, name, text="", **parameters):
    lines = [
        f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
        for key, value in parameters.items()
    ]
    (root / name / "config.pbtxt").write_text("\n".join([text, *lines]))


def serve(root, *options, **settings):
    return Server(None, "--model-repository", root, *GRPC, *options, **settings)


def change(server, name, action="load", headers=None):
    return call(server, "POST", f"/v2/repository/models/{name}/{action}", {}, headers)


def states(server):
    entries = call(server, "POST", "/v2/repository/index", {})[1]
    return {(each["name"], each.get("version", "")): each.get("state", "") for each in entries}


def grpc_inputs(inputs):
    return [
        triton_grpc.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array)
        for name, array in inputs.items()
    ]


def grpc_arrays(result):
    return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}


def versions_that_answer(server, name, protocol="http", version=""):
    """Asks an adder again and again. Each reply must name the version that made all of it."""
    if protocol == "http":
        client = triton_http.InferenceServerClient(server.address, network_timeout=170)
        inputs = triton_inputs(ZEROS)
    else:
        client, inputs = triton_grpc.InferenceServerClient(server.grpc_address), grpc_inputs(ZEROS)
    with client:
        for _ in itertools.count():
            result = client.infer(name, inputs, version)
            reply = result.get_response()
            named = int(reply["model_version"] if protocol == "http" else reply.model_version)
            assert (result.as_numpy("y") == 2 * named).all()
            yield named


def answering(server, name, protocol="http", version=""):
    return next(versions_that_answer(server, name, protocol, version))
