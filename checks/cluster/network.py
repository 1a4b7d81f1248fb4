"""Hosts in network namespaces on one bridge, which can be cut off from each other."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager
from itertools import count, product

import pytest

from tests.support.host import Host

HUB = Host("10.77.0.1")
"""This process's own namespace, which has the bridge."""
_NOBODY = "02:00:00:00:00:00"


def _ip(host, command):
    subprocess.run([*host.prefix, "ip", *command.split()], check=True)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self._numbers = count(2)

    def __enter__(self):
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            pytest.fail("This changes the network, so run it in `unshare --net`, as make does.")
        _ip(HUB, "link set lo up")
        # A bridge would otherwise change its address as hosts join.
        _ip(HUB, "link add name hub address 02:00:00:00:00:01 up type bridge")
        self.callback(_ip, HUB, "link delete hub")
        _ip(HUB, f"address add {HUB.address}/24 dev hub")
        return self

    def add_host(self):
        number = next(self._numbers)
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]  # It ends with this process.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(subprocess.Popen(command, **pipes))
        holder.stdout.readline()
        host = Host(f"10.77.0.{number}", ("nsenter", f"--target={holder.pid}", "--net"))
        _ip(HUB, f"link add name to{number} type veth peer name eth0 netns {holder.pid}")
        self.callback(_ip, HUB, f"link delete to{number}")
        _ip(HUB, f"link set to{number} master hub up")
        _ip(host, f"address add {host.address}/24 dev eth0")
        _ip(host, "link set eth0 up")
        _ip(host, "link set lo up")
        return host


@contextmanager
def cut(these, those):
    """Packets between the two groups go to a link address that nobody has. So no sender gets an
    error, as it would from a firewall rule or a missing route."""
    pairs = [*product(these, those), *product(those, these)]
    ends = [(one, f"{other.address} dev {'hub' if one == HUB else 'eth0'}") for one, other in pairs]
    for host, neighbour in ends:
        _ip(host, f"neighbour replace {neighbour} lladdr {_NOBODY} nud permanent")
    try:
        yield
    finally:
        for host, neighbour in ends:
            _ip(host, f"neighbour delete {neighbour}")
