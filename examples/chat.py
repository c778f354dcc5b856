"""A terminal chat with a decoder that `stagepipe serve` is running.

Each line is a turn. If the tokenizer has no chat template, each line is a text to complete.
Ctrl-C cuts an answer short, and Ctrl-D ends the chat. A server's key goes in $STAGEPIPE_API_KEY.
"""

import argparse
import contextlib
import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer

Messages = list[dict[str, str]]


class ChatError(Exception):
    pass


def read_file(source: str, name: str) -> str:
    """A file of a folder or a Hugging Face repository."""
    path = Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))
    return path.read_text("utf-8")


def read_optional(source: str, name: str) -> str | None:
    """Offline, or behind a mirror, a missing file cannot be told from one out of reach."""
    try:
        return read_file(source, name)
    except (FileNotFoundError, EntryNotFoundError):
        return None


def compile_template(text: str) -> jinja2.Template:
    """With the settings and helpers that Transformers gives to chat templates."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    helpers = {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    return environment.from_string(text, helpers)


class Language:
    """A model's tokenizer, chat template and stop tokens."""

    def __init__(self, source: str) -> None:
        if not hasattr(Tokenizer, "compile"):
            raise ChatError("it needs tokenizers 1 or later: pip install --upgrade tokenizers")
        tokenizer = Tokenizer.from_str(read_file(source, "tokenizer.json"))
        tokenizer.padding = tokenizer.truncation = None
        self.tokenizer = tokenizer.compile()

        config = json.loads(read_optional(source, "tokenizer_config.json") or "{}")
        self.special = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in config.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        text = config.get("chat_template") or read_optional(source, "chat_template.jinja")
        if isinstance(text, list):
            text = {entry["name"]: entry["template"] for entry in text}.get("default")
        self.template = compile_template(text) if text else None

        generation = json.loads(read_optional(source, "generation_config.json") or "{}")
        ends = generation.get("eos_token_id")
        ends = ends if isinstance(ends, list) else [ends]
        ends.append(self.tokenizer.token_to_id(self.special.get("eos_token", "")))
        self.stop_ids = sorted({token for token in ends if token is not None})

    def encode(self, messages: Messages) -> list[int]:
        if self.template is None:
            return self.tokenizer.encode(messages[-1]["content"]).ids
        try:
            text = self.template.render(
                messages=messages, add_generation_prompt=True, **self.special
            )
        except jinja2.TemplateError as error:
            raise ChatError(f"the chat template failed: {error}") from error
        return self.tokenizer.encode(text, add_special_tokens=False).ids


def fit(language: Language, messages: Messages, room: int) -> list[int]:
    """The prompt for as many of the latest turns as fit in `room` tokens."""
    system = [message for message in messages if message["role"] == "system"]
    for start in range(len(system), len(messages), 2):
        prompt = language.encode(system + messages[start:])
        if len(prompt) <= room:
            return prompt
    raise ChatError(
        f"that takes {len(prompt)} tokens, and --max-context less --max-tokens leaves {room}"
    )


def generate(url: str, name: str, request: dict[str, Any]) -> Iterator[int]:
    """Yields tokens as they come. Closing it hangs up, which ends the generation."""
    route = f"{url.rstrip('/')}/v2/models/{urllib.parse.quote(name)}/generate_stream"
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("STAGEPIPE_API_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        post = urllib.request.Request(route, json.dumps(request).encode(), headers)
        with direct.open(post) as reply:
            for line in reply:
                if not line.startswith(b"data:"):
                    continue
                event = json.loads(line.removeprefix(b"data:"))
                if "error" in event:
                    raise ChatError(f"the server failed: {event['error']}")
                yield from event.get("output_ids", [])
                if event.get("finish_reason"):
                    return
    except urllib.error.HTTPError as error:
        reason = error.reason
        with contextlib.suppress(ValueError, KeyError, TypeError):
            reason = json.load(error)["error"]
        hint = " (set STAGEPIPE_API_KEY)" if error.code == 401 else ""
        raise ChatError(f"the server answered {error.code}: {reason}{hint}") from error
    except urllib.error.URLError as error:
        raise ChatError(f"cannot reach {url}: {error.reason}; is the server running?") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ChatError(f"the request to {url} failed: {error}") from error
    raise ChatError("the server hung up in the middle of its answer")


def answer(language: Language, messages: Messages, arguments: argparse.Namespace) -> str:
    """Prints the answer as it comes, and returns it."""
    prompt = fit(language, messages, arguments.max_context - arguments.max_tokens)
    request = {"input_ids": prompt, "stop_token_ids": language.stop_ids}
    for option in ("max_tokens", "temperature", "top_k", "top_p", "seed"):
        if (value := getattr(arguments, option)) is not None:
            request[option] = value
    stream = language.tokenizer.decode_stream(prompt, skip_special_tokens=True)
    text = ""
    times = [time.perf_counter()]
    try:
        for token in generate(arguments.url, arguments.name, request):
            times.append(time.perf_counter())
            if token not in language.stop_ids and (piece := stream.step(token)):
                print(piece, end="", flush=True)
                text += piece
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
    finally:
        print(flush=True)
    if len(times) > 2:
        speed = (len(times) - 2) / (times[-1] - times[1])
        wait = f"{len(prompt)} tokens read in {times[1] - times[0]:.2f} s"
        print(f"[{wait}, then {speed:.0f} tokens a second]", file=sys.stderr)
    return text


def lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--name", required=True, help="the model's name on the server")
    parser.add_argument("--tokenizer", required=True, help="a Hugging Face repository or a folder")
    parser.add_argument("--system", help="a system message, in place of the template's own")
    parser.add_argument("--max-context", type=int, default=1024, help="as on the server")
    parser.add_argument("--max-tokens", type=int, default=256, help="for each answer")
    parser.add_argument("--temperature", type=float, help="by default 0, which is greedy")
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    if not 0 < arguments.max_tokens < arguments.max_context:
        parser.error("--max-tokens must be above 0 and below --max-context")
    if not arguments.url.startswith(("http://", "https://")):
        parser.error("--url must start with http:// or https://")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    try:
        language = Language(arguments.tokenizer)
    except (ChatError, OSError, ValueError, jinja2.TemplateError) as error:
        sys.exit(f"error: cannot load the tokenizer {arguments.tokenizer}: {error}")
    if language.template is None:
        print("No chat template was found, so each line is completed.", file=sys.stderr)

    history = [{"role": "system", "content": arguments.system}] if arguments.system else []
    for line in lines():
        messages = [*history, {"role": "user", "content": line}]
        try:
            text = answer(language, messages, arguments)
        except ChatError as error:
            print(f"error: {error}", file=sys.stderr)
            if not sys.stdin.isatty():
                sys.exit(1)
        else:
            history = [*messages, {"role": "assistant", "content": text}]


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
