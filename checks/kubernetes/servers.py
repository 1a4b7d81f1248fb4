"""Starts a program on loopback for the length of a check."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from checks.kubernetes.rendering import Refused, run, tool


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
    log = folder / f"{Path(name).name}.log"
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


def local(words, folder):
    return [word.replace("/data", str(folder)) for word in words]


def probe(release, pod, kind, old, new):
    """Runs the probe's script in the pod's environment, with `old` in it replaced."""
    *shell, script = release.container(pod)[kind]["exec"]["command"]
    path = os.pathsep.join([str(Path(tool("weed")).parent), os.environ["PATH"]])
    variables = [f"{name}={value}" for name, value in release.environment(pod).items()]
    return lambda: run("env", f"PATH={path}", *variables, *shell, script.replace(old, new))


def seaweedfs_locally(release, folder, address="127.0.0.1"):
    """The chart's command, the probe that makes its bucket, and its S3 port."""
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [*local(release.command("seaweedfs"), folder), f"-s3.ip.bind={address}"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    master = f"{ports['master.port']}.{ports['master.port.grpc']}"
    return command, probe(release, "seaweedfs", "startupProbe", "9333", master), ports["s3.port"]
