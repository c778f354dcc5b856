"""Runs the commands that the docs show, on small models with the names that they use."""

import contextlib
import os
import re
import shutil
import subprocess

import pytest

import graphs
from decoders import decoder
from harness import TEST_OPS
from server import BUILD, ROOT
from text_models import chat_folder
from zoo import download

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```sh" in page.read_text()
]
# Other tests run these, or they are the tests and benchmarks themselves.
ELSEWHERE = r"deploy/|tools/|tests/|bench/|\.toolchain/|export PATH|model=|micromamba |pip |tar "
ADDRESS = r"(?:127.0.0.1|0.0.0.0|HOST):(800\d)"


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S))
    return [
        text for text in re.split(r"\n(?![ }])", blocks) if text and not re.match(ELSEWHERE, text)
    ]


@pytest.fixture
def folder(tmp_path):
    graphs.perceptron(tmp_path / "model.onnx", width=2)
    decoder(tmp_path / "decoder_model_merged.onnx", merged=True, vocabulary=4000)
    chat_folder(tmp_path / "chat")
    text = """g (float[4] x, float[4] h, float[4] c)
        => (float[4] y, float[4] h_next, float[4] c_next) {
        h_next = Add(x, h)
        c_next = Add(x, c)
        y = Neg(x)
    }"""
    graphs.build(tmp_path / "lstm.onnx", text)
    (tmp_path / "hosts").write_text("localhost slots=4\n")
    (tmp_path / "build").mkdir()
    shutil.copy(TEST_OPS, tmp_path / "build" / "libclamp_norm.so")
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    words = [*certificate.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([ROOT / ".toolchain/bin/openssl", *words], cwd=tmp_path, check=True)
    return tmp_path


def on_loopback(text, addresses):
    """The command, with the servers' free ports in place of the docs', and a short benchmark."""
    text = re.sub(
        r"\s+#.*|(?<=curl)(?! --fail)", lambda found: "" if found[0] else " --fail-with-body", text
    )
    text, count = re.subn(ADDRESS, lambda found: addresses[found[1]], text)
    usual = addresses["8000"]
    additions = {
        "serve": f"--listen {usual}",
        "report": f"--url {usual}",
        "stop": f"--url {usual}",
        "bench": "--seconds 0.1",
    }
    return text if count else f"{text} {additions.get(text.split()[1], '')}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page)], ids=lambda page: page.name
)
def test_the_commands_on_a_page_work(page, folder):
    if any("hf://" in text for text in commands(page)):
        download("Xenova/all-MiniLM-L6-v2", "config.json")
    path = f"{BUILD}/bin:{ROOT}/.toolchain/bin:{os.environ['PATH']}"
    variables = {"PATH": path, "model": "chat", "no_proxy": "127.0.0.1"}
    options = {"cwd": folder, "env": os.environ | variables, "text": True}
    with contextlib.ExitStack() as servers:
        addresses = {"8000": ""}
        for text in commands(page):
            if not text.startswith("stagepipe serve"):
                subprocess.run(["bash", "-c", on_loopback(text, addresses)], check=True, **options)
                continue
            words = [
                "bash",
                "-c",
                "exec " + on_loopback(text, dict.fromkeys(["8000", "8001"], "127.0.0.1:0")),
            ]
            server = servers.enter_context(
                subprocess.Popen(words, stdout=subprocess.PIPE, **options)
            )
            servers.callback(server.terminate)
            line = server.stdout.readline()
            assert line.startswith("ready "), text
            addresses["8001" if ":8001" in text else "8000"] = line.strip().split("//")[1]
