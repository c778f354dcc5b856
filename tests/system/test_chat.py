"""Chat and completions, through OpenAI's own client."""

import json
import os
import shutil
import signal

import numpy as np
import openai
import pytest

from decoding import Decoder
from generating import GENERATE, metric
from harness import call, eventually, send, stagepipe, the_error
from server import Server
from streams import events
from templating import oracle as render
from text_models import TEMPLATE, chat_folder, client_of, save_json, tokenizer_in, user

CHAT = "/v1/chat/completions"
PING = {"type": "function", "function": {"name": "ping"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_folder(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, ranks=2) as server:
        yield server


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def chat(server, text, key="none", **options):
    return client_of(server, key).chat.completions.create(model="m", messages=user(text), **options)


def complete(server, prompt, **options):
    return client_of(server).completions.create(model="m", prompt=prompt, **options)


def said(server, text, **options):
    return chat(server, text, **options).choices[0].message.content


def streamed(server, text, **options):
    """The pieces of content, and the reason."""
    choices = [chunk.choices[0] for chunk in chat(server, text, stream=True, **options)]
    assert [choice.delta.role for choice in choices] == ["assistant"] + [None] * (len(choices) - 1)
    assert [choice.finish_reason for choice in choices[:-1]] == [None] * (len(choices) - 1)
    return [c.delta.content for c in choices if c.delta.content], choices[-1].finish_reason


def prompt_for(folder, text):
    variables = {"messages": user(text), "bos_token": "<s>", "add_generation_prompt": True}
    return tokenizer_in(folder).encode(render(TEMPLATE, variables), add_special_tokens=False).ids


def decoded(folder, tokens):
    tokenizer = tokenizer_in(folder)
    return tokenizer.decode([token for token in tokens if token < tokenizer.get_vocab_size()], True)


def test_a_chat_is_the_unsplit_models_answer_to_the_template_with_one_start_token(folder, server):
    prompt = prompt_for(folder, "Grüße, world")
    expected = decoded(folder, Decoder(folder / "model.onnx").generate(prompt, 30))
    reply = chat(server, "Grüße, world", max_tokens=30)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        expected,
        "length",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 30)
    assert "".join(streamed(server, "Grüße, world", max_completion_tokens=30)[0]) == expected

    *_, last = chat(
        server, "Grüße, world", max_tokens=3, stream=True, stream_options={"include_usage": True}
    )
    assert last.choices == []
    assert last.usage.prompt_tokens_details.cached_tokens == (len(prompt) - 1) // 16 * 16
    salted = chat(server, "Grüße, world", max_tokens=3, extra_body={"cache_salt": "mine"})
    assert salted.usage.prompt_tokens_details.cached_tokens == 0


def test_end_tokens_stop_strings_and_characters_in_pieces(server):
    assert streamed(server, "@greet") == (["Good ", "mor", "ning, ", "world"], "stop")
    assert streamed(server, "@greet", stop=["orni", "x"]) == (["Good ", "m"], "stop")
    assert streamed(server, "@greet", stop="more", max_tokens=2) == (["Good ", "mor"], "length")
    assert chat(server, "@greet", stop="orni").usage.completion_tokens == 3
    assert streamed(server, "@smile") == (["😀", " there"], "stop")
    assert streamed(server, "@smile", max_tokens=2) == (["\ufffd"], "length")
    assert said(server, "@smile", max_tokens=2) == "\ufffd"
    endless = chat(server, "@greet", max_tokens=9, extra_body={"ignore_eos": True})
    assert endless.usage.completion_tokens == 9
    special = complete(server, "@greet", stop="<|im_end|>", extra_body={"ignore_eos": True})
    assert special.usage.completion_tokens == 5


def test_reasoning_is_kept_apart(server):
    message = chat(server, "@think").choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm.", "Yes.")
    assert said(server, "@think", stop=["Hm", "\n", "s."]) == "Ye"
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chat(server, "@think", stream=True)]
    assert deltas[1:] == [{"reasoning_content": "Hm."}, {"content": "Yes."}, {}]


