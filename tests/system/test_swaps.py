"""New versions take over under load. STAGEPIPE_SWAPS sets how many in the long test."""

import contextlib
import itertools
import os
import queue
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tritonclient.grpc as triton

from fused_decoders import FusedDecoder
from graphs import build
from harness import call, eventually, json_request, stopped
from repositories import (
    EXPLICIT,
    adder,
    answering,
    change,
    configure,
    grpc_inputs,
    place,
    serve,
    states,
    versions_that_answer,
)
from streams import events
from text_models import chat_folder

ALL = (*EXPLICIT, "--load-model", "*")


@contextlib.contextmanager
def load_on(server, name):
    """Two clients of each protocol. No request may fail, nor go back to an older version."""
    done = threading.Event()

    def ask(protocol):
        answers = versions_that_answer(server, name, protocol)
        seen = list(itertools.takewhile(lambda _: not done.wait(0.002), answers))
        assert seen == sorted(seen)
        assert seen

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask, protocol) for protocol in ("http", "grpc") * 2]
        try:
            yield
        finally:
            done.set()
        for client in clients:
            client.result()


def swap_many(root, server, numbers):
    """Every fifth version is broken, and before every fourth a rank is killed."""
    serving = answering(server, "a")
    with load_on(server, "a"):
        for number in numbers:
            file = adder(root, "a", number)
            if number % 4 == 0:
                eventually(lambda: list(states(server).values()).count("UNLOADING") == 0)
                os.kill(server.ranks()[number % 8 // 4]["pid"], signal.SIGKILL)
            if number % 5 == 0:
                os.truncate(file, 120)
                assert change(server, "a")[0] == 400
                shutil.rmtree(file.parent)
            else:
                assert change(server, "a") == (200, None)
                serving = number
            assert answering(server, "a", "grpc") == serving
    eventually(lambda: "UNLOADING" not in states(server).values())


def test_swaps_fail_no_request(tmp_path):
    adder(tmp_path, "a", 1)
    with serve(tmp_path, *ALL, ranks=2) as server:
        swap_many(tmp_path, server, range(2, 7))
        assert states(server) == {("a", "6"): "READY"}
    assert server.process.returncode == 0


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_many_swaps_leave_nothing_behind(tmp_path):
    count = int(os.environ.get("STAGEPIPE_SWAPS", "50"))
    adder(tmp_path, "a", 1)
    with serve(tmp_path, *ALL, ranks=2) as server:
        process = psutil.Process(server.process.pid)

        def held():
            return process.num_fds(), len(process.children(recursive=True))

        swap_many(tmp_path, server, range(2, 8))
        eventually(lambda: server.log().count("is unloaded") == 5)
        before, memory = held(), process.memory_info().rss
        swap_many(tmp_path, server, range(8, 8 + count))
        eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
        print(before, held(), memory, process.memory_info().rss)
        assert process.memory_info().rss < memory + 8 * 2**20


def test_without_room_for_both_they_change_places_and_the_old_one_returns(tmp_path):
    adder(tmp_path, "a", 1, mebibytes=60)
    with serve(tmp_path, *ALL, "--memory", "220MiB") as server, load_on(server, "a"):
        adder(tmp_path, "a", 2, mebibytes=60)
        assert change(server, "a") == (200, None)
        assert server.log().count("change places") == 1

        adder(tmp_path, "a", 3, mebibytes=200)
        assert change(server, "a")[0] == 413
        assert server.log().count("change places") == 1

        # This one fails only once it has the room: its file changes while the old one leaves.
        file = adder(tmp_path, "a", 3, mebibytes=60)
        with ThreadPoolExecutor() as pool:
            with stopped(server.ranks()[0]["pid"]):
                loading = pool.submit(change, server, "a")
                eventually(lambda: server.log().count("change places") == 2)
                os.truncate(file, 1000)
            assert loading.result()[0] != 200
        assert answering(server, "a") == 2


def counter(root, version, mebibytes=0, settings=""):
    """Adds its version's number to a sequence's total at each step."""
    text = """g (int64[1] x, int64[1] total) => (int64[1] sum, int64[1] y) {
        number = Gather(table, x)  sum = Add(total, number)  y = Identity(sum) }"""
    table = np.full(max(mebibytes * 2**17, 2), version, "i8")
    build(place(root, "a", version), text, {"table": table})
    state = '{ input_name: "total" output_name: "sum" data_type: TYPE_INT64 dims: [1] }'
    if version == 1:
        configure(root, "a", f"sequence_batching {{ state [ {state} ] }} {settings}")


@contextlib.contextmanager
def steps_on_a_stream(server):
    """Functions that send a counter a step, and that give the next reply's total or error."""
    replies = queue.Queue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y")[0]))

        def send(sequence, start=False, end=False):
            marks = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
            client.async_stream_infer("a", grpc_inputs({"x": np.array([1])}), **marks)

        yield send, lambda: replies.get(timeout=50)


def test_in_place_a_sequence_ends_behind_many_that_wait_and_a_restart_waits_too(tmp_path):
    counter(tmp_path, 1, 60)
    with (
        serve(tmp_path, *ALL, "--memory", "220MiB") as server,
        steps_on_a_stream(server) as (send, receive),
        ThreadPoolExecutor() as pool,
    ):
        send(1, start=True)
        send(2, start=True)
        assert [receive(), receive()] == [1, 1]
        counter(tmp_path, 10, 60)
        loading = pool.submit(change, server, "a")
        eventually(lambda: "change places" in server.log())
        send(2, start=True)
        send(2)
        for sequence in range(100, 400):
            send(sequence, start=True, end=True)
        send(1, end=True)
        assert receive() == 2
        assert sorted(receive() for _ in range(302)) == [10] * 301 + [20]
        assert loading.result() == (200, None)


def test_a_restart_leaves_the_old_version_and_replies_keep_their_order(tmp_path):
    counter(
        tmp_path, 1, settings='parameters { key: "heartbeat_timeout" value { string_value: "60" } }'
    )
    with serve(tmp_path, *ALL) as server, steps_on_a_stream(server) as (send, receive):
        send(1, start=True)
        assert receive() == 1
        with stopped(server.ranks()[0]["pid"]):
            counter(tmp_path, 10)
            assert change(server, "a") == (200, None)
            for marks in ({}, {"start": True}, {}):
                send(1, **marks)
            send(2, start=True, end=True)
            assert receive() == 10
        assert [receive() for _ in range(3)] == [2, 10, 20]
        eventually(lambda: states(server) == {("a", "10"): "READY"})


@pytest.mark.parametrize("keeps_all", [False, True])
def test_a_sequence_ends_on_the_version_that_it_began_on(tmp_path, keeps_all):
    def step(sequence, **flags):
        body = json_request({"x": np.array([1])}) | {
            "parameters": {"sequence_id": sequence} | flags
        }
        reply = call(server, "POST", "/v2/models/a/infer", body)[1]
        return reply["outputs"][0]["data"][0]

    policy = "version_policy { all {} }" * keeps_all
    counter(tmp_path, 1, settings=policy)
    with serve(tmp_path, *ALL) as server:
        assert step(1, sequence_start=True) == 1
        counter(tmp_path, 10)
        assert change(server, "a") == (200, None)
        assert [step(2, sequence_start=True), step(1), step(2)] == [10, 2, 20]
        assert states(server)["a", "1"] == ("READY" if keeps_all else "UNLOADING")
        assert step(1, sequence_end=True) == 3
        eventually(lambda: len(states(server)) == 1 + keeps_all)
        with ThreadPoolExecutor() as pool:
            unloading = pool.submit(change, server, "a", "unload")
            eventually(lambda: states(server)["a", "10"] == "UNLOADING")
            assert step(2, sequence_end=True) == 30
            assert unloading.result() == (200, None)


def test_a_decoder_keeps_its_context_through_a_swap(tmp_path):
    model = FusedDecoder(heads=8, size=64).save(place(tmp_path, "a", 1))
    (model.parent / "config.json").write_text('{"max_position_embeddings": 8192}')
    with serve(tmp_path, *ALL, "--memory", "290MiB") as server:
        before = server.get("/api/v1/plan")["max_context"]
        shutil.copytree(model.parent, model.parent.with_name("2"))
        assert change(server, "a") == (200, None)
        assert server.get("/api/v1/plan")["max_context"] == before


def test_a_stream_outlives_a_swap(tmp_path):
    first = chat_folder(place(tmp_path, "a", 1).parent)
    configure(tmp_path, "a", heartbeat_timeout=60)
    with serve(tmp_path, *ALL) as server:
        request = {"input_ids": [5, 6], "max_tokens": 2000}
        old_rank = server.ranks()[0]["pid"]
        stream = events(server.address, "/v2/models/a/generate_stream", request)
        next(stream)
        with stopped(old_rank):
            shutil.copytree(first, first.with_name("2"))
            assert change(server, "a") == (200, None)
        assert sum(len(event["output_ids"]) for event in stream) == 1999
        eventually(lambda: states(server) == {("a", "2"): "READY"})
