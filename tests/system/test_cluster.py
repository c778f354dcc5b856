"""Four test hosts, reached over ssh, with the model on the first alone.

STAGEPIPE_FAULTS and STAGEPIPE_FAULT_SEED set the number of faults in the long test, and their seed.
"""

import json
import os
import re
import shutil
import signal
import time
from random import Random

import numpy as np
import onnx
import psutil
import pytest

import faults
import graphs
import sleeper
from decoding import Decoder
from fused_decoders import FusedDecoder
from generating import GENERATE, tokens_of
from graphs import floats
from harness import (
    assert_same,
    call,
    concurrently,
    cuts,
    eventually,
    infer,
    json_request,
    stagepipe,
    the_error,
    unsplit,
)
from hosts import Cluster, why_unavailable
from hosts.host import DISK
from repositories import place
from server import ROOT, Server
from steady_load import SteadyLoad
from streams import events, post
from text_models import chat_folder, encoder_folder, user
from zoo import exported

pytestmark = pytest.mark.full

FAULT_COUNT = int(os.environ.get("STAGEPIPE_FAULTS", "100"))
FAULT_SEED = int(os.environ.get("STAGEPIPE_FAULT_SEED", "0"))
IMPATIENT = ("--heartbeat-timeout", 1)
MIB = 2**20
EVEN_CUTS = cuts("h2", "h4", "h6")


@pytest.fixture(scope="module", autouse=True)
def hosts_can_be_made():
    if reason := why_unavailable():
        pytest.skip(f"NO TEST HOSTS, NOT TESTED: {reason}")


@pytest.fixture(scope="module")
def bert():
    """Of a wider scope than `cluster`, so that it is made while there is still a network."""
    return exported("bert-base")


@pytest.fixture
def cluster():
    """After every test, nothing may be left on any host."""
    with Cluster() as cluster:
        yield cluster
        try:
            eventually(lambda: not cluster.leftovers())
        finally:
            assert not cluster.leftovers(), "\n".join(cluster.leftovers())


@pytest.fixture
def layers(path):
    """8 layers of 1 MiB. EVEN_CUTS gives each host two."""
    return graphs.perceptron(path, layers=8, width=512)


def status(server):
    return server.get("/api/v1/status")


def wait_until_ready(server, ranks, restarts=0):
    def is_ready():
        now = status(server)
        return (now["state"], now["rank_count"]) == ("ready", ranks) and now["restarts"] >= restarts

    eventually(is_ready, 60)


def assert_right(server, model):
    width = onnx.load(model).graph.input[0].type.tensor_type.shape.dim[1].dim_value
    inputs = {"x": floats(3, width)}
    assert_same(infer(server, inputs), unsplit(model)(inputs))


def fetched_at_start(cluster, model, *options):
    """Each rank's MiB, from a server whose answer was right."""
    with cluster.serve(DISK / "models" / model.name, *options) as server:
        assert_right(server, model)
        return [rank["fetched_bytes"] / MIB for rank in server.ranks()]


def change_byte(path, offset):
    before = path.stat()
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 0x40]), offset)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.timeout(900)
def test_each_host_gets_only_its_own_part_of_bert_and_only_once(bert, cluster):
    model = cluster.put(bert)
    random = np.random.default_rng(0)
    batches = [random.integers(1000, 30000, shape) for shape in [(1, 7), (2, 16), (1, 128), (3, 1)]]
    requests = [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in batches]
    expected = list(map(unsplit(bert), requests))

    for least, most in ((0.99, 1.05), (0, 0.01)):
        before = [host.received_bytes() for host in cluster.others]
        with cluster.serve(model) as server:
            after = [host.received_bytes() for host in cluster.others]
            stages = server.get("/api/v1/plan")["stages"]
            assert [rank["host"] for rank in server.ranks()] == [h.name for h in cluster.hosts]
            answers = concurrently(lambda inputs: infer(server, inputs), requests, 4)
        for answer, wanted in zip(answers, expected, strict=True):
            assert_same(answer, wanted)
        for stage, start, end in zip(stages[1:], before, after, strict=True):
            assert least < (end - start) / stage["weight_bytes"] < most


def test_a_copy_is_read_in_place(cluster, layers):
    cluster.put(layers)
    cluster.put(layers, cluster.hosts[2])
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 2, 0, 2]
    assert not any(cluster.hosts[2].weight_cache.glob("*"))


