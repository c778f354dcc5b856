"""Answers under a JSON schema, and calls of tools."""

import json

import jsonschema
import openai
import pytest

from harness import concurrently
from schemas import SCHEMAS, SHORT, Owner, record
from server import Server
from templating import oracle as render
from text_models import CUE, TEMPLATE, chat_folder, client_of, tokenizer_in, user
from tokenizer_files import ALPHABET

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": record(city=SHORT)}}
PING = {"type": "function", "function": {"name": "ping"}}
LESSON = '{% if tools %}Say {"name": function name, "parameters": {}}{% endif %}'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_folder(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, ranks=2) as server:
        yield server


def ask(server, text, **options):
    return client_of(server).chat.completions.create(model="m", messages=user(text), **options)


def under(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


def calls_in(choice):
    return [
        (c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls or []
    ]


def test_200_sampled_answers_are_valid(server):
    """The model writes nonsense, and so tries whatever a grammar lets through."""

    def finished(schema):
        reply = ask(
            server, "a", response_format=under(schema), n=20, seed=1, temperature=3, max_tokens=400
        )
        whole = [
            choice.message.content for choice in reply.choices if choice.finish_reason == "stop"
        ]
        for text in whole:
            jsonschema.validate(json.loads(text), schema)
        assert len(set(whole)) > 1, schema
        return len(whole)

    assert sum(concurrently(finished, SCHEMAS, 4)) > 150


def test_a_bound_or_a_pattern_leaves_a_string_all_that_it_may_be(folder, server):
    tokens = tokenizer_in(folder).encode("\\", add_special_tokens=False).ids
    reply = ask(server, "a", response_format=under(SHORT), logit_bias={tokens[0]: 100})
    assert json.loads(reply.choices[0].message.content) == "\\" * 9
    reply = ask(server, "a", response_format=under({"pattern": "^a:"}), max_tokens=9)
    assert len(reply.choices[0].message.content) > len('"a:"')


@pytest.mark.parametrize("longest", [5, 200])
def test_an_escape_counts_as_one_character_of_a_bounded_string(folder, server, longest):
    (backslash,) = tokenizer_in(folder).encode("\\", add_special_tokens=False).ids
    schema = record(a={"minLength": longest - 1, "maxLength": longest}, b={"const": 1})
    options = {"n": 8, "seed": 1, "temperature": 3, "logit_bias": {backslash: 20}}
    reply = ask(server, "a", response_format=under(schema), max_tokens=1500, **options)
    answers = [json.loads(choice.message.content) for choice in reply.choices]
    for answer in answers:
        jsonschema.validate(answer, schema)
    assert any("\\" in choice.message.content for choice in reply.choices)


@pytest.mark.parametrize("part", [r"\S", r"[^\s]", r"\D", r"[^\d-]", r"[\W]", r"[^\w]", r"[\s]"])
def test_a_class_gives_nothing_that_a_validator_would_put_outside_it(folder, server, part):
    """The bias is for the bytes of a wide space, an Arabic digit and a letter."""
    tokens = [tokenizer_in(folder).token_to_id(ALPHABET[byte]) for byte in "\u2001\u0661é".encode()]
    options = {"n": 8, "seed": 1, "temperature": 3, "logit_bias": dict.fromkeys(tokens, 100)}
    schema = {"type": "string", "pattern": f"^{part}{{30}}$"}
    for choice in ask(server, "a", response_format=under(schema), **options).choices:
        jsonschema.validate(json.loads(choice.message.content), schema)


def test_a_stop_that_cannot_cut_the_json_is_taken(server):
    end = "<|im_end|>"
    options = {"stop": [end], "extra_body": {"stop_token_ids": []}}
    reply = ask(server, "a", response_format=under({"const": end}), **options)
    assert json.loads(reply.choices[0].message.content) == end


def test_the_longest_chain_of_references_is_followed(server):
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(999)} | {"999": {"const": 7}}
    reply = ask(server, "a", response_format=under({"$ref": "#/$defs/0", "$defs": links}))
    assert reply.choices[0].message.content == "7"


def test_the_client_parses_an_answer_also_after_reasoning(server):
    parse = client_of(server).chat.completions.parse
    assert isinstance(
        parse(model="m", messages=user("a"), response_format=Owner).choices[0].message.parsed, Owner
    )
    message = parse(model="m", messages=user("@think"), response_format=Owner).choices[0].message
    assert (message.reasoning_content, type(message.parsed)) == ("Hm.", Owner)
    anything = ask(server, "@llama", response_format={"type": "json_object"}).choices[0].message
    assert json.loads(anything.content) == {"name": "weather", "parameters": {"city": "Rome"}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={"not": {"type": "null"}}), "'not' cannot be enforced"),
        ({"type": "array", "uniqueItems": True}, "'uniqueItems' cannot be enforced"),
        ({"anyOf": [{"type": "string"}], "maxLength": 2}, "'maxLength' beside 'anyOf'"),
        ({"allOf": [{"type": "integer"}, {"minimum": 1}]}, "allOf"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"type": "string", "pattern": "a+", "maxLength": 2}, "maxLength"),
        ({"type": "string", "pattern": "("}, "the schema"),
        ({"type": "text"}, "text"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"$ref": "#"}, "schema"),
        ({"description": "a" * 300_000}, "256 KiB"),
        ({"enum": list(range(2001))}, "2000 entries"),
        ({"required": list(map(str, range(501)))}, "500 entries"),
        ({"pattern": "(" * 100_000}, "4096 bytes"),
        ({"anyOf": [{"$ref": "#"}] * 1001}, "1000 '$ref'"),
        ({"minimum": 1e-8, "maximum": 1e-7}, "six decimals"),
        ({"exclusiveMinimum": 0.3, "exclusiveMaximum": 0.300001}, "six decimals"),
        ({"pattern": '^"[a-z]{2}"$'}, "needs a quote"),
        ({"pattern": "^é\nb$"}, "needs a quote"),
        ({"patternProperties": {r"^C:\\[a-z]$": {}}}, "needs a quote"),
        ({"pattern": r"^(\w+\t\w+|none)$"}, "needs a quote"),
        ({"pattern": r'^["]$'}, "needs a quote"),
    ],
    ids=range(22),
)
def test_a_schema_that_cannot_be_enforced_gets_400(server, schema, words):
    with pytest.raises(openai.BadRequestError) as raised:
        ask(server, "a", response_format=under(schema), max_tokens=50)
    assert words in raised.value.body["message"]


