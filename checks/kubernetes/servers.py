"""Starts a program on loopback for the length of a check."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from checks.kubernetes.rendering import Refused, tool


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def eventually(attempt, worth_waiting=lambda: True):
    """Calls `attempt` until it stops raising `Refused`."""
    deadline = time.monotonic() + 180
    while True:
        try:
            return attempt()
        except Refused:
            if not worth_waiting() or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


@contextmanager
def started(folder, name, *arguments, ready=lambda: None, env=None):
    log = folder / f"{name}.log"
    with log.open("w") as output:
        command = [tool(name), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=env)
    try:
        try:
            eventually(ready, lambda: process.poll() is None)
        except Refused as error:
            raise RuntimeError(f"{name} did not start: {log.read_text()[-2000:]}") from error
        yield
    finally:
        process.kill()
        process.wait()
