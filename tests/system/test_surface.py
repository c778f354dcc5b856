"""What users' scripts and programs depend on. Names may be added here, and never taken away."""

import json
import re
import subprocess

import pytest

from harness import stagepipe
from server import ROOT, STAGEPIPE, Server

MODEL = "dim shape op-library onnxruntime"
PLAN = f"""{MODEL} memory device device-memory balance
    cut-after plan cluster fix-input threads max-batch ranks"""
LENGTHS = "max-sequences max-context cache-tokens cache-type decoding"
STATE = f"state {LENGTHS}"
SPEED = "replicas draft tensor-parallel floating-cuts"
PIPELINE = f"""{PLAN} {SPEED} hostfile calibrate recalibrate step-timeout heartbeat-timeout
    start-timeout max-queued-bytes weight-cache-dir weight-cache-size log-format"""
TEXT = "chat-template pooling"
CLIENT = "url api-key-file tls-ca"
FLAGS = {
    "inspect": f"{MODEL} json dot",
    "plan": f"{PLAN} {STATE} {SPEED} json dot output pooling",
    "split": f"{PLAN} {STATE} output chat-template",
    "chat": f"{PIPELINE} {LENGTHS} {CLIENT} chat-template system temperature max-tokens",
    "run": f"""{PIPELINE} {STATE} {TEXT} max-tokens
        trace input random output resume verify report profile""",
    "serve": f"""{PIPELINE} {STATE} {TEXT} trace name listen sequence-timeout api-key-file
        allow-host allow-unauthenticated allow-unencrypted
        tls-cert tls-key max-body-bytes max-connections client-timeout
        max-queued-requests no-prefix-cache grpc-listen
        model-repository model-control-mode load-model repository-poll-secs""",
    "bench": f"""{PIPELINE} {LENGTHS} seconds repeats clients json svg input streams prompt-tokens
        new-tokens""",
    "doctor": "hostfile ranks weight-cache-dir device onnxruntime",
    "report": f"{CLIENT} json",
    "stop": CLIENT,
    "completion": "",
}
KEYS = {
    "/api/v1/plan": """format_version model model_fingerprint balance inputs name shape stages rank
        node_count weight_bytes activation_bytes estimated_bytes budget_bytes send_bytes
        estimated_seconds load_bytes frame_bytes process_bytes threads first_node last_node
        send_seconds replica state_bytes unsized_values requests_per_second latency_seconds
        split_weight_bytes fixed_inputs calibrated state max_batch max_sequences max_context
        kind name passes decoding decoding_reason cache_tokens cache_type total_sequences
        prompt_tokens_per_second device device_name device_estimated_bytes device_budget_bytes
        device_state_bytes cpu_nodes text_files member earliest_cut latest_cut tensor_parallel
        token_seconds_in_stages token_seconds_in_groups draft draft_bytes""",
    "/api/v1/memory": """ranks rank host pid budget_bytes estimated_bytes weight_bytes state_bytes
        rss_bytes peak_rss_bytes value_map current_bytes peak_bytes pool in_use_bytes idle_bytes
        hits misses fragmentation busy_seconds microbatches sent_bytes fetched_bytes sequences
        device device_name device_budget_bytes device_estimated_bytes device_bytes
        device_peak_bytes device_copied_bytes group_wait_seconds mean_cut model version hosts""",
    "/api/v1/status": """state reason restarts rank_count missing_hosts events unix_seconds kind
        message model models name version""",
}
DOCS = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags_an_example_and_docs(command):
    text = stagepipe(command, "--help").stdout
    flags = set(re.findall(r"^ +(?:-\w, +)?--([a-z-]+)", text, re.M)) - {"help"}
    assert flags == set(FLAGS[command].split())
    assert "Example: " in text
    assert [flag for flag in flags if f"--{flag}" not in DOCS] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serv m.onnx", "did you mean serve?"),
        ("plan m.onnx --rank 2", "did you mean --ranks?"),
        ("plan m.onnx --memroy=2g", "did you mean --memory?"),
        ("serve m.onnx --port 9000", "see `stagepipe serve --help`"),
        ("plan hf:/owner/repo", "hf://OWNER/REPO"),
    ],
)
def test_a_typo_gets_a_hint(arguments, words):
    assert words in stagepipe(*arguments.split(), status=2).stderr


def test_json_keys(perceptron):
    with Server(perceptron) as server:
        for route, keys in KEYS.items():
            assert set(re.findall(r'"(\w+)":', json.dumps(server.get(route)))) == set(keys.split())


def test_the_docs_list_the_public_names():
    rows = re.findall(r"^\| `(\w+\.h)` \| (.*) \|$", DOCS, re.M)
    headers = {header.name: header for header in ROOT.glob("[a-z]*/include/stagepipe/*.h")}
    assert {header for header, _ in rows} == set(headers)
    for header, names in rows:
        pattern = r"^(?:(?:class|struct|enum class|using) (\w+)|(?:\[\[|extern).* (\w+)\()"
        declared = {
            one or other for one, other in re.findall(pattern, headers[header].read_text(), re.M)
        }
        assert declared == set(re.findall(r"`(\w+)`", names))


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", file.read_text().lower(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles
                ], (page, anchor)


def test_every_file_that_names_the_version_agrees():
    version = stagepipe("--version").stdout.split()[1]
    described = json.loads((ROOT / "server/web/openapi.json").read_text())
    assert described["info"]["version"] == version
    assert f"version: {version}\n" in (ROOT / "deploy/package/recipe.yaml").read_text()
    assert f'version = "{version}"' in (ROOT / "pyproject.toml").read_text()
    assert f"stagepipe-{version}-" in (ROOT / "docs/install.md").read_text()


def test_version_and_completion():
    assert re.fullmatch(
        r"stagepipe \S+ \(build \w{12}\), with .*MPI.* and ONNX Runtime 1\.\S+\n",
        stagepipe("--version").stdout,
    )
    script = """source <("$0" completion)
        COMP_WORDS=(stagepipe serve --tls) COMP_CWORD=2
        _stagepipe && echo "${COMPREPLY[*]}"
    """
    assert (
        subprocess.check_output(["bash", "-c", script, STAGEPIPE], text=True)
        == "--tls-cert --tls-key\n"
    )
