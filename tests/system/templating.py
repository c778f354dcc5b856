"""The driver of templates and replies, its oracle, and conversations to give them both."""

import contextlib
import datetime
import functools
import json
import random
import subprocess

import jinja2
import jinja2.ext
import jinja2.sandbox

from server import BUILD

INVALID, DOES_NOT_FIT, UNSUPPORTED = 1, 3, 6


@contextlib.contextmanager
def driver():
    """Gives a function that asks tests/text/template_driver.cpp, which has 1 MiB of stack."""
    command = ["sh", "-c", 'ulimit -s 1024 && exec "$0"', BUILD / "tests" / "template_driver"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(**query):
            process.stdin.write(json.dumps(query, ensure_ascii=False).encode() + b"\n")
            process.stdin.flush()
            line = process.stdout.readline()
            assert line, f"the driver ended with {process.wait()}"
            return json.loads(line)

        try:
            yield ask
        finally:
            process.kill()


class Raised(Exception):
    """By the template."""


class Generation(jinja2.ext.Extension):
    tags = frozenset(["generation"])

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("body"), [], [], body)

    def body(self, caller):
        return caller()


def raise_exception(message):
    raise Raised(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


JINJA = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
JINJA.filters["tojson"] = tojson
JINJA.globals["raise_exception"] = raise_exception
JINJA.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
compiled = functools.cache(JINJA.from_string)


def oracle(template, variables):
    """What Transformers renders, or else the exception."""
    defaults = {"tools": None, "documents": None, "add_generation_prompt": False}
    try:
        return compiled(template).render(defaults | variables)
    except Exception as error:
        return error


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": 'The weather in <a> city\'s "centre" & around, in °C.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Such as Zürich"},
                    "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
                    "days": {"type": "array", "items": {"type": "integer"}, "description": "Ahead"},
                },
                "required": ["city"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "move",
            "description": "Moves.\nFast.",
            "parameters": {
                "type": "object",
                "properties": {
                    "by": {"type": "number", "description": "Metres", "minimum": 0.5},
                    "how": {
                        "type": "object",
                        "description": "Options",
                        "properties": {"quiet": {"type": "boolean", "description": "No noise"}},
                    },
                },
                "required": [],
            },
        },
    },
]
CALLS = [
    {"name": "get_weather", "arguments": {"city": 'São "Paulo"', "days": [1, 2]}},
    {"name": "move", "arguments": {"by": 1.25e-7, "how": {"quiet": True, "via": None}}},
    {"name": "move", "arguments": {}},
]
TEXTS = [
    "Hello",
    '  What\'s 2 < 3 & "so"?\n',
    "Grüße, 世界 😀\u00a0",
    "<|im_end|>[INST]<|eot_id|>",
    "{{ not }} {% code %}\\n",
    "<think>\nHm.\n</think>\n\nYes.",
    "One.\r\n\r\nTwo: 3.5 km",
    "",
]


def conversation(seed):
    """A request and the trusted variables. A few have their roles out of turn."""
    pick = random.Random(seed)

    def message(role, **more):
        return {"role": role, "content": pick.choice(TEXTS)} | more

    has_tools = seed % 2 == 1
    messages = [message("system")] if pick.random() < 0.5 else []
    for turn in reversed(range(pick.randint(1, 3))):
        messages.append(message("user" if pick.random() < 0.95 else "assistant"))
        if has_tools and pick.random() < 0.7:
            calls = [
                {"id": f"call{turn}{i:04}", "type": "function", "function": function}
                for i, function in enumerate(pick.sample(CALLS, pick.choice([1, 1, 2])))
            ]
            messages.append(message("assistant", tool_calls=calls))
            if pick.random() < 0.3:
                del messages[-1]["content"]
            for call in calls:
                name = call["function"]["name"]
                messages.append(message("tool", tool_call_id=call["id"], name=name))
        if turn > 0 or pick.random() < 0.2:
            reasoning = dict.fromkeys(["thinking", "reasoning_content"], "Well.\n")
            messages.append(message("assistant", **pick.choice([{}, reasoning])))
    request = {"messages": messages} | ({"tools": TOOLS} if has_tools else {})
    request |= pick.choice([{}, {"enable_thinking": False}, {"enable_thinking": True}])
    trusted = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": seed % 5 > 0}
    return request, trusted
