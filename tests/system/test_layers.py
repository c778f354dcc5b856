"""Folders depend one way only, and each large library stays in the folder whose job it is."""

import graphlib
import os
import re
from pathlib import Path

import pytest

from server import ROOT

# What each uses directly. It may also use whatever those may.
USES = {
    "base": ["proto"],
    "kernels": [],
    "tensor": ["base"],
    "link": ["tensor"],
    "model": ["tensor"],
    "backend": ["model", "kernels"],
    "graph": ["backend"],
    "runtime": ["graph"],
    "partitioner": ["graph"],
    "worker": ["runtime", "link"],
    "coordinator": ["partitioner", "link"],
    "store": ["partitioner"],
    "text": ["base"],
    "audio": ["base"],
    "engine": ["worker", "coordinator", "store", "text", "audio"],
    "server": ["engine"],
    "cli": ["server"],
    "python": ["server"],
}
OUTER = {
    "link",
    "partitioner",
    "text",
    "audio",
}  # They reach the folders below through libstagepipe.so.
HOMES = {
    "mpi.h": {"link"},
    "onnxruntime": {"backend", "graph"},
    "boost/beast": {"server"},
    "boost/process": {"coordinator"},
    "curl/": {"store"},
    "grpcpp/": {"server"},
    "hwloc": {"base"},
    "xgrammar/": {"text"},
    "sndfile": {"audio"},
    "soxr": {"audio"},
    "nanobind/": {"python"},
    "CLI/": {"cli"},
}


def may_use(folder):
    return {folder}.union(*map(may_use, USES.get(folder, [])))


def includes(folder, opening):
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp")]
    assert files
    pattern = re.compile(f'^#include {opening}([^">]+)', re.MULTILINE)
    return [(file, header) for file in files for header in pattern.findall(file.read_text())]


@pytest.mark.parametrize("folder", USES)
def test_a_folder_includes_only_what_it_may(folder):
    for file, header in includes(folder, '"'):
        assert header.split("/")[0] in may_use(folder) | {"stagepipe"}, file
    for file, header in includes(folder, "<"):
        for prefix, homes in HOMES.items():
            assert folder in homes or not header.startswith(prefix), file


def place(header):
    """Public headers are leaves, and count as a folder of their own."""
    public = header.startswith("stagepipe/") or "/include/" in header
    return Path("public", Path(header).name) if public else Path(header)


def test_no_folders_form_a_circle_at_any_depth():
    """A folder's own files count as one part, beside each of its folders with all that it holds."""
    order = graphlib.TopologicalSorter()
    for folder in USES:
        for file, header in includes(folder, '"'):
            user, used = place(str(file.relative_to(ROOT))).parent, place(header).parent
            depth = len(Path(os.path.commonpath([user, used])).parts) + 1
            if user != used:
                order.add(*(part(each, depth) for each in (user, used)))
    order.prepare()  # Raises if there is one.


def part(folder, depth):
    return (*folder.parts, "own files")[:depth]


@pytest.mark.parametrize("folder", USES)
def test_a_folder_links_only_what_it_may(folder):
    linked = re.findall(r"\bstagepipe_(\w+)", (ROOT / folder / "CMakeLists.txt").read_text())
    assert set(linked) & set(USES) <= may_use(folder) | ({"runtime"} if folder in OUTER else set())


def test_the_partitioner_has_no_threads_sockets_or_clocks():
    for file, header in includes("partitioner", '["<]'):
        assert not re.match("thread|mutex|chrono|sys/|link/|base/clock", header), file
