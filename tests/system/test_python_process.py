"""A pipeline and the interpreter around it: signals, forks, and every way to end."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from harness import assert_all_ended, eventually
from server import BUILD

START = """
import os, signal, sys, threading, time, numpy as np, stagepipe
def feed(turns): return {"x": np.float32(1), "size": [1], "turns": turns}
pipeline = stagepipe.Pipeline(sys.argv[1], ranks=2)
print(*(rank["pid"] for rank in pipeline.report()["ranks"]), flush=True)
input()
"""


def python(script, *arguments):
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", "-c", script, *arguments],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def started(script, model):
    process = python(START + script, model)
    assert process.stdout.readline(), process.stderr.read()
    family = psutil.Process(process.pid).children(recursive=True)
    print(file=process.stdin, flush=True)
    return process, family


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("future = pipeline.submit(None, feed(2**40))", 0),
        ("threading.Thread(target=pipeline.run, args=(None, feed(2**40)), daemon=True).start()", 0),
        ("with pipeline: pipeline.submit(None, feed(2**40)); sys.exit(4)", 4),
        ("os._exit(5)", 5),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9),
    ],
)
def test_no_rank_outlives_the_interpreter(expander, no_file_is_left, ending, status):
    process, family = started(ending, expander)
    process.communicate(timeout=60)
    assert process.returncode == status
    assert_all_ended(family)


def test_ctrl_c_interrupts_a_call_and_the_pipeline_goes_on(expander):
    script = """
try: pipeline.run(None, feed(2**40))
except KeyboardInterrupt: print(len(pipeline.run(None, feed(0))))"""
    process, family = started(script, expander)

    def seconds():
        return sum(each.cpu_times().user for each in family)

    before = seconds()
    eventually(lambda: seconds() > before + 0.3)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "2\n"


def test_ctrl_c_interrupts_the_start(expander):
    process = python(
        "import sys, stagepipe; stagepipe.Pipeline(sys.argv[1], ranks=4); input()", expander
    )
    eventually(lambda: len(psutil.Process(process.pid).children()) >= 2)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert_all_ended(family)


def test_a_forked_child_is_refused_and_harms_nothing(expander):
    script = """
if os.fork() == 0:
    try: pipeline.run(None, feed(0))
    except stagepipe.ClosedError as error: print("forked" in str(error))
    pipeline.close()
    del pipeline
    sys.exit(0)
print(os.wait()[1], len(pipeline.run(None, feed(0))))"""
    process, _ = started(script, expander)
    assert process.communicate(timeout=60)[0] == "True\n0 2\n"