def test_a_copy_with_one_changed_byte_is_not_used(cluster, layers):
    cluster.put(layers)
    cluster.put(layers, cluster.hosts[2])
    # An exponent in that host's own weights, between the pages that a fingerprint samples.
    content = layers.read_bytes()
    start = content.index(onnx.load(layers).graph.initializer[4].raw_data)
    offset = next(
        at for at in range(start + 3, start + MIB, 4) if at % (len(content) // 256) > 8192
    )
    change_byte(cluster.hosts[2].disk / "models" / layers.name, offset)
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 2, 2, 2]


def test_a_damaged_cache_entry_is_fetched_again(cluster, layers):
    cluster.put(layers)
    fetched_at_start(cluster, layers, *EVEN_CUTS)
    change_byte(min(cluster.hosts[1].weight_cache.iterdir()), MIB // 2 + 3)
    os.truncate(min(cluster.hosts[3].weight_cache.iterdir()), 100)
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 1, 0, 1]
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 0, 0, 0]


def test_a_cache_deletes_only_what_it_made(cluster, layers):
    folder = cluster.hosts[1].weight_cache
    folder.mkdir(parents=True, exist_ok=True)
    others = [folder / "draft-1", folder / ("ab" * 32)]
    for file in others:
        file.write_bytes(bytes(8 * MIB))
    result = cluster.stagepipe(
        "run", cluster.put(layers), "--random", 1, "--weight-cache-size", "7MiB", *EVEN_CUTS
    )
    assert result.returncode == 0, result.stderr
    assert all(file.exists() for file in others)


def test_a_cache_may_be_emptied_while_in_use(cluster, layers):
    with cluster.serve(cluster.put(layers)) as server:
        shutil.rmtree(cluster.hosts[1].weight_cache)
        assert_right(server, layers)


def test_a_full_disk_is_named(cluster, layers):
    cluster.hosts[2].run("mount", "-t", "tmpfs", "-o", "size=1500k", "tmpfs", DISK / "cache")
    result = cluster.stagepipe("run", cluster.put(layers), "--random", 1, *EVEN_CUTS)
    assert result.returncode == 1, result.stderr
    for words in ("rank 2 on host2", "No space left on device", "--weight-cache-dir"):
        assert words in the_error(result)
    cluster.hosts[2].run("sh", "-c", f"! find {DISK}/cache -name '*draft-*' | grep .")


def test_a_cap_that_is_too_small_is_named(cluster, layers):
    result = cluster.stagepipe(
        "run", cluster.put(layers), "--random", 1, "--weight-cache-size", "1.5MiB", *EVEN_CUTS
    )
    assert result.returncode == 3, result.stderr
    assert re.search(
        r"rank \d on host\d.*capped at 1.5.*raise --weight-cache-size", the_error(result)
    )


def test_other_cuts_reuse_the_cache_within_its_cap(cluster, layers):
    cluster.put(layers)
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 2, 2, 2]
    shifted = (*cuts("h1", "h3", "h5"), "--weight-cache-size", "3MiB")
    assert fetched_at_start(cluster, layers, *shifted) == [0, 1, 1, 1]
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 0, 0, 0]
    assert fetched_at_start(cluster, layers, *cuts("h5", "h6", "h7"), *shifted[-2:]) == [0, 1, 1, 0]
    for host in cluster.others:
        assert sum(entry.stat().st_size for entry in host.weight_cache.iterdir()) <= 3 * MIB


def test_split_weights_are_fetched_by_the_block_and_reused(cluster, path):
    text = "g (float[rows, 1024] x) => (float[rows, 8192] y) { y = MatMul(x, w) }"
    cluster.put(graphs.build(path, text, {"w": floats(1024, 8192)}))
    options = "--balance", "memory"
    with cluster.serve(DISK / "models" / path.name, *options) as server:
        assert_right(server, path)
        assert all(0 < rank["fetched_bytes"] <= 12 * MIB for rank in server.ranks()[1:])
        # Several cuts are as good, and the ranks' measured memory decides between them.
        (cluster.first.disk / "plan.json").write_text(json.dumps(server.get("/api/v1/plan")))
    assert fetched_at_start(cluster, path, "--plan", DISK / "plan.json") == [0, 0, 0, 0]
    cluster.write_hostfile([1, 1, 1])
    with cluster.serve(DISK / "models" / path.name, *options) as server:
        assert_right(server, path)
        others = server.ranks()[1:]
    assert sum(rank["fetched_bytes"] for rank in others) < sum(r["weight_bytes"] for r in others)


def test_ranks_on_one_host_share_its_cache(cluster, layers):
    cluster.put(layers)
    cluster.write_hostfile([1, 3])
    assert fetched_at_start(cluster, layers, *EVEN_CUTS) == [0, 2, 2, 2]
    assert fetched_at_start(cluster, layers, *cuts("h2", "h3", "h7")) == [0, 0, 0, 0]


