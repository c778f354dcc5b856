"""A reply's reasoning, content and tool calls, wherever it is cut into pieces."""

import itertools
import random

import pytest

import templating

PLAIN, TAGGED, BEGUN = range(3)
NO_TOOLS, HERMES, LLAMA = range(3)

ARGUMENTS = '{"city": "Zürich </tool_call> \\"}\\\\", "by": [1.50, {"a": 12345678901234567890123}]}'
CALL = f'<tool_call>\n{{"name": "f", "arguments": {ARGUMENTS}}}\n</tool_call>'
LLAMA_CALL = f'{{"name": "f", "parameters": {ARGUMENTS}}}'
F = ("f", ARGUMENTS)


@pytest.fixture(scope="module")
def ask():
    with templating.driver() as function:
        yield function


def read(ask, reply, reasoning, tools, cuts=()):
    """The reasoning, the content, and the calls. `cuts` count characters."""
    offsets = [len(reply[:cut].encode()) for cut in cuts]
    deltas = ask(reply=reply, reasoning=reasoning, tools=tools, cuts=offsets)["deltas"]
    calls = [call for delta in deltas for call in delta["calls"]]
    assert [call[0] for call in calls] == list(range(len(calls)))
    texts = ["".join(delta[key] for delta in deltas) for key in ("reasoning", "content")]
    return (*texts, [tuple(call[1:]) for call in calls])


def read_with_every_cut(ask, reply, reasoning, tools):
    whole = read(ask, reply, reasoning, tools)
    places = range(len(reply) + 1)
    for cuts in [places, *([place] for place in places)]:
        assert read(ask, reply, reasoning, tools, cuts) == whole
    return whole


@pytest.mark.parametrize(
    ("reply", "reasoning", "tools", "expected"),
    [
        ("\n<think>\nA <b> </th\n</think>\n\nB \n", TAGGED, NO_TOOLS, ("A <b> </th", "B \n", [])),
        ("\nA<</think>B</think>", BEGUN, NO_TOOLS, ("A<", "B</think>", [])),
        ("<think>A </thi", TAGGED, NO_TOOLS, ("A </thi", "", [])),
        (f"<think>{CALL}</think>\n{CALL}", TAGGED, HERMES, (CALL, "", [F])),
        (CALL, TAGGED, HERMES, ("", "", [F])),
        (f"So <\n{CALL}\n{CALL}\n", PLAIN, HERMES, ("", "So <", [F, F])),
        (f"A\n{CALL}\nB ", PLAIN, HERMES, ("", "A\nB ", [F])),
        ('<tool_call>{"name":"g"}</tool_call>', PLAIN, HERMES, ("", "", [("g", "{}")])),
        (
            '<tool_call>{"arguments" : { } ,"name":"\\u0067"}</tool_call>',
            PLAIN,
            HERMES,
            ("", "", [("g", "{ }")]),
        ),
        (f'<tool_call>{{"name": {CALL}', PLAIN, HERMES, ("", '<tool_call>{"name": ', [F])),
        (f'<tool_call>{{"open\n{CALL}', PLAIN, HERMES, ("", '<tool_call>{"open', [F])),
        (f"<tool_call>{{}}{CALL}", PLAIN, HERMES, ("", "<tool_call>{}", [F])),
        (f" {LLAMA_CALL}\n", PLAIN, LLAMA, ("", "", [F])),
        (f"<|python_tag|>{LLAMA_CALL}", TAGGED, LLAMA, ("", "", [F])),
        (f"A</think> {LLAMA_CALL}", BEGUN, LLAMA, ("A", "", [F])),
    ],
)
def test_a_reply_reads_the_same_wherever_it_is_cut(ask, reply, reasoning, tools, expected):
    assert read_with_every_cut(ask, reply, reasoning, tools) == expected


@pytest.mark.parametrize(
    ("reply", "tools"),
    [
        (f"A <think>B</think>{CALL}", NO_TOOLS),
        (" <thin", HERMES),
        (" \n", HERMES),
        ("A <tool_call> is a tag. ", HERMES),
        ('<tool_call>{"name": "f", "arguments": {,}} </tool_call> ', HERMES),
        ('<tool_call>{"name": "f", "arguments": [1]}</tool_call>', HERMES),
        ('<tool_call>{"name": 1, "arguments": {}}</tool_call>', HERMES),
        ('<tool_call>{"name": "f", "name": "g"}</tool_call>', HERMES),
        ('<tool_call>{"name": "f"} and</tool_call>', HERMES),
        ('{"name": "Ada"}', LLAMA),
        ('{"name": "Ada", "parameters": {}, "age": 36}', LLAMA),
        (f"{LLAMA_CALL} is an example", LLAMA),
        (f"Try {LLAMA_CALL}", LLAMA),
        (" <|python_tag|> print(1)", LLAMA),
    ],
)
def test_what_is_no_call_is_content(ask, reply, tools):
    assert read_with_every_cut(ask, reply, TAGGED, tools) == ("", reply, [])


@pytest.mark.parametrize(
    ("call", "tools"), [(CALL, HERMES), ("<|python_tag|>" + LLAMA_CALL, LLAMA)]
)
def test_a_call_that_breaks_off_is_content(ask, call, tools):
    for size in range(len(call)):
        assert read(ask, call[:size], TAGGED, tools) == ("", call[:size], [])


def test_nothing_is_lost_from_random_replies(ask):
    parts = ["<tool_call>", "</tool_call>", "<|python_tag|>", "<t", "</", *'<{}[]":\\ \né']
    pick = random.Random(0)
    for _, tools in itertools.product(range(500), [HERMES, LLAMA]):
        reply = "".join(pick.choices(parts, k=8))
        assert read(ask, reply, TAGGED, tools, range(len(reply))) == ("", reply, [])


def test_text_is_held_back_only_while_it_may_be_a_tag(ask):
    answer = ask(reply="<think>A</think>B <toys", reasoning=TAGGED, tools=HERMES, cuts=[10, 21])
    texts = [(delta["reasoning"], delta["content"]) for delta in answer["deltas"]]
    assert texts == [("A", ""), ("", "B"), ("", " <toys"), ("", "")]


def test_a_long_reply_in_small_pieces(ask):
    reply = " " * 200_000 + "<tool_call>" * 20_000 + "{" * 200_000
    cuts = list(range(0, len(reply), 50))
    deltas = ask(reply=reply, reasoning=TAGGED, tools=HERMES, cuts=cuts)["deltas"]
    assert "".join(delta["content"] for delta in deltas) == reply


HERMES_LESSON = '<tool_call>{"name": …, "arguments": …}</tool_call>'
LLAMA_LESSON = '{"name": function name, "parameters": dictionary}'


@pytest.mark.parametrize(
    ("template", "prompt", "reasoning", "tools"),
    [
        ("", f"{HERMES_LESSON}{LLAMA_LESSON}<think>", PLAIN, NO_TOOLS),
        (f"</think>{HERMES_LESSON}", "Hi", TAGGED, NO_TOOLS),
        (f"<think>{HERMES_LESSON}", f"{HERMES_LESSON}<think>\n", BEGUN, HERMES),
        ("<think>", "<think>\n\n</think>\n\n", PLAIN, NO_TOOLS),
        ("<tool_call><function=", HERMES_LESSON, PLAIN, NO_TOOLS),
        (LLAMA_LESSON, LLAMA_LESSON, PLAIN, LLAMA),
    ],
)
def test_the_format_follows_from_the_template_and_the_prompt(
    ask, template, prompt, reasoning, tools
):
    assert ask(template=template, prompt=prompt) == {"reasoning": reasoning, "tools": tools}
