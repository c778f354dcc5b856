"""Folders depend one way only, and each large library stays in the folder whose job it is."""

import graphlib
import re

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
    "engine": ["worker", "coordinator", "store"],
    "server": ["engine"],
    "cli": ["server"],
}
HOMES = {
    "mpi.h": {"link"},
    "onnxruntime": {"backend", "graph"},
    "boost/": {"server"},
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


@pytest.mark.parametrize("folder", ["coordinator", "graph", "server", "store"])
def test_the_parts_of_a_folder_form_no_circle(folder):
    order = graphlib.TopologicalSorter()
    for file, header in includes(folder, '"'):
        if (ROOT / header).parent != file.parent:
            order.add(file.parent, (ROOT / header).parent)
    order.prepare()  # Raises if there is one.


def test_the_partitioner_has_no_threads_sockets_or_clocks():
    for file, header in includes("partitioner", '["<]'):
        assert not re.match("thread|mutex|chrono|sys/|link/|base/clock", header), file
