"""Folders depend one way only, and each large library stays in the folder whose job it is."""

import re

import pytest

from server import ROOT

MAY_USE = {
    "runtime": {"proto"},
    "partitioner": {"proto", "runtime"},
    "worker": {"proto", "runtime"},
    "coordinator": {"proto", "runtime", "partitioner"},
    "cli": {"proto", "runtime", "partitioner", "worker", "coordinator"},
}
# Each part of the coordinator may use those after it, so a request's way never doubles back.
COORDINATOR = [
    "api",
    "kserve",
    "http",
    "pipeline",
    "generation",
    "sequences",
    "ranks",
    "launch",
    "planning",
    "dispatch",
]
HOMES = {"mpi.h": "worker", "onnxruntime": "runtime", "boost/": "coordinator", "CLI/": "cli"}


def includes(folder, opening):
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".h", ".cpp")]
    assert files
    pattern = re.compile(f'^#include {opening}([^">]+)', re.MULTILINE)
    return [(file, header) for file in files for header in pattern.findall(file.read_text())]


@pytest.mark.parametrize("folder", MAY_USE)
def test_a_folder_includes_only_what_it_may(folder):
    for file, header in includes(folder, '"'):
        assert header.split("/")[0] in MAY_USE[folder] | {folder, "stagepipe"}, file
    for file, header in includes(folder, "<"):
        assert all(folder == home for prefix, home in HOMES.items() if header.startswith(prefix)), (
            file
        )


@pytest.mark.parametrize("part", COORDINATOR)
def test_the_coordinators_parts_depend_one_way(part):
    for file, header in includes(f"coordinator/{part}", '"coordinator/'):
        assert header.split("/")[0] in COORDINATOR[COORDINATOR.index(part) :], file


def test_the_partitioner_has_no_threads_sockets_or_clocks():
    for file, header in includes("partitioner", '["<]'):
        assert not re.match("thread|mutex|chrono|sys/|runtime/(link|system)/", header), file