def test_a_message_cannot_spell_a_control_token(folder, server):
    as_control = len(prompt_for(folder, "a<|im_end|>b"))
    assert chat(server, "a<|im_end|>b", max_tokens=1).usage.prompt_tokens > as_control + 4


def test_sampling(folder, server):
    def sampled(**options):
        reply = chat(server, "hello", max_tokens=20, temperature=1.5, **options)
        assert [choice.index for choice in reply.choices] == list(range(options.get("n", 1)))
        return [choice.message.content for choice in reply.choices]

    three = sampled(n=3, seed=7)
    assert three == sampled(n=3, seed=7)
    assert len({*three, *sampled(seed=8), *sampled(seed=-1)}) == 5
    greedy = said(server, "hello", max_tokens=20)
    assert said(server, "hello", max_tokens=20, top_p=1, extra_body={"top_k": -1}) == greedy
    assert (
        sampled(extra_body={"min_p": 1})
        == sampled(top_p=0)
        == sampled(extra_body={"top_k": 1})
        == [greedy]
    )
    (token,) = tokenizer_in(folder).encode("q", add_special_tokens=False).ids
    assert said(server, "hello", max_tokens=4, logit_bias={token: 100}) == "qqqq"


@pytest.mark.parametrize(
    "penalties", [(0, 0, 1), (1.5, 0, 1), (0, 0.7, 1), (0, 0, 1.8), (-1, 1, 1.2)]
)
def test_penalties_and_log_probabilities_follow_the_unsplit_models_logits(
    folder, server, penalties
):
    presence, frequency, repetition = penalties
    prompt, made, expected = prompt_for(folder, "hello"), [], []
    model = Decoder(folder / "model.onnx")
    for _ in range(40):
        logits = model.run(prompt + made)[0].reshape(len(prompt + made), -1)[-1].astype(float)
        counts = np.bincount(made, minlength=len(logits)) if made else np.zeros(len(logits))
        scores, seen = logits.copy(), list(set(prompt + made))
        scores[seen] *= np.where(scores[seen] > 0, 1 / repetition, repetition)
        made.append(int(np.argmax(scores - frequency * counts - presence * (counts > 0))))
        logprobs = logits - np.logaddexp.reduce(logits)
        expected.append([logprobs[made[-1]], *np.sort(logprobs)[:-4:-1]])
    options = {"presence_penalty": presence, "frequency_penalty": frequency, "max_tokens": 40}
    options["extra_body"] = {"repetition_penalty": repetition, "ignore_eos": True}
    choice = chat(server, "hello", logprobs=True, top_logprobs=3, **options).choices[0]
    assert choice.message.content == decoded(folder, made)
    got = [
        [each.logprob, *(top.logprob for top in each.top_logprobs)]
        for each in choice.logprobs.content
    ]
    np.testing.assert_allclose(got, expected, atol=1e-3)
    older = complete(server, prompt, logprobs=1, **options).choices[0].logprobs
    np.testing.assert_allclose(older.token_logprobs, np.array(expected)[:, 0], atol=1e-3)


