"""KServe v2 over HTTP, with the stock client and by hand."""

import http.client
import json
import random
import re
import socket

import numpy as np
import pytest
import tritonclient.http as triton

from graphs import build, expand, floats
from harness import (
    INFER,
    arrays,
    assert_same,
    call,
    concurrently,
    cuts,
    eventually,
    infer,
    json_request,
    receive,
    send,
    triton_inputs,
)
from load import binary_request
from server import Server

LENGTH = "Inference-Header-Content-Length"
X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
N = {"name": "n", "datatype": "INT8", "shape": [], "data": [3]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    text = "g (float[rows, 2] x, int8 n) => (float[rows, 2] y, int8 m) { y = Neg(x)\n m = Neg(n) }"
    with Server(build(tmp_path_factory.mktemp("protocol") / "m.onnx", text), ranks=2) as running:
        yield running


def assert_healthy(server):
    status, reply = call(server, "POST", INFER, {"inputs": [X, N]})
    assert (status, [output["data"] for output in reply["outputs"]]) == (200, [[-1, -2], [-3]])


def test_health_and_metadata_with_the_stock_client(server):
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("m") and client.is_model_ready("m", "1")
        assert not client.is_model_ready("other") and not client.is_model_ready("m", "2")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("m")
        assert (metadata["name"], metadata["versions"]) == ("m", ["1"])
        assert metadata["inputs"] == [
            {"name": "x", "datatype": "FP32", "shape": [-1, 2]},
            {"name": "n", "datatype": "INT8", "shape": []},
        ]
        assert client.get_model_config("m")["output"][0] == {
            "name": "y",
            "data_type": "TYPE_FP32",
            "dims": [-1, 2],
        }


def extremes(dtype):
    if dtype == "bool":
        return np.array([True, False])
    if dtype == "object":
        return np.array(['quote " slash \\ line\n', "", "层😀"], object)
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        return np.array(
            [info.min, info.max, info.smallest_subnormal, 0.1, np.nan, np.inf, -np.inf], dtype
        )
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def test_every_datatype_in_json_binary_and_mixed(path):
    names = {
        "float32": "float",
        "float64": "double",
        "object": "string",
        "bool": "bool",
        "float16": "float16",
    }
    names |= {name: name for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")}
    ports = [", ".join(f"{onnx}[?] {side}_{name}" for name, onnx in names.items()) for side in "io"]
    body = "\n".join(f"o_{name} = Identity(i_{name})" for name in names)
    build(path, f"g ({ports[0]}) => ({ports[1]}) {{ {body} }}")
    with Server(path, ranks=2) as server, triton.InferenceServerClient(server.address) as client:
        for choices in ([True], [False], [True, False], [False, True]):
            binary = dict(zip(names, choices * len(names), strict=False))
            inputs = [
                triton_inputs({f"i_{name}": extremes(name)}, binary[name])[0] for name in names
            ]
            outputs = [triton.InferRequestedOutput(f"o_{name}", binary[name]) for name in names]
            answer = arrays(client.infer("m", inputs, outputs=outputs))
            assert_same({"text": answer.pop("o_object")}, {"text": extremes("object")})
            assert len(answer) == len(names) - 1
            for name, array in answer.items():
                np.testing.assert_array_equal(array, extremes(name[2:]), strict=True)


def test_a_large_json_reply_is_exact(server):
    x = floats(200_000, 2)
    with triton.InferenceServerClient(server.address) as client:
        inputs = triton_inputs({"x": x, "n": np.array(1, np.int8)}, binary=False)
        result = client.infer(
            "m", inputs, outputs=[triton.InferRequestedOutput("y", False)], request_id='a"b'
        )
    assert result.get_response()["id"] == 'a"b'
    assert list(arrays(result)) == ["y"]
    np.testing.assert_array_equal(result.as_numpy("y"), -x)


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"inputs": [N, X | {"data": [[1.0, 2e0]]}], "id": None, "outputs": []}),
        json.dumps(
            {"inputs": [dict(reversed(X.items())), N | {"data": [3.0]}], "parameters": {"a": 1}}
        ),
        "\ufeff" + json.dumps({"inputs": [X, N]}, indent=2).replace("\n", "\r\n") + "\r\n\r\n",
    ],
    ids=["nested", "reordered", "windows"],
)
def test_other_spellings_of_a_request_give_the_same_answer(server, body):
    assert call(server, "POST", INFER, body.encode()) == call(
        server, "POST", INFER, {"inputs": [X, N]}
    )