@pytest.mark.timeout(120 + 30 * FAULT_COUNT)
def test_every_request_gets_one_right_answer_through_many_faults(cluster, path):
    cases = sleeper.with_weights(path)
    random = Random(FAULT_SEED)
    with cluster.serve(cluster.put(path), *sleeper.OP_LIBRARY, *IMPATIENT) as server:
        logged = 0
        try:
            with SteadyLoad(server.address, cases, 60 + 30 * FAULT_COUNT) as load:
                load.wait_for_answers()
                for number, (name, fault) in enumerate(faults.schedule(FAULT_COUNT, random), 1):
                    print(f"fault {number} of seed {FAULT_SEED}: {name}", end="", flush=True)
                    start, logged = time.monotonic(), len(server.log())
                    restarts = status(server)["restarts"]
                    undo = fault(cluster, random)
                    eventually(lambda known=restarts: status(server)["restarts"] > known, 60)
                    load.wait_for_answers()
                    if undo:
                        undo()
                        wait_until_ready(server, 4)
                        load.wait_for_answers()
                    assert status(server)["rank_count"] == 4
                    print(f", {time.monotonic() - start:.1f} s")
        finally:
            print(f"\nthe log since the last fault:\n{server.log()[logged:]}")
    assert server.process.returncode == 0


