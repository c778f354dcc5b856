"""The dashboard, and pages from elsewhere, in headless Chromium."""

import contextlib
import fcntl
import http.server
import json
import os
import signal
import subprocess
import threading
import urllib.parse

import onnx
import pytest

import decoders
import graphs
import text_models
from browser import Browser, Page, find_chromium
from fused_decoders import FusedDecoder
from generating import metric, tokens_of
from harness import call, cuts, infer, json_request
from ports import listening_address
from repositories import configure, place, serve
from server import MPICH, Server, command

KEY = "correct-horse-battery-staple"
MARKUP = "<img src=x id=planted onerror=alert(1)>"
SHELL = 'it\'s "$(touch planted)" `touch planted` \\ !! %s {a,b} é'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = find_chromium()
    if not program:
        pytest.skip("THE DASHBOARD IS UNTESTED: install Chromium and put it on PATH")
    with contextlib.closing(Browser(program, tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with contextlib.closing(Page(browser)) as page:
        yield page
        assert page.faults() == []


def figures(page):
    return dict(zip(page.texts("#figures dt"), page.texts("#figures dd"), strict=True))


def run_copied_request(page, folder):
    """The command that the Copy button gives, and the reply that it gets."""
    page.wait_for_text("#request", "curl")
    page.allow_clipboard()
    page.evaluate("document.querySelector('#copy').click()")
    page.wait_for_text("#copy", "Copied")
    script = page.evaluate("navigator.clipboard.readText()")
    direct = os.environ | {"no_proxy": "*"}
    printed = subprocess.check_output(["sh", "-c", script], cwd=folder, env=direct, timeout=60)
    return script, json.loads(printed or (folder / "reply.json").read_bytes())


def test_it_shows_the_pipeline_at_work(page, path):
    # The plan expects the first stage to be the slower. Only measuring shows that the second is.
    model = graphs.build(
        path,
        f"""g (float[64, 256] x, int64 turns) => (float y) {{
            product = MatMul(x, weight)
            sum = ReduceSum <keepdims = 0> (product)
            {graphs.spin("sum", "y")}
        }}""",
        {"weight": graphs.floats(256, 256)},
    )
    inputs = {"x": graphs.floats(64, 256), "turns": graphs.expand(0, turns=100_000)["turns"]}
    with Server(model, *cuts("sum"), "--memory", "1GiB", ranks=2) as server:
        page.open(server.url)
        page.wait_for_text("#rings", "planned bottleneckrank 0")
        page.wait_for("document.querySelector('#throughput .series')")
        assert page.texts("#model, #state") == ["m", "ready"]
        assert page.evaluate("document.querySelector('#notice').hidden")
        assert page.texts("#tensors td") == [
            *["input", "x", "FP32", "[64, 256]"],
            *["input", "turns", "INT64", "[]"],
            *["output", "y", "FP32", "[]"],
        ]
        assert "ready on 2 ranks" in page.texts("#events td")
        assert page.texts("#timeline") == ["No microbatch has run yet."]

        for _ in range(3):
            infer(server, inputs)
        assert call(server, "POST", "/v2/models/m/infer", {"inputs": []})[0] == 400
        page.wait_for_text("#figures", "Answered3Failed1")
        assert float(figures(page)["Requests a second"]) > 0
        assert figures(page)["Mean latency"].endswith("s")
        assert len(page.texts("#latency .series")) == 2
        page.wait_for("document.querySelectorAll('#timeline .compute').length === 6")
        page.wait_for_text("#rings", "measured bottleneckrank 1")
        assert page.texts("#rings .stage text") == ["0", "1"]
        assert page.texts("#rings .bottleneck text") == ["1"]
        assert page.texts("#ranks td:first-child") == ["0", "1bottleneck"]

        assert page.texts("#ranks td:nth-child(8)") == ["1 GiB", "1 GiB"]
        for column, key in [(6, "peak_rss_bytes"), (7, "estimated_bytes")]:
            cells = page.texts(f"#ranks td:nth-child({column})")
            shown = [float(cell.removesuffix(" MiB")) * 2**20 for cell in cells]
            assert shown == pytest.approx([rank[key] for rank in server.ranks()], rel=0.1)

        asked = [event["request"]["url"] for event in page.events("Network.requestWillBeSent")]
        assert all(url.startswith((f"{server.url}/", "data:")) for url in asked)


def test_a_device_has_a_row_under_its_rank(page, perceptron, software_gpu):
    with Server(perceptron, "--device", "cpu,webgpu", "--device-memory", "1GiB", ranks=2) as server:
        page.open(server.url)
        page.wait_for_text("#ranks", "a software adapter")
        assert page.texts("#ranks td:first-child") == ["0", "1", ""]
        estimate, budget = page.texts("#ranks tr:last-child td:nth-child(n+7)")[:2]
        planned = server.ranks()[1]["device_estimated_bytes"] / 2**20
        assert float(estimate.removesuffix(" MiB")) == pytest.approx(planned, rel=0.01)
        assert budget == "1 GiB"


def test_each_replica_has_a_ring(page, perceptron):
    with Server(perceptron, "--replicas", 2, ranks=4) as server:
        page.open(server.url)
        page.wait_for_text("#rings figcaption", "replica 1")
        assert page.texts("#rings figure:first-of-type .stage text") == ["0", "1"]
        assert page.texts("#rings figure:last-of-type .stage text") == ["2", "3"]
        assert len(page.texts("#rings .bottleneck")) == 2


def test_hostile_names_stay_text_in_the_page_and_in_the_shell(page, path, tmp_path):
    name = MARKUP + SHELL + "?#"
    model = onnx.load(graphs.build(path, "g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    (node,) = model.graph.node
    node.input[0] = model.graph.input[0].name = SHELL + MARKUP
    node.output[0] = model.graph.output[0].name = node.name = MARKUP
    onnx.save(model, path)
    with Server(path, name=name) as server:
        page.open(server.url)
        _, reply = run_copied_request(page, tmp_path)
        assert (reply["model_name"], reply["outputs"][0]["name"]) == (name, MARKUP)
        assert not (tmp_path / "planted").exists()

        request = json_request({SHELL + MARKUP: graphs.floats(2)}) | {"id": MARKUP}
        route = f"/v2/models/{urllib.parse.quote(name)}/infer"
        assert call(server, "POST", route, request)[0] == 200
        page.wait_for_text("#timeline title", f"request {MARKUP}")
        page.wait_for_text("#figures", "Answered2")
        assert page.texts("#model") == [name]
        assert page.texts("#tensors td:nth-child(2)") == [SHELL + MARKUP, MARKUP]
        assert MARKUP in page.texts("#rings .stage title")[0]
        assert page.texts("img, #planted") == []


def test_the_request_for_large_inputs_is_short_and_takes_the_key(page, path, tmp_path, monkeypatch):
    monkeypatch.setenv("STAGEPIPE_API_KEY", KEY)
    model = graphs.build(
        path,
        """g (float[n, 3, 224, 224] image, string[40] words, string[1] word, bool flag)
            => (float[n, 3, 224, 224] a, string[40] b, string[1] c, bool d) {
            a = Neg(image)
            b = Identity(words)
            c = Identity(word)
            d = Not(flag)
        }""",
    )
    with Server(model) as server:
        page.open(f"http://anyone:{KEY}@{server.address}/")
        script, reply = run_copied_request(page, tmp_path)
    assert len(script) < 1000
    assert KEY not in script
    assert [output["shape"] for output in reply["outputs"]] == [[1, 3, 224, 224], [40], [1], []]


def test_the_request_for_a_decoder_generates(page, path, tmp_path):
    with Server(decoders.decoder(path)) as server:
        page.open(server.url)
        assert len(run_copied_request(page, tmp_path)[1]["output_ids"]) == 8
        for _ in range(2):
            tokens_of(server, [5] * 40, 1)
        page.wait_for_text("#figures dd", "39%")  # 32 of 83 tokens were prefix hits.
        for name in ("Tokens a second", "First token", "Cache in use", "Generating", "Waiting"):
            assert name in page.texts("#figures dt")


def test_the_request_for_a_model_with_state_is_a_whole_sequence(page, path, tmp_path):
    text = """g (float[1, 2] x, float[1, 2] before) => (float[1, 2] y, float[1, 2] after) {
        after = Add(x, before)
        y = Neg(after)
    }"""
    with Server(graphs.build(path, text), "--state", "before=after") as server:
        page.open(server.url)
        assert run_copied_request(page, tmp_path)[1]["outputs"][0]["name"] == "y"


@pytest.fixture
def hold_ranks(tmp_path, monkeypatch):
    """While `with hold_ranks()` lasts, no rank can start: each waits to open MPI's settings."""
    settings = tmp_path / "mpi.conf"
    settings.write_text("localhost\n" if MPICH else "")
    monkeypatch.setenv(
        "HYDRA_HOST_FILE" if MPICH else "OMPI_MCA_mca_base_param_files", str(settings)
    )

    @contextlib.contextmanager
    def hold():
        with settings.open("r+b") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Unlike SIGIO, it does no harm.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            yield

    return hold


def test_it_says_when_the_server_is_loading_gone_and_back(page, perceptron, hold_ranks):
    @contextlib.contextmanager
    def serve(address, name):
        words = command(["serve", perceptron, "--listen", address, "--name", name], ranks=2)
        with subprocess.Popen(words) as process:
            try:
                yield process
            finally:
                process.terminate()

    with contextlib.ExitStack() as first_server:
        with hold_ranks():
            address = listening_address(first_server.enter_context(serve("127.0.0.1:0", "first")))
            page.open(f"http://{address}/")
            page.wait_for_text("#notice:not([hidden])", "loading")
            assert page.texts("#model, #state") == ["first", "loading"]
        page.wait_for_text("#request", "/first/infer")
        assert page.texts("#notice:not([hidden])") == []
    page.wait_for_text("#notice:not([hidden])", "gone")
    assert page.texts("#model, #state") == ["first", "gone"]
    with serve(address, "second"):
        page.wait_for_text("#request", "/second/infer")
        assert page.texts("#model, #state") == ["second", "ready"]


def test_it_says_when_the_server_is_recovering(page, perceptron, hold_ranks):
    with Server(perceptron, ranks=2) as server:
        page.open(server.url)
        page.wait_for_text("#state", "ready")
        with hold_ranks():
            os.kill(server.ranks()[1]["pid"], signal.SIGKILL)
            page.wait_for_text("#notice:not([hidden])", "recovering")
            page.wait_for_text("#events", "ranks lost")
        page.wait_for_text("#state", "ready")
        page.wait_for_text("#events", "restarted")


class BlankPage(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><body>")


@pytest.fixture
def other_port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        yield site.server_port
        site.shutdown()


# Tries each way that a page has to reach another origin. Gives the paths that it could read.
FOREIGN_SCRIPT = """async (server, request) => {
    const load = (tag, properties) => new Promise((done) => document.body.append(
        Object.assign(document.createElement(tag), properties, {onload: done, onerror: done})));
    const read = [];
    for (const path of ["/v2/models/m", "/api/v1/plan", "/api/v1/status", "/metrics"]) {
        await fetch(server + path, {credentials: "include"}).then(() => read.push(path), () => {});
        await load("script", {src: server + path});
    }
    await load("iframe", {src: server + "/"});
    for (const path of ["/v2/models/m/infer", "/api/v1/stop"]) {
        const post = {method: "POST", body: request, credentials: "include"};
        await fetch(server + path, post).then(() => read.push(path), () => {});
        await fetch(server + path, {...post, mode: "no-cors"}).catch(() => {});

        // A plain-text form sends NAME=VALUE, which these make into the same JSON.
        await load("iframe", {name: path});
        const form = Object.assign(document.createElement("form"),
            {method: "POST", action: server + path, enctype: "text/plain", target: path});
        form.append(Object.assign(document.createElement("input"),
            {name: request.slice(0, -1) + ',"id":"', value: '"}'}));
        document.body.append(form);
        await new Promise((done) => { form.previousSibling.onload = done; form.submit(); });
    }
    return read;
}"""


@pytest.mark.parametrize("key", [None, KEY], ids=["open", "signed-in"])
def test_a_page_from_elsewhere_cannot_run_read_or_stop_anything(
    browser, perceptron, other_port, key, monkeypatch
):
    if key:
        monkeypatch.setenv("STAGEPIPE_API_KEY", key)
    request = json.dumps(json_request({"x": graphs.floats(1, 64)}))
    with Server(perceptron) as server, contextlib.closing(Page(browser)) as page:
        page.open(f"http://anyone:{key}@{server.address}/" if key else server.url)
        page.wait_for_text("#state", "ready")
        post = f"{{method: 'POST', body: {json.dumps(request)}}}"
        assert page.evaluate(f"fetch('{server.url}/v2/models/m/infer', {post}).then((r) => r.ok)")

        # To a browser, the first is the same site and the second another.
        for host in ("127.0.0.1", "localhost"):
            page.open(f"http://{host}:{other_port}/")
            known = len(page.events("Network.responseReceivedExtraInfo"))
            arguments = json.dumps([server.url, request])
            assert page.evaluate(f"({FOREIGN_SCRIPT})(...{arguments})") == []
            replies = page.events("Network.responseReceivedExtraInfo")[known:]
            assert {reply["statusCode"] for reply in replies} == {403}

        headers = {"Authorization": f"Bearer {key}"} if key else {}
        _, statistics = call(server, "GET", "/v2/models/m/stats", headers=headers)
        assert statistics["model_stats"][0]["execution_count"] == 1
        assert call(server, "GET", "/v2/health/ready")[0] == 200


def test_the_chat_pane_streams_and_a_models_output_stays_text(page, tmp_path):
    def say(text):
        page.evaluate(f"document.querySelector('#chat-text').value = {json.dumps(text)}")
        page.evaluate("document.querySelector('#chat-send').click()")
        page.wait_for_text("#chat-send", "Send")

    with Server(text_models.chat_folder(tmp_path / "chat"), ranks=2) as server:
        page.open(server.url)
        page.wait_for("!document.querySelector('#chat').hidden")
        for text in ("@think", "@markup"):
            say(text)
        assert page.texts("#chat-log p") == [
            "@think",
            "Hm.",
            "Yes.",
            "@markup",
            "",
            text_models.MARKUP,
        ]
        assert page.evaluate("document.querySelector('#planted')") is None
        assert "2 tokens" in page.texts("#chat-speed")[0]
        assert metric(server, "stagepipe_prefix_hit_tokens_total") > 0
        assert run_copied_request(page, tmp_path)[1]["object"] == "chat.completion"
        page.evaluate("document.querySelector('#chat-clear').click()")
        assert page.texts("#chat-log p") == []


def test_it_shows_each_model_of_a_repository_with_its_guesses_groups_and_cuts(page, tmp_path):
    FusedDecoder().save(place(tmp_path, "m", 1))
    configure(tmp_path, "m", draft="ngram", tensor_parallel=2)
    graphs.perceptron(place(tmp_path, "floats", 3), layers=12, width=256)
    configure(tmp_path, "floats", floating_cuts="true")
    with serve(tmp_path, "--model-control-mode", "poll", ranks=2) as server:
        page.open(server.url)
        page.wait_for_text("#ranks", "Cut at node")
        assert page.texts("#models a") == ["m"]
        tokens_of(server, list(range(97)) * 2, 400)
        page.open(page.evaluate("document.querySelector('#models a').href"))
        page.wait_for_text("#ranks", "Group wait")
        page.wait_for_text("#figures", "Guesses accepted")
