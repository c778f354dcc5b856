"""The faults that a server on test hosts must outlive. Each returns what undoes it, if anything."""

import contextlib
import functools
import shutil
import signal

import psutil

from harness import eventually


def rank_on(host):
    return host.process_with("rank", 1)


def mpirun_on(host):
    return host.process_with("prterun", 0) or host.process_with("mpirun", 0)


def send(process, number):
    """A job that is starting or ending may have no such process, and then nothing happens."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process is not None:
            process.send_signal(number)


def kill_rank(cluster, random):
    send(rank_on(random.choice(cluster.others)), signal.SIGKILL)


def kill_rank_0(cluster, _):
    send(rank_on(cluster.first), signal.SIGKILL)


def freeze_rank(cluster, random):
    send(rank_on(random.choice(cluster.hosts)), signal.SIGSTOP)


def kill_mpirun(cluster, _):
    send(mpirun_on(cluster.first), signal.SIGKILL)


def lose_host(cluster, random):
    host = random.choice(cluster.others)
    host.power_off()
    return host.power_on


def cut_link(cluster, random):
    host = random.choice(cluster.others)
    host.cut_link()
    return host.mend_link


SIMPLE = [kill_rank, kill_rank_0, freeze_rank, kill_mpirun, lose_host, cut_link]


def during_loading(cluster, random, fault):
    """Strikes while weights are on their way: the caches are emptied, and the link made slow."""
    for host in cluster.others:
        shutil.rmtree(host.weight_cache, ignore_errors=True)
    cluster.first.shape(50e6)
    kill_rank(cluster, random)
    eventually(lambda: any(any(host.weight_cache.glob("*")) for host in cluster.others))
    undo = fault(cluster, random)
    cluster.first.shape(None)
    return undo


def during_recovery(cluster, random, fault):
    """Strikes as soon as every host has a rank of the next job, which is then joining MPI."""
    old = [None, *map(rank_on, cluster.hosts)]
    kill_rank(cluster, random)
    eventually(lambda: all(rank_on(host) not in old for host in cluster.hosts))
    return fault(cluster, random)


def schedule(count, random):
    """Names and faults. Every 8 in a row from the start hold each kind once."""

    def deal(items):
        while True:
            yield from random.sample(items, len(items))

    seconds = {during_loading: deal(SIMPLE), during_recovery: deal(SIMPLE)}
    for _, kind in zip(range(count), deal([*SIMPLE, *seconds]), strict=False):
        if kind in SIMPLE:
            yield kind.__name__, kind
        else:
            second = next(seconds[kind])
            yield f"{second.__name__} {kind.__name__}", functools.partial(kind, fault=second)
