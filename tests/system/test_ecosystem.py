"""Other people's tools, unchanged, against the server."""

import base64
import contextlib
import csv
import gzip
import json
import os
import re
import subprocess
import sys
import urllib.parse
from types import SimpleNamespace

import numpy as np
import pytest

import decoders
import graphs
import text_models
from harness import assert_same, call, eventually, json_request, send, unsplit
from ports import listening_address
from repositories import GRPC
from server import ROOT, Server

KEY = "correct-horse-battery-staple"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}
DIRECT = os.environ | {"no_proxy": "*", "NO_PROXY": "*", "PYTHONNOUSERSITE": "1"}

# The first test may have to wait for the tools to download.
pytestmark = pytest.mark.timeout(600)


def run(*words, **options):
    result = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, env=DIRECT, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def tools():
    run(ROOT / "tests" / "tools.sh")
    return ROOT / ".toolchain-test"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return graphs.perceptron(tmp_path_factory.mktemp("model") / "model.onnx", width=4)


@pytest.fixture(scope="module")
def server(model):
    with Server(model, ranks=2) as server:
        yield server


def answered(server):
    return server.get("/v2/models/m/stats")["model_stats"][0]["inference_stats"]["success"]["count"]


@pytest.mark.parametrize(
    "options",
    [
        "--shape x:3,4",
        # In JSON, perf_analyzer sends only the first row.
        "--shape x:1,4 --async --input-tensor-format json --output-tensor-format json -x 1",
    ],
    ids=["defaults", "json"],
)
def test_perf_analyzer_measures_us_and_reads_our_statistics(tools, server, tmp_path, options):
    glibc = tools / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    before = answered(server)
    printed = run(
        *[glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{tools / 'lib'}"],
        tools / "nvidia" / "perf_analyzer" / "bin" / "perf_analyzer",
        *f"-m m -u {server.address} --concurrency-range 4".split(),
        *["--request-count", 200, "-f", tmp_path / "figures.csv", *options.split()],
    )
    with (tmp_path / "figures.csv").open() as file:
        (figures,) = csv.DictReader(file)
    assert float(figures["Inferences/Second"]) > 0
    assert int(figures["Server Compute Infer"]) > 0
    assert int(re.search(r"Successful request count: (\d+)", printed)[1]) > 0
    assert answered(server) - before >= 200


@pytest.mark.parametrize(
    ("options", "encode"),
    [
        ([], bytes),
        (["--http1.0"], bytes),
        (["-H", "Transfer-Encoding: chunked"], bytes),
        # Were the server silent, curl would wait for longer than it may take in all.
        (["-H", "Expect: 100-continue", "--expect100-timeout", 120], bytes),
        (["-H", "Content-Encoding: gzip", "--compressed"], gzip.compress),
    ],
    ids=["plain", "http1.0", "chunked", "expect", "gzip"],
)
def test_curl_gets_the_right_answer(tools, server, model, tmp_path, options, encode):
    inputs = {"x": graphs.floats(500, 4)}
    (tmp_path / "body").write_bytes(encode(json.dumps(json_request(inputs)).encode()))
    reply = run(
        *[tools / "bin" / "curl", "-q", "-sS", "--fail-with-body", "--max-time", 60, *options],
        *["--data-binary", f"@{tmp_path / 'body'}", f"{server.url}/v2/models/m/infer"],
    )
    (output,) = json.loads(reply)["outputs"]
    actual = np.array(output["data"], np.float32).reshape(output["shape"])
    assert_same({"y": actual}, unsplit(model)(inputs))


def test_prometheus_scrapes_us_with_a_key(tools, model, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGEPIPE_API_KEY", KEY)
    name = 'a "quoted\\ name'
    route = f"/v2/models/{urllib.parse.quote(name)}/infer"
    with Server(model, ranks=2, name=name) as server:
        for _ in range(5):
            request = json_request({"x": graphs.floats(3, 4)})
            assert call(server, "POST", route, request, WITH_KEY)[0] == 200
        assert call(server, "POST", route, {"inputs": []}, WITH_KEY)[0] == 400
        job = {
            "job_name": "stagepipe",
            "scrape_interval": "500ms",
            "authorization": {"credentials": KEY},
            "static_configs": [{"targets": [server.address]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        command = [tools / "bin" / "prometheus", "--web.listen-address=127.0.0.1:0"]
        with subprocess.Popen(command, cwd=tmp_path, env=DIRECT) as process:
            try:
                check_scraped(SimpleNamespace(address=listening_address(process)), name)
            finally:
                process.kill()


def check_scraped(prometheus, name):
    def query(expression, label="model"):
        route = "/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        results = call(prometheus, "GET", route)[1]["data"]["result"]
        return {each["metric"].get(label): float(each["value"][1]) for each in results}

    def is_ready():
        with contextlib.closing(send(prometheus, "GET", "/-/ready")) as connection:
            return connection.getresponse().status == 200

    eventually(is_ready)
    eventually(lambda: query("up", "job") == {"stagepipe": 1})
    assert query('nv_inference_request_success{version="1"}') == {name: 5}
    assert query("sum by (model) (nv_inference_request_failure)") == {name: 1}
    assert query("nv_inference_pending_request_count") == {name: 0}
    for histogram in ("stagepipe_request_duration_seconds", "stagepipe_queue_duration_seconds"):
        (median,) = query(f"histogram_quantile(0.5, {histogram}_bucket)").values()
        assert 0 < median < 60
    figures = ["rss_bytes", "budget_bytes", "busy_seconds_total", "sent_bytes_total"]
    all_counted = " and ".join(f"stagepipe_rank_{figure} > 0" for figure in figures)
    eventually(lambda: set(query(all_counted, "rank")) == {"0", "1"})


def fuzz(tools, server, folder, examples, *options):
    """Fails on a 5xx, and on any reply that the OpenAPI file does not describe."""
    document = server.get("/openapi.json")
    schemas = document["components"]["schemas"]
    for fields in (schemas["InferRequest"]["properties"]["parameters"], schemas["GenerateRequest"]):
        del fields["properties"]["timeout"]  # A short one asks for a 503.
    (folder / "openapi.json").write_text(json.dumps(document))
    (folder / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "m"\n"path.version" = "1"\n'
    )
    checks = "not_a_server_error status_code_conformance content_type_conformance"
    checks += " response_headers_conformance response_schema_conformance"
    run(
        *[tools / "bin" / "schemathesis", "run", "openapi.json", "--url", server.url],
        *["--exclude-path-regex", "/(stop|load|unload)$", "--checks", ",".join(checks.split())],
        *["--seed", 1, "--max-examples", examples, "--generation-database", "none"],
        *["--suppress-health-check", "all", "--max-redirects", 0, "--no-color", *options],
        cwd=folder,
    )
    assert call(server, "GET", "/v2/health/ready")[0] == 200


def test_schemathesis_finds_no_fault(tools, server, tmp_path):
    before = answered(server)
    fuzz(tools, server, tmp_path, 10, "--phases", "examples,fuzzing")
    assert answered(server) > before


@pytest.mark.full
def test_schemathesis_finds_no_fault_at_length(tools, server, tmp_path):
    fuzz(tools, server, tmp_path, 200)


@pytest.mark.full
def test_schemathesis_finds_no_fault_in_generation(tools, path, tmp_path):
    with Server(decoders.decoder(path), ranks=2) as server:
        only = ["--include-path-regex", "/generate", "--phases", "examples,coverage,fuzzing"]
        fuzz(tools, server, tmp_path, 20, *only)


@pytest.fixture(scope="module")
def text_servers(tmp_path_factory):
    with (
        Server(text_models.chat_folder(tmp_path_factory.mktemp("chat"))) as chat,
        Server(text_models.encoder_folder(tmp_path_factory.mktemp("encoder"))) as encoder,
    ):
        yield chat, encoder


def test_langchain(tools, text_servers):
    script = ROOT / "tests" / "system" / "langchain_user.py"
    seen = json.loads(
        run(
            tools / "bin" / "python", script, *(each.url + "/v1" for each in text_servers), "@greet"
        )
    )
    assert seen["whole"] == seen["streamed"] == "Good morning, world"
    assert (seen["call"]["name"], list(seen["call"]["args"]), list(seen["parsed"])) == (
        "Weather",
        ["city"],
        ["city"],
    )
    assert seen["after"]["output_tokens"] == 20
    reply = call(text_servers[1], "POST", "/v1/embeddings", {"input": ["a cat", "a dog"]})[1]
    np.testing.assert_allclose(
        seen["vectors"], [each["embedding"] for each in reply["data"]], atol=1e-6
    )


@pytest.mark.full
def test_schemathesis_finds_no_fault_in_text(tools, text_servers, tmp_path):
    for server in text_servers:
        fuzz(
            tools,
            server,
            tmp_path,
            20,
            "--include-path-regex",
            "^/v1|tokenize",
            "--phases",
            "examples,fuzzing",
        )


def test_grpcurl_finds_its_way_by_reflection(tools, model):
    inputs = {"x": graphs.floats(1, 4)}
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4]}
    tensor["contents"] = {"fp32_contents": inputs["x"][0].tolist()}
    request = json.dumps({"model_name": "m", "inputs": [tensor]})
    with Server(model, *GRPC) as server:
        grpcurl, address = [tools / "bin" / "grpcurl", "-plaintext"], server.grpc_address
        assert "inference.GRPCInferenceService" in run(*grpcurl, address, "list")
        assert "SERVING" in run(*grpcurl, address, "grpc.health.v1.Health/Check")
        reply = run(*grpcurl, "-d", request, address, "inference.GRPCInferenceService/ModelInfer")
    y = np.frombuffer(base64.b64decode(json.loads(reply)["rawOutputContents"][0]), "f4")
    assert_same({"y": y[None]}, unsplit(model)(inputs))


@pytest.mark.full
def test_kserves_client(model, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin" / "pip", "install", "--quiet", "kserve")
    inputs = {"x": graphs.floats(2, 4)}
    np.save(tmp_path / "x.npy", inputs["x"])
    with Server(model, *GRPC) as server:
        script = ROOT / "tests" / "system" / "kserve_user.py"
        run(tmp_path / "bin" / "python", script, server.grpc_address, server.url, cwd=tmp_path)
    for protocol in ("grpc", "rest"):
        assert_same({"y": np.load(tmp_path / f"{protocol}.npy")}, unsplit(model)(inputs))
