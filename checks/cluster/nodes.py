"""A Ray cluster of several nodes on this machine, started as KubeRay starts its pods."""

import json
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
from tests.support.host import Host

HEAD = "127.0.0.2"


def wait_for(condition, seconds=120):
    """Seldom, since the cluster needs the cores."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(1)


class Node:
    def __init__(self, host, arguments, environment, log):
        self.host, self.address, self.url = host, host.address, f"http://{host.address}:8000"
        self.agent_port, *ports = free_ports(4)
        command = [*host.prefix, Path(sys.executable).with_name("ray"), "start", "--block"]
        command += [
            *arguments,
            f"--node-ip-address={host.address}",
            f"--dashboard-agent-listen-port={self.agent_port}",
        ]
        # Given no ports, a node waits only 15 seconds for its agents to choose them.
        agents = "dashboard-agent-grpc", "metrics-export", "runtime-env-agent"
        command += [f"--{name}-port={port}" for name, port in zip(agents, ports, strict=True)]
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
        """The ids of its processes that have this title."""
        found = set()
        for process in self.processes():
            with suppress(psutil.Error):
                found |= {process.pid for word in process.cmdline() if title in word}
        return found

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, release, folder, variables, add_host=None):
        """`variables` replace the pods' own, and one that is None is left out. Without
        `add_host`, the nodes get loopback addresses, the head's being HEAD."""
        self._add_host = add_host or (lambda: Host(f"127.0.0.{2 + len(self.nodes)}"))
        self._release, self._folder, self.nodes = release, folder, []
        self._head = self._add_host()
        self._gcs, self._dashboard, self._client = free_ports(3)
        self._token = secrets.token_hex(32)
        self._variables = variables | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            # KubeRay sets these for every pod of a RayService.
            "RAY_timeout_ms_task_wait_for_death_info": "0",
            "RAY_gcs_server_request_timeout_seconds": "5",
            "RAY_SERVE_KV_TIMEOUT_S": "5",
            "HF_HOME": os.environ.get("HF_HOME") or str(Path.home() / ".cache/huggingface"),
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()

    def start_head(self, redis=None, password=None):
        """With a Redis for Ray's state, a later head takes the place of one that was killed."""
        (self._folder / "ray/ray_current_cluster").unlink(missing_ok=True)  # A new pod has none.
        ports = f"--port={self._gcs}", f"--dashboard-port={self._dashboard}"
        arguments = "--head", *ports, f"--ray-client-server-port={self._client}"
        own = f"--dashboard-host={self._head.address}", f"--temp-dir={self._folder / 'ray'}"
        variables = {"RAY_REDIS_ADDRESS": redis, "RAY_external_storage_namespace": "checks"}
        own += (f"--redis-password={password}",) if redis else ()
        group = self._release.cluster["headGroupSpec"]
        return self._start(self._head, "head", group, variables if redis else {}, *arguments, *own)

    def add_node(self, cpus, pod="cpu"):
        group = self._release.groups[pod]
        arguments = [f"--address={self._head.address}:{self._gcs}", f"--num-cpus={cpus}"]
        custom = {name: int(n) for name, n in group.get("resources", {}).items() if name != "CPU"}
        arguments += [f"--resources={json.dumps(custom)}"]
        tolerant = "gcsFaultToleranceOptions" in self._release.cluster
        variables = {"RAY_gcs_rpc_server_reconnect_timeout_s": "600"} if tolerant else {}
        return self._start(self._add_host(), pod, group, variables, *arguments)

    def deploy(self, config):
        with httpx.Client(
            base_url=f"http://{self._head.address}:{self._dashboard}/api/serve/applications/",
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=280,
            trust_env=False,
        ) as dashboard:
            dashboard.put("", json=config).raise_for_status()

            def running():
                [application] = dashboard.get("").json()["applications"].values()
                assert application["status"] != "DEPLOY_FAILED", application["message"]
                return application["status"] == "RUNNING"

            wait_for(running, 600)

    def _start(self, host, pod, group, variables, *arguments):
        number = len(self.nodes)
        # This HOME holds the file that keeps Ray from asking cloud metadata addresses.
        found = self._release.local_environment(self._folder / f"pod{number}", pod)
        given = clean_environment() | found | self._variables | variables
        environment = {name: value for name, value in given.items() if value is not None}
        arguments += tuple(f"--{name}={value}" for name, value in group["rayStartParams"].items())
        arguments += tuple(f"--labels={k}={v}" for k, v in group.get("labels", {}).items())
        first_port = 20_000 + 1000 * number
        arguments += f"--min-worker-port={first_port}", f"--max-worker-port={first_port + 999}"
        log = self._folder / f"node{number}.log"
        self.nodes.append(Node(host, arguments, environment, log))
        self.nodes[-1].wait_until_started()
        return self.nodes[-1]