def without(entry, key):
    return {name: value for name, value in entry.items() if name != key}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "empty"),
        ("[]", "JSON object"),
        ('{"inputs": [', "not valid JSON"),
        (json.dumps({"inputs": [X, N]}) + "{}", "followed by more"),
        ({}, "inputs is missing"),
        ({"inputs": 3}, "inputs must be an array"),
        ({"inputs": [X, N], "id": 7}, "id must be a string"),
        ({"inputs": [X]}, "input 'n' is missing"),
        ({"inputs": [X, N, N]}, "inputs[2] 'n': it is given twice"),
        ({"inputs": [X | {"name": "z\n"}, N]}, "no input 'z\\x0a'; it has 'x', 'n'"),
        *(
            ({"inputs": [without(X, key), N]}, f"{key} is missing")
            for key in ("name", "shape", "datatype")
        ),
        ({"inputs": [without(X, "data"), N]}, "either data or"),
        ({"inputs": [X | {"shape": "1x2"}, N]}, "inputs[0] 'x': shape must be an array"),
        ({"inputs": [X | {"datatype": "COMPLEX64"}, N]}, "JSON cannot carry COMPLEX64"),
        ({"inputs": [X | {"shape": [-1, 2]}, N]}, "none negative"),
        ({"inputs": [X | {"shape": [2**40, 2**40]}, N]}, "impossibly large"),
        ({"inputs": [X | {"shape": [2**40, 2]}, N]}, "data has 2 values"),
        ({"inputs": [X | {"shape": [2, 1]}, N]}, "shape is [2, 1], but the model takes [rows, 2]"),
        ({"inputs": [X | {"datatype": "FLOAT"}, N]}, "datatype 'FLOAT' is unknown"),
        ({"inputs": [X | {"datatype": "FP64"}, N]}, "datatype is FP64, but the model takes FP32"),
        ({"inputs": [X | {"data": [1]}, N]}, "data has 1 value, but shape [1, 2] needs 2"),
        ({"inputs": [X | {"data": [1, 2, 3]}, N]}, "data has 3 values"),
        ({"inputs": [X | {"data": [1, "2"]}, N]}, "data[1]"),
        ({"inputs": [X | {"data": [1, 1e39]}, N]}, "FP32 cannot hold"),
        ({"inputs": [X, N | {"data": [128]}]}, "INT8 cannot hold"),
        ({"inputs": [X, N | {"data": [1.5]}]}, "INT8 cannot hold"),
        ({"inputs": [X, N], "outputs": [{"name": "q"}]}, "outputs[0]: the model has no output 'q'"),
        (json.dumps({"inputs": [X]}).replace("[1, 2]}", "[" * 9999 + "]" * 9999 + "}"), "nested"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_malformed_request_gets_400_naming_the_field(server, body, words):
    status, reply = call(server, "POST", INFER, body)
    assert status == 400
    assert words in reply["error"]
    assert_healthy(server)


def test_malformed_binary_requests_get_400(server):
    body, headers = binary_request({"x": floats(1, 2), "n": np.array(1, np.int8)})
    for changed, length, words in [
        (body[:-1], headers[LENGTH], "binary_data_size is 1"),
        (body + b"x", headers[LENGTH], "1 byte more"),
        (body.replace(b"[1, 2]", b"[2, 2]"), headers[LENGTH], "needs 16 bytes"),
        (body, "99999", LENGTH),
        (body, "many", LENGTH),
        (body, "0", "one numeric input"),
    ]:
        status, reply = call(server, "POST", INFER, changed, {LENGTH: length})
        assert status == 400
        assert words in reply["error"]


def test_randomly_damaged_requests_never_disturb_the_server(server):
    body = json.dumps(
        {"id": "a", "inputs": [X, dict(reversed(N.items()))], "outputs": [{"name": "y"}]}
    ).encode()
    generator = random.Random(0)
    for _ in range(2000):
        damaged = bytearray(body)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(damaged))
            damaged[at : at + generator.randint(0, 3)] = bytes(
                generator.choices(b'[]{}",:\\-1e \xff', k=generator.randint(0, 2))
            )
        assert call(server, "POST", INFER, bytes(damaged))[0] in (200, 400), damaged
    assert_healthy(server)