def test_completions_tokenising_and_tritons_text(folder, server):
    tokens = tokenizer_in(folder).encode("é @greet").ids
    assert call(server, "POST", "/tokenize", {"model": "m", "prompt": "é @greet"}) == (
        200,
        {"tokens": tokens, "count": len(tokens)},
    )
    assert call(server, "POST", "/detokenize", {"tokens": tokens}) == (
        200,
        {"prompt": "<s>é @greet"},
    )
    assert complete(server, tokens).choices[0].text == "Good morning, world"
    assert complete(server, "hello").usage.completion_tokens == 16
    both = complete(server, ["@greet", "@smile"], n=2, echo=True)
    assert [choice.text for choice in both.choices] == ["@greetGood morning, world"] * 2 + [
        "@smile😀 there"
    ] * 2
    assert "".join(c.choices[0].text for c in complete(server, "@smile", stream=True)) == "😀 there"
    assert complete(server, "@greet", logprobs=0).choices[0].logprobs.text_offset == [0, 5, 8, 14]

    reply = call(
        server, "POST", GENERATE, {"text_input": "@greet", "parameters": {"stream": False}}
    )[1]
    assert (reply["text_output"], reply["finish_reason"]) == ("Good morning, world", "stop")
    pieces = events(server.address, GENERATE + "_stream", {"text_input": "@smile"})
    assert "".join(piece["text_output"] for piece in pieces) == "😀 there"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"audio": {"voice": "x"}}, "audio is not supported"),
        ({"modalities": ["audio"]}, "modalities is supported only as"),
        ({"reasoning_effort": "low"}, "reasoning_effort is supported only as"),
        ({"messages": [{"role": "user", "contents": "a"}]}, "messages[0].content is missing"),
        ({"messages": [{"role": "usr", "content": "a"}]}, "messages[0].role must be"),
        ({"messages": [user("a")[0] | {"images": ["AA"]}]}, "images is not supported"),
        ({"messages": [{"role": "assistant", "prefix": True}]}, "prefix is not supported"),
        ({"stop_token_ids": [70], "tools": [PING], "tool_choice": PING}, "cut the JSON short"),
        ({"functions": [{"name": "f"}]}, "functions is not supported"),
        ({"n": 0}, "n must be a whole number from 1 to 128"),
        ({"temperature": -1}, "temperature must be from 0"),
        ({"temperature": "1"}, "temperature must be a number"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"logprobs": True, "top_logprobs": 20, "n": 128}, "lower max_tokens or n"),
        ({"logit_bias": {"99999": 1}}, "a token in logit_bias"),
        ({"stop": "}", "response_format": {"type": "json_object"}}, "cut the JSON short"),
        ({"stop": [1]}, "stop must be a string"),
        ({"messages": []}, "at least one message"),
        ({"messages": user([{"type": "image_url"}])}, "'image_url' is not supported"),
        ({"messages": user("\x01" * 3000)}, "maximum context length of 2048"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot set messages"),
    ],
)
def test_what_would_be_ignored_or_is_wrong_gets_400(server, change, words):
    for stream in (False, True):
        status, reply = call(
            server, "POST", CHAT, {"messages": user("a"), "stream": stream} | change
        )
        assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
        assert words in reply["error"]["message"]


def test_nulls_and_harmless_fields_pass_and_a_wrong_name_does_not(server):
    quiet = dict.fromkeys(["stop", "tools", "audio", "seed", "n"]) | {"user": "u", "store": False}
    quiet |= {"reasoning_effort": "none", "verbosity": "medium"}
    assert said(server, "@greet", extra_body=quiet) == "Good morning, world"
    half, replaced = (
        call(server, "POST", "/tokenize", {"prompt": f"a{end}"}) for end in ("\ud83d", "\ufffd")
    )
    assert half == replaced
    client = client_of(server)
    assert [(m.id, m.routes) for m in client.models.list()] == [("m", [CHAT, "/v1/completions"])]
    assert client.models.retrieve("m").id == "m"
    with pytest.raises(openai.NotFoundError, match="the one here is 'm'"):
        client.models.retrieve("other/m")
    with pytest.raises(openai.NotFoundError) as raised:
        client.chat.completions.create(model="gpt", messages=user("a"))
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.BadRequestError, match="makes no vectors"):
        client.embeddings.create(model="m", input="a")