@pytest.mark.timeout(120 + 30 * FAULT_COUNT)
def test_groups_and_a_draft_outlive_the_same_faults(cluster, path):
    """Three hosts form no groups, so tokens are held to the oracle and not to each other."""
    oracle = Decoder(FusedDecoder(heads=8, size=64, inner=2048, bits=4).save(path), head_size=64)
    model, random = cluster.put(path), Random(FAULT_SEED)
    options = ["--tensor-parallel", 2, "--draft", model, "--cache-type", "fp32", *IMPATIENT]
    with cluster.serve(model, *options) as server:
        for name, fault in faults.schedule(max(FAULT_COUNT // 4, 8), random):
            print(name, flush=True)
            restarts, prompt = status(server)["restarts"], random.choices(range(97), k=20)
            stream = events(
                server.address, GENERATE + "_stream", {"input_ids": prompt, "max_tokens": 300}
            )
            tokens = next(stream)["output_ids"]
            undo = fault(cluster, random)
            tokens += [token for event in stream for token in event["output_ids"]]
            assert len(tokens) == 300
            assert max(oracle.regrets_at_once(prompt, tokens)) < 1e-3
            eventually(lambda known=restarts: status(server)["restarts"] > known, 60)
            assert tokens_of(server, prompt, 1) == tokens[:1]
            if undo:
                undo()
            wait_until_ready(server, 4)
            assert server.get("/api/v1/plan")["tensor_parallel"] == 2
    assert server.process.returncode == 0


@pytest.mark.timeout(600)
def test_three_models_share_three_hosts_and_outlive_one(cluster):
    root = cluster.first.disk / "models"
    chat_folder(place(root, "chat", 1).parent)
    encoder_folder(place(root, "embed", 1).parent)
    encoder_folder(place(root, "rank", 1).parent, ranks=True)
    cluster.write_hostfile([1, 1, 1])
    options = ["--model-repository", DISK / "models", "--memory", "400MiB", *IMPATIENT]
    requests = {
        "/v1/chat/completions": {"model": "chat", "messages": user("@greet")},
        "/v1/embeddings": {"model": "embed", "input": "a b"},
        "/v1/rerank": {"model": "rank", "query": "a", "documents": ["b", "c"]},
    }

    def answers_on(host_count):
        chat, embedding, ranking = (post(server.address, *each) for each in requests.items())
        assert chat["choices"][0]["message"]["content"] == "Good morning, world"
        report = server.get("/api/v1/memory")
        assert len(report["ranks"]) == 3 * host_count
        for host in report["hosts"]:
            ranks = [rank for rank in report["ranks"] if rank["host"] == host["name"]]
            assert all(rank["peak_rss_bytes"] <= rank["budget_bytes"] for rank in ranks)
            assert sum(rank["budget_bytes"] for rank in ranks) == host["claimed_bytes"] <= 400 * MIB
        scores = [each["relevance_score"] for each in ranking["results"]]
        return embedding["data"][0]["embedding"] + scores

    with cluster.serve(None, *options) as server:
        before = answers_on(3)
        cluster.hosts[1].power_off()
        np.testing.assert_allclose(answers_on(2), before, atol=1e-5)
    assert server.process.returncode == 0


def test_a_host_that_returns_is_used_again(cluster, layers):
    with cluster.serve(cluster.put(layers), *IMPATIENT) as server:
        cluster.hosts[1].power_off()
        assert_right(server, layers)
        assert [rank["host"] for rank in server.ranks()] == ["host0", "host2", "host3"]
        assert status(server)["missing_hosts"] == ["host1"]

        cluster.hosts[1].power_on()
        wait_until_ready(server, 4)
        assert_right(server, layers)
        assert (server.ranks()[1]["host"], server.ranks()[1]["fetched_bytes"]) == ("host1", 0)
        assert status(server)["missing_hosts"] == []
        assert {"host_lost", "host_returned"} <= {e["kind"] for e in status(server)["events"]}


def test_a_cut_link_between_two_other_hosts_is_noticed(cluster, layers):
    one, other = cluster.hosts[1:3]
    neighbour = (other.address, "dev", "eth0")
    with cluster.serve(cluster.put(layers), *IMPATIENT) as server:
        one.run("ip", "neighbour", "replace", *neighbour, "lladdr", "02:00:00:00:00:ff")
        eventually(lambda: "ranks_lost" in {event["kind"] for event in status(server)["events"]})
        one.run("ip", "neighbour", "delete", *neighbour)
        complaint = re.compile(r"rank [12] on host[12] has not heard from rank [12]")
        eventually(lambda: complaint.search(server.log()))  # It comes by way of mpirun.
        assert_right(server, layers)


def test_a_model_that_no_longer_fits_gives_503_until_the_host_returns(cluster, path):
    graphs.perceptron(path, layers=12, width=1920)
    on_three = json.loads(stagepipe("plan", path, "--balance", "memory", "--json", ranks=3).stdout)
    budget = max(stage["estimated_bytes"] for stage in on_three["stages"]) - 3 * MIB
    with cluster.serve(cluster.put(path), "--memory", budget, *IMPATIENT) as server:
        cluster.hosts[3].power_off()
        code, reply = call(
            server, "POST", "/v2/models/m/infer", json_request({"x": floats(1, 1920)})
        )
        assert code == 503
        assert "does not fit" in reply["error"]
        assert status(server)["state"] == "unavailable"
        assert "does not fit" in status(server)["reason"]
        assert call(server, "GET", "/v2/health/ready")[0] != 200

        cluster.hosts[3].power_on()
        wait_until_ready(server, 4)
        assert_right(server, path)


def test_doctor_passes_and_then_names_a_host_that_is_off(cluster):
    result = cluster.stagepipe("doctor")
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(host.name in result.stdout for host in cluster.hosts)

    cluster.hosts[2].power_off()
    result = cluster.stagepipe("doctor")
    assert result.returncode != 0
    assert re.search(r"host2.*ssh|ssh.*host2", result.stdout + result.stderr)


@pytest.mark.parametrize("fault", ["kill", "freeze", "power_off", "cut_link"])
def test_plain_mpirun_ends_and_names_the_rank_and_host(cluster, layers, fault):
    mpirun = [ROOT / ".toolchain/bin/mpirun", "-n", 4, "--hostfile", cluster.hostfile]
    mpirun += ["--allow-run-as-root", "--bind-to", "none", "--stdin", "none"]
    wrapper = [*cluster.first.wrapper(), *map(str, mpirun)]
    victim = cluster.hosts[2]
    with Server(cluster.put(layers), *IMPATIENT, wrapper=wrapper) as server:
        assert_right(server, layers)
        logged = len(server.log())
        if fault in ("kill", "freeze"):
            number = signal.SIGKILL if fault == "kill" else signal.SIGSTOP
            victim.process_with("serve", 1).send_signal(number)
        else:
            getattr(victim, fault)()
        try:
            assert server.process.wait(15) != 0
            eventually(lambda: not any(h.process_with("serve", 1) for h in cluster.running()))
        finally:
            print(server.log())
            for host in cluster.hosts:  # What the user's own mpirun leaves is not ours to remove.
                host.power_off()
        assert re.search(r"rank 2\b.*\bhost2", server.log()[logged:])


@pytest.mark.parametrize("is_frozen", [False, True])
def test_killing_the_coordinator_leaves_nothing(cluster, layers, is_frozen):
    with cluster.serve(cluster.put(layers)) as server:
        if is_frozen:
            faults.rank_on(cluster.hosts[2]).suspend()
        (coordinator,) = psutil.Process(server.process.pid).children()
        coordinator.kill()
        eventually(lambda: not cluster.leftovers(), 15)
