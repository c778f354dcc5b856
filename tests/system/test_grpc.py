"""KServe v2 over gRPC, through stock clients."""

import asyncio
import queue
import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2, service_pb2_grpc

import graphs
from graphs import expand, floats
from harness import assert_same, call, eventually, stagepipe, stopped, the_error, unsplit
from repositories import EXPLICIT, GRPC, adder, grpc_arrays, grpc_inputs, serve
from server import ROOT, Server
from text_models import chat_folder

TYPES = {
    "bool": "?",
    "float16": "f2",
    "float": "f4",
    "double": "f8",
    **{f"{sign}int{8 * n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (1, 2, 4, 8)},
}


def client_of(server, **options):
    return triton.InferenceServerClient(server.grpc_address, **options)


def failure_of(function, *arguments, **options):
    with pytest.raises(triton.InferenceServerException) as caught:
        function(*arguments, **options)
    return caught.value.status().removeprefix("StatusCode."), caught.value.message()


def echo(path, types):
    inputs, outputs = (", ".join(f"{t}[n] {t}_{end}" for t in types) for end in ("in", "out"))
    body = "\n".join(f"{t}_out = Identity({t}_in)" for t in types)
    return graphs.build(path, f"g ({inputs}) => ({outputs}) {{ {body} }}")


def test_every_datatype(path):
    inputs = {f"{name}_in": np.array([0, 1, 100]).astype(code) for name, code in TYPES.items()}
    inputs["uint64_in"][0] = 2**64 - 1
    inputs["string_in"] = np.array(["", "é\0x", "text"], object)
    halves = triton.InferInput("bfloat16_in", [2], "BF16")
    halves._raw_content = b"\xc0\x3f\x00\xc0"  # 1.5 and -2.
    model = echo(path, [*TYPES, "string", "bfloat16"])
    with Server(model, *GRPC, ranks=2) as server, client_of(server) as client:
        outputs = grpc_arrays(client.infer("m", [*grpc_inputs(inputs), halves]))
    assert outputs.pop("bfloat16_out").tolist() == [1.5, -2]
    assert_same(outputs, {name.replace("_in", "_out"): each for name, each in inputs.items()})


def test_a_tensor_of_200_mb(path):
    big = np.arange(50_000_000, dtype="i4")
    with Server(echo(path, ["int32"]), *GRPC) as server, client_of(server) as client:
        result = client.infer("m", grpc_inputs({"int32_in": big}))
    assert np.array_equal(result.as_numpy("int32_out"), big)


def test_plain_async_and_streamed_calls(perceptron, plain):
    requests = [{"x": floats(1 + seed % 3, 64, seed=seed)} for seed in range(300)]
    wanted = list(map(unsplit(perceptron), requests))

    async def all_at_once():
        async with triton_aio.InferenceServerClient(server.grpc_address) as other:
            return await asyncio.gather(*(other.infer("m", grpc_inputs(x)) for x in requests))

    with Server(perceptron, *GRPC, ranks=2, plain=plain) as server, client_of(server) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert (client.is_model_ready("m"), client.is_model_ready("other")) == (True, False)
        assert client.get_server_metadata().name == "stagepipe"
        assert list(client.get_model_metadata("m").inputs[0].shape) == [-1, 64]
        assert client.get_model_config("m").config.input[0].name == "x"
        for result, each in zip(asyncio.run(all_at_once()), wanted, strict=True):
            assert_same(grpc_arrays(result), each)

        replies = queue.Queue()
        client.start_stream(lambda result, error: replies.put(error or result))
        client.async_stream_infer("m", grpc_inputs({"x": floats(1, 3)}))
        for number, inputs in enumerate(requests):
            client.async_stream_infer("m", grpc_inputs(inputs), request_id=str(number))
        assert "64" in replies.get(timeout=60).message()
        for number, each in enumerate(wanted):
            result = replies.get(timeout=60)
            assert result.get_response().id == str(number)
            assert_same(grpc_arrays(result), each)
        client.stop_stream()
        counts = client.get_inference_statistics("m").model_stats[0].inference_stats
        assert (counts.success.count, counts.fail.count) == (600, 1)


def test_typed_contents_and_malformed_requests(path):
    def request(values, **fields):
        tensor = {"name": "int8_in", "datatype": "INT8", "shape": [2]}
        tensor["contents"] = {"int_contents": values}
        return service_pb2.ModelInferRequest(**{"model_name": "m", "inputs": [tensor]} | fields)

    with Server(echo(path, ["int8"]), *GRPC) as server:
        channel = grpc.insecure_channel(server.grpc_address)
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        raw = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        assert stub.ModelInfer(request([1, -1])).raw_output_contents == [b"\x01\xff"]
        for function, argument, code in [
            (stub.ModelInfer, request([1, 200]), "INVALID_ARGUMENT"),
            (stub.ModelInfer, request([1]), "INVALID_ARGUMENT"),
            (stub.ModelInfer, request([1, 2], raw_input_contents=[b"ab"]), "INVALID_ARGUMENT"),
            (stub.ModelInfer, request([1, 2], model_version="2"), "NOT_FOUND"),
            (raw, b"\x3a\xff\xff\xff\x7fshort", "INVALID_ARGUMENT"),
            (channel.unary_unary("/no.Such/Call"), b"", "UNIMPLEMENTED"),
        ]:
            with pytest.raises(grpc.RpcError) as caught:
                function(argument)
            assert caught.value.code().name == code
        health = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert health(b"") == b"\x08\x01"  # SERVING.
        assert next(channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")) == b"\x08\x01"
    assert server.process.returncode == 0


def test_deadlines_cancelling_and_limits(expander):
    endless, quick = grpc_inputs(expand(1, turns=2**40)), grpc_inputs(expand(2))
    limits = ["--max-queued-requests", 1, "--max-body-bytes", "1MiB"]
    with Server(expander, *GRPC, *limits, ranks=2) as server, client_of(server) as client:

        def is_answered():
            try:
                return client.infer("m", quick, client_timeout=60) is not None
            except triton.InferenceServerException:
                return False

        assert failure_of(client.infer, "m", endless, client_timeout=0.2)[0] == "DEADLINE_EXCEEDED"
        eventually(is_answered)
        assert "timeout" in failure_of(client.infer, "m", endless, timeout=100_000)[1]
        eventually(is_answered)
        large = grpc_inputs({"x": floats(2**19)})
        assert failure_of(client.infer, "m", large)[0] == "RESOURCE_EXHAUSTED"

        errors = queue.Queue()
        with stopped(server.ranks()[1]["pid"]):
            calls = [
                client.async_infer("m", endless, lambda result, error: errors.put(error))
                for _ in range(200)
            ]
            assert errors.get(timeout=60).status() == "StatusCode.UNAVAILABLE"
        for each in calls:
            each.cancel()
        eventually(is_answered)


def test_keys_tls_and_repository_calls(tmp_path):
    key, certificate, root = tmp_path / "key.pem", tmp_path / "cert.pem", tmp_path / "root"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    openssl = [ROOT / ".toolchain/bin/openssl", *make.split(), "-keyout", key, "-out", certificate]
    subprocess.run(openssl, check=True, capture_output=True)
    adder(root, "a", 1)
    secret = {"STAGEPIPE_API_KEY": "correct-horse-battery-staple"}
    headers = {"authorization": "Bearer correct-horse-battery-staple"}
    options = [*EXPLICIT, "--tls-cert", certificate, "--tls-key", key]
    with serve(root, *options, environment=secret) as server:
        with client_of(server) as plain:
            assert failure_of(plain.is_server_live)[0] == "UNAVAILABLE"
        with client_of(server, ssl=True, root_certificates=str(certificate)) as client:
            assert client.is_server_ready()
            assert failure_of(client.load_model, "a")[0] == "UNAUTHENTICATED"
            client.load_model("a", headers)
            assert client.get_model_repository_index(headers).models[0].state == "READY"
            inputs = grpc_inputs({"x": np.zeros((1, 4), "f4")})
            assert failure_of(client.infer, "a", inputs)[0] == "UNAUTHENTICATED"
            assert client.infer("a", inputs, headers=headers).as_numpy("y")[0, 0] == 2
            assert failure_of(client.load_model, "a", headers, config="{}")[0] == "UNIMPLEMENTED"
            client.unload_model("a", headers)
            assert failure_of(client.infer, "a", inputs, headers=headers)[0] == "NOT_FOUND"
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_beyond_loopback_it_needs_a_key_and_a_free_port(perceptron):
    listen = ["serve", perceptron, "--listen", "127.0.0.1:0", "--grpc-listen"]
    assert "--allow-unauthenticated" in the_error(stagepipe(*listen, "0.0.0.0:0", status=2))
    with Server(perceptron, *GRPC) as server:
        assert "--grpc-listen" in the_error(stagepipe(*listen, server.grpc_address, status=2))


def test_a_decoder_streams_its_tokens(tmp_path):
    with Server(chat_folder(tmp_path), *GRPC) as server, client_of(server) as client:
        inputs = grpc_inputs({"text_input": np.array(["@greet"], object)})
        assert client.infer("m", inputs).as_numpy("text_output")[0] == b"Good morning, world"
        wanted = call(server, "POST", "/v2/models/m/generate", {"input_ids": [5], "max_tokens": 9})
        replies = queue.Queue()
        client.start_stream(lambda result, error: replies.put(error or result))
        inputs = grpc_inputs({"input_ids": np.array([5]), "max_tokens": np.array([9])})
        client.async_stream_infer("m", inputs)
        results = [replies.get(timeout=60) for _ in range(9)]
        assert [each.as_numpy("output_ids")[0] for each in results] == wanted[1]["output_ids"]
        assert results[-1].get_response().parameters["triton_final_response"].bool_param
