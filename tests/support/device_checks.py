"""What must hold on any device. The system tests run these on the software driver."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from server import Server, command
from streams import streamed_tokens

PLACEMENTS = ("webgpu", "webgpu,cpu", "cpu,webgpu")
PRODUCTS = {"MatMul", "Gemm", "Conv", "QuantisedProduct", "PagedAttention"}


def _run(model: Path, devices: str, *options: Any) -> str:
    words = command(["run", model, "--device", devices, *options], devices.count(",") + 1)
    result = subprocess.run(words, capture_output=True, text=True, timeout=170)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_within_estimates(ranks: Sequence[dict[str, Any]]) -> None:
    for rank in ranks:
        assert rank["peak_rss_bytes"] <= rank["estimated_bytes"], rank
        assert rank["device_peak_bytes"] <= rank["device_estimated_bytes"], rank
        assert (rank["device_peak_bytes"] > 0) == (rank["device"] != "cpu"), rank


def agrees_with_the_cpu(model: Path, devices: str, *options: Any) -> str:
    """Within the tolerances of --verify, and within the estimates. Says how closely."""
    report = model.with_name("report.json")
    printed = _run(model, devices, "--random", 3, "--verify", "--report", report, *options)
    ranks = json.loads(report.read_text())["ranks"]
    assert [rank["device"] for rank in ranks] == devices.split(",")
    assert_within_estimates(ranks)
    verdict = printed.splitlines()[-1]
    assert verdict.startswith("3 of 3 match"), printed
    return verdict


def products_run_on_the_device(model: Path, *options: Any) -> str:
    profile = model.with_name("profile.json")
    _run(model, "webgpu", "--random", 1, "--profile", profile, *options)
    nodes = [
        each for each in json.loads(profile.read_text())["nodes"] if each["op_type"] in PRODUCTS
    ]
    assert {node["device"] for node in nodes} == {"webgpu"}, nodes
    return f"all {len(nodes)} did"


def copies_do_not_grow(decoder: Path, short: int, long: int) -> str:
    """But for the block table, which has 4 bytes for each 16 tokens."""
    options = ("--device", "webgpu", "--max-context", long + 16, "--no-prefix-cache")
    with Server(decoder, *options, ranks=1) as server:

        def copied(length: int, count: int) -> int:
            before = int(server.ranks()[0]["device_copied_bytes"])
            streamed_tokens(server.address, [1] * length, count)
            return int(server.ranks()[0]["device_copied_bytes"]) - before

        copied(short, 9)  # Some copies are made only once.
        early, late = ((copied(length, 9) - copied(length, 1)) // 8 for length in (short, long))
    assert 0 < late <= early + (long - short) // 4 + 16, (early, late)
    return f"{early} bytes a token after {short} tokens, and {late} after {long}"