@pytest.mark.parametrize("strict", [False, True])
def test_a_models_own_call_is_read_whole_and_streamed(server, strict):
    tools = [WEATHER | {"function": WEATHER["function"] | {"strict": strict}}]
    choice = ask(server, "@call", tools=tools).choices[0]
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Looking.")
    assert calls_in(choice) == [("weather", {"city": "Oslo"})]
    with client_of(server).chat.completions.stream(
        model="m", messages=user("@call"), tools=tools
    ) as stream:
        assert calls_in(stream.get_final_completion().choices[0]) == calls_in(choice)
    for options in ({}, {"tools": tools, "tool_choice": "none"}):
        assert "<tool_call>" in ask(server, "@call", **options).choices[0].message.content


def test_a_call_is_forced_and_goes_back_into_the_conversation(folder, server):
    options = {"tools": [WEATHER, PING], "n": 12, "seed": 1, "temperature": 3}
    reply = ask(server, "a", tool_choice="required", parallel_tool_calls=False, **options)
    calls = [calls_in(choice) for choice in reply.choices]
    assert {name for ((name, _),) in calls} == {"weather", "ping"}
    for ((name, arguments),) in calls:
        jsonschema.validate(arguments, record(city=SHORT) if name == "weather" else {"const": {}})
    named = ask(server, "a", tool_choice=PING, **options).choices
    assert [(calls_in(c), c.message.content) for c in named] == [([("ping", {})], None)] * 12

    message = ask(server, "@call", tools=[WEATHER]).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "4 °C"}
    create = client_of(server).chat.completions.create
    usage = create(
        model="m", messages=[*user("a"), message, result], tools=[WEATHER], max_tokens=1
    ).usage
    function = {"name": "weather", "arguments": {"city": "Oslo"}}
    as_object = {"role": "assistant", "content": "Looking.", "tool_calls": [{"function": function}]}
    variables = {
        "messages": [*user("a"), as_object, result],
        "tools": [WEATHER],
        "bos_token": "<s>",
    }
    prompt = render(TEMPLATE, variables | {"add_generation_prompt": True})
    assert usage.prompt_tokens == len(
        tokenizer_in(folder).encode(prompt, add_special_tokens=False).ids
    )

    with pytest.raises(openai.BadRequestError, match="tools does not have"):
        ask(server, "a", tools=[WEATHER], tool_choice=PING)


@pytest.mark.parametrize(
    ("template", "refusal"),
    [
        (LESSON, None),
        ("{{ tools | length }}", "neither the Hermes nor the Llama"),
        ("a", "no place for tools"),
    ],
    ids=["llama", "unknown", "none"],
)
def test_other_templates(folder, tmp_path, template, refusal):
    (tmp_path / "t.jinja").write_text(template + CUE)
    with Server(folder, "--chat-template", tmp_path / "t.jinja") as server:
        if refusal:
            with pytest.raises(openai.BadRequestError, match=refusal):
                ask(server, "@llama", tools=[WEATHER])
        else:
            for strict in (False, True):
                tools = [WEATHER | {"function": WEATHER["function"] | {"strict": strict}}]
                assert calls_in(ask(server, "@llama", tools=tools).choices[0]) == [
                    ("weather", {"city": "Rome"})
                ]
                assert (
                    ask(server, "@greet", tools=tools).choices[0].message.content
                    == "Good morning, world"
                )
        if "tools" in template:
            assert calls_in(ask(server, "a", tools=[PING], tool_choice="required").choices[0]) == [
                ("ping", {})
            ]