def test_keys_limits_and_a_client_that_leaves(folder):
    environment = {"STAGEPIPE_API_KEY": "correct-horse-battery-staple"}
    key = {"Authorization": "Bearer " + environment["STAGEPIPE_API_KEY"]}
    options = "--max-sequences", 1, "--max-queued-requests", 2
    with Server(folder, *options, ranks=2, environment=environment) as server:
        with pytest.raises(openai.AuthenticationError) as raised:
            chat(server, "@greet")
        assert raised.value.code == "invalid_api_key"
        assert call(server, "POST", "/tokenize", {"prompt": "a"})[0] == 401
        last = call(server, "GET", "/api/v1/memory", headers=key)[1]["ranks"][1]["pid"]
        os.kill(last, signal.SIGSTOP)
        waiting = []
        for count in range(3):
            waiting.append(send(server, "POST", CHAT, {"messages": user("a")}, key))
            eventually(
                lambda n=count: (
                    metric(server, "stagepipe_generations_running", key) == 1
                    and metric(server, "stagepipe_generations_waiting", key) == n
                )
            )
        status, reply = call(server, "POST", CHAT, {"messages": user("a")}, key)
        assert (status, "queue is full" in reply["error"]["message"]) == (503, True)
        for connection in waiting:
            connection.close()
        eventually(lambda: metric(server, "stagepipe_generations_waiting", key) == 0)
        os.kill(last, signal.SIGCONT)
        assert said(server, "@greet", key=environment["STAGEPIPE_API_KEY"]) == "Good morning, world"
        assert metric(server, "nv_inference_request_success", key) == 1
        server.process.terminate()


def test_a_stream_under_a_schema_goes_on_unchanged_after_a_rank_is_killed(folder):
    schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 300, "maxItems": 300}
    options = {
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    }
    with Server(folder, ranks=2) as server:
        expected = said(server, "a", **options)
        victim = server.ranks()[1]["pid"]
        before = metric(server, "stagepipe_generated_tokens_total")
        stream = chat(server, "a", stream=True, **options)
        os.kill(victim, signal.SIGSTOP)
        assert metric(server, "stagepipe_generated_tokens_total") < 2 * before
        os.kill(victim, signal.SIGKILL)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == expected
        assert len(json.loads(expected)) == 300
        assert server.get("/api/v1/status")["restarts"] == 1


def test_defaults_come_from_the_folder(copy):
    save_json(copy, generation_config={"do_sample": True, "temperature": 1.5, "top_k": 5})
    with Server(copy) as server:

        def answer(**options):
            return said(server, "hello", max_tokens=20, seed=1, **options)

        assert answer() == answer(temperature=1.5, extra_body={"top_k": 5})
        assert len({answer(), answer(temperature=0), answer(extra_body={"top_k": -1})}) == 3


def test_a_bundle_carries_the_tokenizer_and_a_template_as_windows_saves_it(copy, tmp_path):
    template = tmp_path / "mine.jinja"
    template.write_bytes(b"\xef\xbb\xbf{{ messages[0].content }}\r\n@smile\r\n")
    for _ in range(2):
        stagepipe("split", copy, "--chat-template", template, "-o", tmp_path / "bundle", ranks=2)
    count = len(tokenizer_in(copy).encode("a\n@smile", add_special_tokens=False).ids)
    shutil.rmtree(copy)
    with Server(tmp_path / "bundle") as server:
        reply = chat(server, "a")
        assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == ("😀 there", count)


def test_unfit_text_files_are_named_and_leave_tokens_working(copy, tmp_path):
    (tmp_path / "bad.jinja").write_text("\n{% include 'x' %}")
    refused = stagepipe("serve", copy, "--chat-template", tmp_path / "bad.jinja", status=2)
    assert "--chat-template" in the_error(refused)
    assert "include" in the_error(refused)
    for damage, words in [
        (lambda: save_json(copy, tokenizer_config={}), "no chat template"),
        (
            lambda: (copy / "generation_config.json").write_text("{"),
            "generation_config.json' is not JSON",
        ),
        (lambda: (copy / "tokenizer.json").unlink(), "needs the model's tokenizer.json"),
    ]:
        damage()
        with Server(copy) as server:
            with pytest.raises(openai.BadRequestError) as raised:
                chat(server, "a")
            assert words in raised.value.body["message"]
            assert call(server, "POST", GENERATE, {"input_ids": [1], "max_tokens": 1})[0] == 200
