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


def test_the_partitioner_has_no_threads_sockets_or_clocks():
    for file, header in includes("partitioner", '["<]'):
        assert not re.match("thread|mutex|chrono|sys/|runtime/(link|system)/", header), file