@pytest.mark.parametrize(
    ("method", "target", "headers", "status"),
    [
        ("GET", "/nowhere", {}, 404),
        ("POST", "/v2/models/other/infer", {}, 404),
        ("GET", "/v2/models/m/versions/2", {}, 404),
        ("GET", INFER, {}, 405),
        ("GET", "/api/v1/stop", {}, 405),
        ("POST", "/api/v1/stop", {"Origin": "http://localhost"}, 403),
        ("POST", INFER, {"Content-Encoding": "br"}, 501),
        ("POST", INFER, {"Content-Length": str(2**50)}, 413),
    ],
)
def test_other_refusals_have_their_status_and_a_message(server, method, target, headers, status):
    got, reply = call(server, method, target, None, headers)
    assert (got, type(reply["error"])) == (status, str)
    assert_healthy(server)


def test_one_connection_serves_good_bad_and_chunked_requests(server):
    connection = http.client.HTTPConnection(server.address)
    connection.connect()
    first_socket = connection.sock
    good = json.dumps({"inputs": [X, N]}).encode()
    for body, status in [
        (good, 200),
        (b"{", 400),
        (iter([good[:9], b" " * 200_000, good[9:]]), 200),
        (good, 200),
    ]:
        connection.request("POST", INFER, body)
        reply = connection.getresponse()
        reply.read()
        assert (reply.status, connection.sock) == (status, first_socket)
    connection.close()


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("GET http://localhost/v2/models/m HTTP/1.0\r\n\r\n", 200),
        ("GET http://elsewhere.example/v2 HTTP/1.0\r\nHost: localhost\r\n\r\n", 403),
        (f"POST {INFER} HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n?", 400),
        (f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\nGET /v2 HTTP/1.0\r\n\r\n", 400),
    ],
)
def test_rarer_forms_of_http_get_one_dated_reply(server, text, status):
    host, port = server.address.split(":")
    with socket.create_connection((host, port)) as raw:
        raw.sendall(text.encode())
        reply = raw.makefile(newline="").read()
    assert re.findall(r"HTTP/1.1 (\d+)", reply) == [str(status)]
    assert re.search(r"\r\nDate: \w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT\r\n", reply)


def test_expect_continue_and_garbage_on_a_raw_socket(server):
    host, port = server.address.split(":")
    with socket.create_connection((host, port)) as raw:
        raw.sendall(
            f"POST {INFER} HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert raw.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    with socket.create_connection((host, port)) as raw:
        raw.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert raw.makefile("rb").read().startswith(b"HTTP/1.1 400")
    assert_healthy(server)


def test_a_body_that_is_one_raw_tensor_and_a_name_that_needs_escaping(perceptron):
    x = floats(3, 64)
    with (
        Server(perceptron, "--name", "my model") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        expected = client.infer("my model", triton_inputs({"x": x})).as_numpy("y")
        connection = send(server, "POST", "/v2/models/my%20model/infer", x.tobytes(), {LENGTH: "0"})
        reply = connection.getresponse()
        assert reply.read()[int(reply.headers[LENGTH]) :] == expected.tobytes()
        connection.close()


def test_a_full_queue_refuses_at_once_and_health_still_answers(expander):
    window = 2 * 2 + 2
    with Server(
        expander, *cuts("big"), "--max-queued-requests", 2, "--step-timeout", 3, ranks=2
    ) as server:
        stuck = send(server, "POST", INFER, json_request(expand(0, turns=2**62)))
        eventually(lambda: server.ranks()[1]["value_map"]["current_bytes"] > 0)
        assert call(server, "GET", "/v2/health/ready")[0] == 200
        replies = concurrently(
            lambda n: call(server, "POST", INFER, json_request(expand(n))), range(20), 20
        )
        assert receive(stuck)[0] == 504
    assert sorted(status for status, _ in replies) == [200] * (window + 1) + [503] * (19 - window)
    assert all("queue is full" in reply["error"] for status, reply in replies if status == 503)


def test_a_request_past_the_queues_bytes_gets_413(perceptron):
    with Server(perceptron, "--max-queued-bytes", "1MiB") as server:
        for rows in (3000, 100_000):  # The first fits as a body, but not beside its tensor.
            with pytest.raises(triton.InferenceServerException, match=r"413.*--max-queued-bytes"):
                infer(server, {"x": floats(rows, 64)})
        assert infer(server, {"x": floats(1000, 64)})["y"].shape == (1000, 64)
