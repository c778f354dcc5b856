"""stagepipe.Pipeline beside an ONNX Runtime session, as the checkout builds it."""

import asyncio
import contextlib
import itertools
import json
import os
import sys
import threading
import xml.etree.ElementTree as ElementTree
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

import graphs
import stagepipe
from graphs import build, expand, floats
from harness import assert_all_ended, assert_same, concurrently, stopped, unsplit
from harness import stagepipe as command
from server import ROOT
from streams import post
from test_embeddings import expected, texts
from text_models import chat_folder, encoder_folder, tokenizer_in, user

ENDLESS = expand(1, turns=2**40)


def ranks_of(pipeline):
    return [psutil.Process(rank["pid"]) for rank in pipeline.report()["ranks"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return graphs.perceptron(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="module")
def pipeline(model):
    with stagepipe.Pipeline(
        model, providers=["CPUExecutionProvider"], ranks=2, memory=["1GiB", 2**30], dim={"rows": 4}
    ) as pipeline:
        yield pipeline


def assert_right(model, outputs, x):
    assert_same({"y": outputs[0]}, unsplit(model)({"x": np.array(x, "f4", order="C")}))


def test_it_looks_like_a_session(pipeline, model):
    session = onnxruntime.InferenceSession(model)
    for method in ("get_inputs", "get_outputs"):
        ours, theirs = (getattr(each, method)() for each in (pipeline, session))
        assert [(a.name, a.type, a.shape) for a in ours] == [
            (a.name, a.type, a.shape) for a in theirs
        ]
    (y,) = pipeline.run(output_names=["y"], input_feed={"x": floats(3, 64)})
    assert_right(model, [y], floats(3, 64))
    y += 1
    assert [rank["budget_bytes"] for rank in pipeline.report()["ranks"]] == [2**30] * 2


def test_arrays_of_every_layout(pipeline, model):
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

    x = floats(6, 64)
    unaligned = np.frombuffer(b" " + x.tobytes(), "f4", offset=1).reshape(x.shape)
    layouts = [x[::2], x[::-1, ::-1], np.asfortranarray(x), x.astype(">f4"), unaligned, x[:0]]
    for each in [*layouts, np.broadcast_to(x[0], (5, 64)), x.tolist()]:
        assert_right(model, pipeline.run(None, {"x": each}), each)
    assert_right(model, pipeline.run(None, {"x": Foreign()}), x)


def test_strings_scalars_sequences_and_maps(path):
    text = """g (string[n] words, int64 count, seq(float[2]) rows, float[m, 2] odds)
        => (string[n] same, int64 twice, seq(float[2]) more, seq(map(int64, float)) named) {
        same = Identity(words)  twice = Add(count, count)
        first = SequenceAt(rows, zero)  more = SequenceInsert(rows, first)
        named = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (odds) }"""
    onnx_model = onnx.load(build(path, text, {"zero": np.int64(0)}))
    onnx_model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(onnx_model, path)
    feed = {"words": np.array(["é", ""]), "count": np.array(4), "odds": floats(12, 2)}
    feed["rows"] = list(floats(11, 2))
    with stagepipe.Pipeline(path) as pipeline:
        np.testing.assert_equal(
            pipeline.run(None, feed), onnxruntime.InferenceSession(path).run(None, feed)
        )
        assert pipeline.run(["twice"], feed | {"count": 5}) == [10]
        with pytest.raises(stagepipe.InvalidError, match="FP64"):
            pipeline.run(None, feed | {"count": 5.5})


def test_map_keeps_order_reads_little_ahead_and_may_reuse_a_buffer(pipeline, model):
    buffer, made = np.empty((1, 64), "f4"), []

    def feeds():
        for seed in itertools.count():
            made.append(floats(1, 64, seed=seed))
            buffer[:] = made[-1]
            yield {"x": np.broadcast_to(buffer, (1, 64))}  # A read-only view.

    oracle = unsplit(model)
    for number, (y,) in enumerate(itertools.islice(pipeline.map(feeds()), 500)):
        assert_same({"y": y}, oracle({"x": made[number]}))
        assert 1 <= len(made) - number <= 100

    results = pipeline.map([{"x": made[0]}, {"x": [["text"]]}])
    assert_right(model, next(results), made[0])
    with pytest.raises(stagepipe.InvalidError, match="'x'"):
        next(results)


def test_threads_futures_and_asyncio(pipeline, model):
    inputs = [floats(2, 64, seed=seed) for seed in range(20)]

    async def together():
        return await asyncio.gather(*(pipeline.run_async(None, {"x": x}) for x in inputs))

    futures = [pipeline.submit(None, {"x": x}) for x in inputs]
    threaded = concurrently(lambda x: pipeline.run(None, {"x": x}), inputs, 8)
    for results in ([each.result() for each in futures], threaded, asyncio.run(together())):
        for outputs, x in zip(results, inputs, strict=True):
            assert_right(model, outputs, x)


def test_errors_have_kinds_and_the_commands_words(pipeline, model):
    for arguments, words in [
        ((None, {}), "'x' is missing"),
        ((None, {"x": np.zeros((1, 64))}), "FP64, but the model takes FP32"),
        ((["z"], {"x": floats(1, 64)}), "no output 'z'"),
        ((None, floats(1, 64)), "dict"),
    ]:
        with pytest.raises(stagepipe.InvalidError, match=words):
            pipeline.run(*arguments)
    with pytest.raises(stagepipe.InvalidError, match="tokenizer"):
        pipeline.chat("Hello")
    with pytest.raises(ValueError, match="no option 'rank'"):
        stagepipe.Pipeline(model, rank=2)
    with pytest.raises(stagepipe.DoesNotFitError) as caught:
        stagepipe.plan(model, memory="1MiB")
    assert str(caught.value) in command("plan", model, "--memory", "1MiB", status=3).stderr


def test_timeouts_cancelling_and_closing(expander):
    with stagepipe.Pipeline(expander, ranks=2) as pipeline:
        ranks = ranks_of(pipeline)
        with pytest.raises(TimeoutError):
            pipeline.run(None, ENDLESS, timeout=0.1)
        assert pipeline.submit(None, ENDLESS).cancel()
        os.kill(ranks[1].pid, 9)
        pipeline.submit(None, expand(2)).add_done_callback(lambda _: sys.exit())
        wanted = pipeline.run(None, expand(2))
        ranks = ranks_of(pipeline)
        with stopped(ranks[1].pid):
            last = pipeline.submit(None, expand(2))
    assert last.result(0) == wanted
    assert_all_ended(ranks)
    with pytest.raises(stagepipe.ClosedError):
        pipeline.run(None, expand(2))


def test_it_outlives_its_thread_and_ends_when_it_is_dropped(model):
    made = []
    maker = threading.Thread(target=lambda: made.append(stagepipe.Pipeline(model, ranks=2)))
    maker.start()
    maker.join()
    ranks = ranks_of(made[0])
    assert_right(model, made[0].run(None, {"x": floats(1, 64)}), floats(1, 64))
    assert ranks_of(made[0]) == ranks
    with contextlib.suppress(stagepipe.InvalidError):
        made[0].run(None, {"x": floats(1, 3)})
    assert_right(model, made.pop().submit(None, {"x": floats(1, 64)}).result(), floats(1, 64))
    assert_all_ended(ranks)


def test_generate_chat_and_serve(tmp_path):
    with stagepipe.Pipeline(chat_folder(tmp_path), ranks=2, name="m") as pipeline:
        answer = pipeline.chat("@greet")
        assert (answer, answer.reply["usage"]["completion_tokens"]) == ("Good morning, world", 5)
        assert "".join(pipeline.chat(user("@smile"), stream=True)) == "😀 there"
        assert pipeline.generate("@greet", stop="ning") == "Good mor"
        prompt = np.array(tokenizer_in(tmp_path).encode("abc").ids)
        tokens = pipeline.generate(prompt, max_tokens=9)
        assert list(pipeline.generate(prompt, max_tokens=9, stream=True)) == tokens
        with pytest.raises(stagepipe.InvalidError, match="temperature"):
            list(pipeline.chat("Hello", temperature=-1, stream=True))

        url = pipeline.serve(listen="127.0.0.1:0")
        request = {"input_ids": prompt.tolist(), "max_tokens": 9}
        assert post(url[7:], "/v2/models/m/generate", request)["output_ids"] == tokens
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(pipeline.wait)
            command("stop", "--url", url)
            waiting.result()


def test_embed(tmp_path):
    folder, batch = encoder_folder(tmp_path), texts(2100, longest=9)
    with stagepipe.Pipeline(folder, ranks=2) as pipeline:
        np.testing.assert_allclose(pipeline.embed(iter(batch)), expected(folder, batch), atol=1e-5)
        assert pipeline.embed("a", dimensions=4).shape == (4,)


def test_a_plan_is_the_commands_and_draws_itself(path):
    name = "<script>&"
    model = onnx.load(graphs.perceptron(path))
    model.graph.node[-1].name = name
    onnx.save(model, path)
    plan = stagepipe.plan(path, ranks=3, memory="1GiB", shape={"x": (2, 64)})
    printed = command("plan", path, "--ranks", 3, "--memory", "1GiB", "--shape", "x=2x64", "--json")
    assert plan == json.loads(printed.stdout)
    labels = [each.text for each in ElementTree.fromstring(plan._repr_svg_()).findall(".//{*}text")]
    assert (len(labels), labels[-1].endswith(name)) == (3, True)
    assert len(stagepipe.plan(path, ranks="auto", memory="1GiB")["stages"]) == 1


def test_the_notebooks_cells_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "examples/pipeline.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert len(names["answers"]) == 100
