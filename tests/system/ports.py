"""Finds the port of a program that was told to pick one, and has not said which."""

import psutil

from harness import eventually


def listening_address(process):
    def addresses():
        assert process.poll() is None, "it has ended"
        sockets = psutil.Process(process.pid).net_connections()
        return [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]

    eventually(addresses)
    return "{}:{}".format(*addresses()[0])
