"""A Ray cluster of several nodes on loopback addresses, started as KubeRay starts its pods."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from checks.kubernetes.servers import free_ports
from tests.support.cli import alive, clean_environment

HEAD = "127.0.0.2"


def wait_for(condition, seconds=120):
    """Seldom, since the model needs the cores."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(1)


class Node:
    def __init__(self, address, arguments, environment, log):
        self.address = address
        command = [Path(sys.executable).with_name("ray"), "start", "--block", *arguments]
        command += [f"--node-ip-address={address}", "--dashboard-agent-listen-port=0"]
        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        self._root, self._seen = psutil.Process(self.process.pid), set()
        self._log = log

    def wait_until_started(self):
        wait_for(lambda: "runtime started" in self._log.read_text() or self.process.poll(), 280)
        assert self.process.poll() is None, self._log.read_text()

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            self._seen |= {self._root, *self._root.children(recursive=True)}
        return [process for process in self._seen if alive(process)]

    def runs(self, title):
        titles = []
        for process in self.processes():
            with suppress(psutil.Error):
                titles += process.cmdline()
        return any(title in each for each in titles)

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, release, folder, variables):
        """`variables` replace the pods' own, and one that is None is left out."""
        self._release, self._folder, self.nodes = release, folder, []
        self._gcs, self._dashboard, self._client = free_ports(3)
        self._token = secrets.token_hex(32)
        self._variables = variables | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            "HF_HOME": os.environ.get("HF_HOME") or str(Path.home() / ".cache/huggingface"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    def start_head(self):
        ports = f"--port={self._gcs}", f"--dashboard-port={self._dashboard}"
        arguments = "--head", *ports, f"--ray-client-server-port={self._client}"
        own = f"--dashboard-host={HEAD}", f"--temp-dir={self._folder / 'ray'}"
        return self._start("head", self._release.cluster["headGroupSpec"], *arguments, *own)

    def add_node(self, cpus):
        [group] = self._release.cluster["workerGroupSpecs"]
        arguments = f"--address={HEAD}:{self._gcs}", f"--num-cpus={cpus}"
        return self._start(group["groupName"], group, *arguments)

    def deploy(self, config):
        with httpx.Client(
            base_url=f"http://{HEAD}:{self._dashboard}/api/serve/applications/",
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=280,
            trust_env=False,
        ) as dashboard:
            dashboard.put("", json=config).raise_for_status()

            def running():
                [application] = dashboard.get("").json()["applications"].values()
                assert application["status"] != "DEPLOY_FAILED", application["message"]
                return application["status"] == "RUNNING"

            wait_for(running, 400)

    def _start(self, pod, group, *arguments):
        number = len(self.nodes)
        # This HOME holds the file that keeps Ray from asking cloud metadata addresses.
        found = self._release.local_environment(self._folder / f"pod{number}", pod)
        given = clean_environment() | found | self._variables
        environment = {name: value for name, value in given.items() if value is not None}
        arguments += tuple(f"--{name}={value}" for name, value in group["rayStartParams"].items())
        first_port = 20_000 + 1000 * number
        arguments += f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 999}"
        log = self._folder / f"node{number}.log"
        self.nodes.append(Node(f"127.0.0.{2 + number}", arguments, environment, log))
        self.nodes[-1].wait_until_started()
        return self.nodes[-1]
