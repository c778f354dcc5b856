"""Triton's extensions, limits under load, access, metrics and logs."""

import base64
import gzip
import json
import re
import socket
import ssl
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton

from graphs import FOREVER, expand, floats
from harness import (
    INFER,
    arrays,
    assert_same,
    call,
    cuts,
    eventually,
    infer,
    json_request,
    send,
    stagepipe,
    the_error,
    triton_inputs,
    unsplit,
)
from server import ROOT, Server

X = {"x": floats(3, 64)}


def metrics(server):
    reply = send(server, "GET", "/metrics").getresponse().read().decode()
    return {name: float(value) for name, value in re.findall(r"^([^#].*) (\S+)$", reply, re.M)}


def pending_count(server):
    return metrics(server)['nv_inference_pending_request_count{model="m",version="1"}']


def connect(server):
    host, port = server.address.split(":")
    return socket.create_connection((host, port), timeout=30)


def raw_request(inputs):
    body = json.dumps(json_request(inputs)).encode()
    return f"POST {INFER} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def test_compression_classification_and_the_index_with_the_stock_client(perceptron):
    expected = unsplit(perceptron)(X)
    with (
        Server(perceptron, "--max-batch", 4) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        for coding in ("gzip", "deflate"):
            for binary in (True, False):
                result = client.infer(
                    "m",
                    triton_inputs(X, binary),
                    request_compression_algorithm=coding,
                    response_compression_algorithm=coding,
                )
                assert_same(arrays(result), expected)
        top = client.infer(
            "m", triton_inputs(X), outputs=[triton.InferRequestedOutput("y", class_count=2)]
        ).as_numpy("y")
        for row, scores in zip(top, expected["y"], strict=True):
            assert [int(entry.split(b":")[1]) for entry in row] == list(np.argsort(-scores)[:2])
            assert float(row[0].split(b":")[0]) == pytest.approx(scores.max(), abs=1e-4)
        assert client.get_model_repository_index() == [
            {"name": "m", "version": "1", "state": "READY"}
        ]
        stats = client.get_inference_statistics("m")["model_stats"][0]
        assert (stats["inference_count"], stats["inference_stats"]["success"]["count"]) == (15, 5)

        reply = send(
            server,
            "POST",
            INFER,
            json_request(X),
            {"Accept-Encoding": "br, gzip;q=0.5, deflate;q=0.8"},
        ).getresponse()
        assert reply.headers["Content-Encoding"] == "deflate"
        assert json.loads(zlib.decompress(reply.read()))["model_name"] == "m"


def test_a_body_is_limited_however_it_comes(perceptron):
    good = json.dumps(json_request(X)).encode()
    large = good + b" " * 2**21
    zipped = {"Content-Encoding": "gzip"}
    with Server(perceptron, "--max-body-bytes", "1MiB") as server:
        for body, headers in [(large, {}), (iter([large]), {}), (gzip.compress(large), zipped)]:
            status, reply = call(server, "POST", INFER, body, headers)
            assert (status, "--max-body-bytes" in reply["error"]) == (413, True)
        assert call(server, "POST", INFER, json_request(X) | {"id": "x" * 5000})[0] == 400
        for body in (good, gzip.compress(good)[:-9], b""):
            assert call(server, "POST", INFER, body, zipped)[0] == 400
        assert (
            call(server, "POST", INFER, gzip.compress(good[:9]) + gzip.compress(good[9:]), zipped)[
                0
            ]
            == 200
        )


def test_slow_clients_and_those_past_the_limit_are_closed(perceptron):
    with Server(perceptron, "--client-timeout", 3, "--max-connections", 3) as server:
        silent, slow_header, slow_body = (connect(server) for _ in range(3))
        slow_header.sendall(b"POST /v2 HTT")
        slow_body.sendall(raw_request(X)[:-5])
        assert [call(server, "GET", path)[0] for path in ("/v2", "/v2/health/live")] == [503, 200]
        assert call(server, "GET", server.url + "/v2/health/live")[0] == 200
        for client in (silent, slow_header, slow_body):
            assert client.recv(100) == b""
            client.close()
        eventually(lambda: call(server, "GET", "/v2")[0] == 200)


def test_work_is_dropped_when_its_client_leaves_or_its_deadline_passes(expander, plain):
    with Server(expander, *cuts("big"), ranks=2, plain=plain) as server:
        endless = json_request(expand(1, turns=FOREVER))
        status, reply = call(server, "POST", INFER, endless | {"parameters": {"timeout": 50_000}})
        assert (status, "timeout" in reply["error"]) == (503, True)
        assert infer(server, expand(2))["low"] == 2

        leaving = [send(server, "POST", INFER, endless) for _ in range(80)]
        eventually(lambda: pending_count(server) > 0)
        for connection in leaving:
            connection.close()
        assert infer(server, expand(3))["low"] == 3
        eventually(
            lambda: (
                metrics(server)[
                    'nv_inference_request_failure{model="m",version="1",reason="CANCELED"}'
                ]
                == 80
            )
        )


def test_a_client_that_only_stops_sending_still_gets_its_answer(expander):
    with Server(expander) as server, connect(server) as raw:
        raw.sendall(raw_request(expand(1, turns=1_000_000)))
        raw.shutdown(socket.SHUT_WR)
        assert raw.makefile("rb").read().startswith(b"HTTP/1.1 200")


def test_urgent_requests_overtake_waiting_ones(expander):
    with Server(expander) as server, ThreadPoolExecutor(8) as pool:
        blocker = send(server, "POST", INFER, json_request(expand(0, turns=FOREVER)))
        eventually(lambda: server.ranks()[0]["value_map"]["current_bytes"] > 0)

        def ask(name, priority):
            return pool.submit(
                call,
                server,
                "POST",
                INFER,
                json_request(expand(1)) | {"id": name, "parameters": {"priority": priority}},
            )

        asked = [ask("usual", 0) for _ in range(5)]
        eventually(lambda: pending_count(server) == 2)
        asked += [ask("second", 2), ask("first", 1)]
        eventually(lambda: pending_count(server) == 4)
        blocker.close()
        assert [each.result()[0] for each in asked] == [200] * 7
        events = server.get("/api/v1/trace")["traceEvents"]
    order = [event["args"]["request"] for event in events if event["name"] == "compute"]
    assert order[-4:] == ["first", "second", "usual", "usual"]


def test_a_key_guards_everything_but_health(perceptron, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with Server(perceptron, "--api-key-file", tmp_path / "key") as server:
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/m/ready"):
            assert call(server, "GET", path)[0] == 200
            assert call(server, "GET", path, b" " * 2000)[0] == 400
        status, reply = call(server, "GET", "/v2/models/other/ready")
        assert status == 404 and "'m'" not in reply["error"]
        for path in (
            "/",
            "/v2",
            "/metrics",
            "/api/v1/status",
            "/v2/models/ready",
            INFER,
            "/nowhere",
        ):
            for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Basic ="}):
                assert call(server, "GET", path, None, headers)[0] == 401
        for value in ("bearer s3cret", "Basic " + base64.b64encode(b"me:s3cret").decode()):
            assert call(server, "POST", INFER, json_request(X), {"Authorization": value})[0] == 200
        assert "--api-key-file" in the_error(stagepipe("stop", "--url", server.url, status=1))
        stagepipe("stop", "--url", server.url, env={"STAGEPIPE_API_KEY": "s3cret"})


def test_listening_elsewhere_needs_a_key_or_a_flag(perceptron):
    result = stagepipe("serve", perceptron, "--listen", "0.0.0.0:0", status=2)
    assert "--allow-unauthenticated" in the_error(result)
    result = stagepipe("serve", perceptron, status=2, env={"STAGEPIPE_API_KEY": " "})
    assert "must be one word" in the_error(result)


def test_another_site_gets_nothing(perceptron):
    with Server(perceptron, "--allow-host", "models.example") as server:
        for headers, status in [
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Sec-Fetch-Site": "same-site"}, 403),
            ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, 403),
            ({"Origin": server.url, "Sec-Fetch-Site": "same-origin"}, 200),
            ({"Host": "Models.example:80"}, 200),
        ]:
            assert call(server, "POST", INFER, json_request(X), headers)[0] == status, headers


def test_tls(perceptron, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [ROOT / ".toolchain/bin/openssl", *make.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    result = stagepipe("serve", perceptron, "--tls-cert", key, "--tls-key", key, status=2)
    assert "not a certificate" in the_error(result)
    inputs = {"x": floats(5000, 64)}
    with Server(perceptron, "--tls-cert", certificate, "--tls-key", key) as server:
        address = server.url.removeprefix("https://")
        trusting = {"ssl_context_factory": lambda: ssl.create_default_context(cafile=certificate)}
        with triton.InferenceServerClient(address, ssl=True, **trusting) as client:
            assert_same(
                arrays(client.infer("m", triton_inputs(inputs))), unsplit(perceptron)(inputs)
            )
        assert "--tls-ca" in the_error(stagepipe("report", "--url", server.url, status=1))
        stagepipe("stop", "--url", server.url, "--tls-ca", certificate)


def test_metrics_and_json_logs(perceptron):
    with Server(
        perceptron, "--log-format", "json", ranks=2, environment={"STAGEPIPE_LOG": "debug"}
    ) as server:
        assert call(server, "POST", INFER, json_request(X) | {"id": 'a"\nb'})[0] == 200
        assert call(server, "POST", INFER, b"{")[0] == 400
        server.ranks()
        found = metrics(server)
        eventually(lambda: server.log().count("computed") == 2)
        lines = [json.loads(line) for line in server.log().splitlines()]
    labels = 'model="m",version="1"'
    assert found[f"nv_inference_request_success{{{labels}}}"] == 1
    assert found[f'nv_inference_request_failure{{{labels},reason="OTHER"}}'] == 1
    assert found[f'stagepipe_request_duration_seconds_bucket{{{labels},le="60"}}'] == 1
    assert (
        found[f'stagepipe_rank_sent_bytes_total{{{labels},rank="1",host="{socket.gethostname()}"}}']
        > X["x"].nbytes
    )
    assert {line["rank"] for line in lines if line["correlation_id"] == 1} == {None, 0, 1}


def test_a_name_stays_text_in_a_metric_label(perceptron):
    with Server(perceptron, "--name", 'a"} 1\\') as server:
        assert metrics(server)['stagepipe_ready{model="a\\"} 1\\\\",version="1"}'] == 1
