"""`run` on files of text, and `chat`."""

import json
import os
import pty
import signal
import subprocess
import termios

import numpy as np
import psutil
import pytest

from harness import eventually, stagepipe, the_error
from server import Server, command
from text_models import chat_folder, client_of, encoder_folder, save_json, user


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return chat_folder(tmp_path_factory.mktemp("chat"))


@pytest.fixture
def encoder(tmp_path):
    return encoder_folder(tmp_path / "encoder")


def results_in(text):
    return [json.loads(line) for line in text.splitlines()]


def bodies_in(text):
    return [result["response"]["body"] for result in results_in(text)]


def test_openais_batch_format_with_errors_by_line(chat, tmp_path, plain):
    def line(name, url="/v1/chat/completions", **body):
        return json.dumps(
            {"custom_id": name, "method": "POST", "url": url, "body": {"model": "gpt"} | body}
        )

    lines = [
        line("long", messages=user("a"), max_tokens=200),
        "{broken",
        "",
        line("short", "/v1/completions", prompt="@smile"),
        line("stream", messages=user("a"), stream=True),
        line("route", "/v1/images"),
        line("beside", messages=user("a"))[:-1] + ', "max_tokens": 2}',
        line("last", messages=user("@greet")),
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    run = stagepipe(
        "run",
        chat,
        "--input",
        tmp_path / "in.jsonl",
        "-o",
        tmp_path / "out",
        ranks=2,
        plain=plain,
        status=2,
    )
    results = results_in((tmp_path / "out" / "in.jsonl").read_text())
    assert [
        (r["custom_id"], r["response"]["status_code"], r["error"] is None) for r in results
    ] == [
        ("long", 200, True),
        ("line-2", 400, False),
        ("short", 200, True),
        ("stream", 400, False),
        ("route", 400, False),
        ("beside", 400, False),
        ("last", 200, True),
    ]
    assert (
        results[-1]["response"]["body"]["choices"][0]["message"]["content"] == "Good morning, world"
    )
    for words in (
        "line 2: the request is not valid JSON",
        "line 5: body.stream",
        "line 6: url",
        "line 7: max_tokens is not supported",
        "4 failed",
    ):
        assert words in run.stderr


def test_text_files_as_people_save_them(encoder, chat, tmp_path):
    with Server(encoder) as server:
        reply = client_of(server).embeddings.create(model="m", input=["café", " b c"])
    for content in (b"caf\xc3\xa9\n b c\n", b"\xef\xbb\xbfcaf\xc3\xa9 \t\r\n\r\n \r\n b c"):
        (tmp_path / "in.TXT").write_bytes(content)
        bodies = bodies_in(stagepipe("run", encoder, "--input", tmp_path / "in.TXT").stdout)
        np.testing.assert_allclose(
            [body["data"][0]["embedding"] for body in bodies],
            [each.embedding for each in reply.data],
            atol=1e-6,
        )
    for content, words in [
        ("a\n".encode("utf-16"), "UTF-16"),
        (b"a\ncaf\xe9\nb", "line 2: it is not UTF-8"),
        (b"a\rb\r", "line 1: it has a CR"),
        (b"a" * 17_000_000 + b"\nb", "line 1: a line may have 16.0 MiB"),
        (b"\n", "has no lines"),
    ]:
        (tmp_path / "in.txt").write_bytes(content)
        run = stagepipe("run", encoder, "--input", tmp_path / "in.txt", status=2)
        assert words in run.stderr
        assert not content.endswith(b"\nb") or results_in(run.stdout)[-1]["error"] is None
    (tmp_path / "in.txt").write_text("@greet\n")
    (body,) = bodies_in(
        stagepipe("run", chat, "--input", tmp_path / "in.txt", "--max-tokens", 2).stdout
    )
    assert body["choices"][0]["message"]["content"] == "Good mor"


def test_resuming_keeps_only_what_is_whole_and_up_to_date(encoder, tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_text("".join(f"text {i}\n" for i in range(20_000)))
    arguments = ["run", encoder, "--input", source, "-o", output, "--resume"]
    with subprocess.Popen(command(arguments), stderr=subprocess.PIPE, text=True) as first:
        eventually(lambda: output.exists() and output.stat().st_size > 0)
        first.send_signal(signal.SIGINT)
        assert "go on with --resume" in first.stderr.read()
    lines = output.read_bytes().splitlines(keepends=True)
    output.write_bytes(b"".join(lines)[:-9])
    assert f"{len(lines) - 1} kept from before" in stagepipe(*arguments).stderr
    assert [r["custom_id"] for r in results_in(output.read_text())] == [
        f"line-{i + 1}" for i in range(20_000)
    ]

    source.write_text("text 0\ntext 1\nchanged\ntext 3\n")
    assert "2 kept from before" in stagepipe(*arguments).stderr
    assert "4 kept from before" in stagepipe(*arguments).stderr
    assert len(results_in(output.read_text())) == 4
    for text, words in {"text 0\n": "more results than", "other\n" * 9: "another input"}.items():
        source.write_text(text)
        assert words in the_error(stagepipe(*arguments, status=2))
    save_json(encoder, sentence_bert_config={"max_seq_length": 3})
    assert "other settings" in the_error(stagepipe(*arguments, status=2))
    assert len(results_in(output.read_text())) == 4


def test_no_file_is_lost(encoder, tmp_path):
    source = tmp_path / "in.jsonl"
    source.write_text('{"url": "/v1/embeddings", "body": {"input": "a"}}\n')
    (tmp_path / "mine.jsonl").write_text('{"id": 1}\n')
    for output, words in [
        (tmp_path, "would replace input"),
        (tmp_path / "mine.jsonl", "not stagepipe's results"),
    ]:
        assert words in the_error(
            stagepipe("run", encoder, "--input", source, "-o", output, status=2)
        )
    assert (tmp_path / "mine.jsonl").read_text() == '{"id": 1}\n'
    assert "No space left" in the_error(
        stagepipe("run", encoder, "--input", source, "-o", "/dev/full", status=1)
    )


@pytest.mark.full
@pytest.mark.timeout(900)
def test_a_million_lines_run_in_constant_memory(encoder, tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{i}\n" for i in range(1_000_000)))
    words = command(["run", encoder, "--input", tmp_path / "in.txt"])
    with subprocess.Popen(words, stdout=subprocess.PIPE) as run:
        sizes = {}
        for count, _ in enumerate(run.stdout, 1):
            if count in (50_000, 990_000):
                sizes[count] = psutil.Process(run.pid).memory_info().rss
    assert (run.returncode, count) == (0, 1_000_000)
    assert sizes[990_000] < sizes[50_000] + 4 * 2**20, sizes


def test_chat_with_a_model_and_with_a_server(chat):
    typed = "\ufeff@greet\r\n\n@think\n/clear\n@markup\n"
    printed = "Good morning, world\nYes.\n<img src=x id=planted onerror=alert(1)>\\x1b[2J\n"
    local = stagepipe("chat", chat, "--system", "Be brief.", input=typed, ranks=2)
    assert local.stdout == printed
    assert "Hm." in local.stderr
    assert "[5 tokens; " in local.stderr
    with Server(chat) as server:
        assert stagepipe("chat", "--url", server.url, input=typed).stdout == printed
        refused = stagepipe("chat", "--url", server.url, input="\x01" * 3000, status=1)
        assert "maximum context length" in the_error(refused)
    assert "MODEL or --url" in the_error(stagepipe("chat", status=2))


def test_chat_at_a_terminal_edits_lines_and_recalls_them(chat):
    ours, theirs = pty.openpty()
    screen = b""

    def wait_for(text):
        nonlocal screen
        while text not in screen:
            screen += os.read(ours, 4096)
        screen = screen.split(text, 1)[1]

    environment = os.environ | {"TERM": "dumb"}
    with subprocess.Popen(
        command(["chat", chat]), stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        try:
            for keys in ("greeté\x7f\x01@\n", "\x10\n"):
                wait_for(b"> ")
                eventually(lambda: not termios.tcgetattr(ours)[3] & termios.ICANON)
                os.write(ours, keys.encode())
                wait_for(b"Good morning, world")
            wait_for(b"> ")
            eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            assert termios.tcgetattr(ours)[3] & termios.ECHO
        finally:
            process.kill()
            os.close(ours)
