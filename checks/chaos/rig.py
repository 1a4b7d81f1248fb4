"""The processes of a chaos run, and what can be done to them."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil

from benchmarks import harness
from checks.chaos.agents import WAYS
from checks.chaos.model_server import mark_of
from checks.chaos.workload import Workload
from seasoned.client import Client
from tests.support.cli import wait_for
from tests.support.redis import ReplicatedRedis

LEASE_SECONDS = 4
SETTINGS = {
    "lease_seconds": LEASE_SECONDS,
    "retry_seconds": 0.2,
    "request_timeout": 3,
    "request_retries": 1,
    "concurrency": 32,
    "env": "checks.chaos.environment:YesOrNo",
    "embed_model": "words",
    "service.min_workers": 2,
    "service.max_workers": 2,
    "service.drain_seconds": 5,
    # So that a task which ends in `error` shows a fault of the service, and not bad luck.
    "ledger.failures": 100,
    "ledger.lapses": 100,
}
SERVED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each one's module, and a path that answers once it is up.
SERVERS = {
    **dict.fromkeys(("executor", "summarizer", "embedder"), ("model_server", "/any/v1/models")),
    "store": ("store_server", "/aliases"),
}


class Rig(Workload):
    """A Ray node and the servers around it are started again, as Kubernetes would. Whatever runs
    on Ray is left to the service. Each fault returns once the rig has done its part."""

    def __init__(self, folder, ledger, settings, random, serves_model, outage_seconds):
        super().__init__(folder, random)
        self._outage_seconds, self.redis, self.clusters = outage_seconds, None, []
        self._clients, self._servers = {}, {}
        self._urls = {name: f"http://127.0.0.1:{harness.free_port()}" for name in SERVERS}
        settings = SETTINGS | settings
        settings |= {
            "executor.base_url": f"{self._urls['executor']}/executor/v1",
            "summarizer.base_url": f"{self._urls['summarizer']}/summarizer/v1",
            "embed_base_url": f"{self._urls['embedder']}/embedder/v1",
        }
        if serves_model:
            settings["parammem.model"] = SERVED_MODEL
        else:
            settings["parammem.base_url"] = f"{self._urls['executor']}/parammem/v1"
        try:
            for name in ("executor", "summarizer", "embedder"):
                self._start_server(name)
            if ledger == "redis":
                self.redis = self.enter_context(ReplicatedRedis(folder / "redis"))
                self._start_server("store")
                settings |= {"redis_url": self.redis.url, "qdrant_url": self._urls["store"]}
                settings.setdefault("ledger.replicas", 1)
            self._flags = [f"--set={name}={value}" for name, value in settings.items()]
            self._start_cluster(folder / "home", harness.free_port())
        except BaseException:
            self.close()
            raise

    def client(self):
        """The newest cluster's. Once it has had an answer, a client waits through outages."""
        if self.url not in self._clients:
            wait_for(lambda: harness.answers(f"{self.url}/v1/stats"), 300)
            self._clients[self.url] = self.enter_context(Client(self.url, patience=300))
            self._clients[self.url].stats()
        return self._clients[self.url]

    def kill_worker(self):
        self._any("WorkerActor").kill()

    def kill_consolidator(self):
        for process in self._all("ConsolidatorActor"):
            process.kill()

    def kill_model_replica(self):
        """Tasks that need the model are in flight, so it is loading or answering."""
        replica = self._any("ServeReplica:seasoned:model")
        idle = replica.cpu_times().user
        self.submit(8, metadata={"served": "yes"})
        self.until(lambda: replica.cpu_times().user > idle + 0.5 or not self.unfinished())
        replica.kill()
        self.until(lambda: not self.unfinished())

    def kill_api(self):
        self.api_kills += 1
        (process := self._any("ServeReplica:seasoned:Api")).kill()
        process.wait()

    def kill_store(self):
        if not self.redis:
            return self._any("StoreOwner").kill()
        with self._down("store"):
            return None

    def kill_redis(self):
        self.redis.primary.kill()
        time.sleep(1)
        self.redis.primary.start()

    def promote_replica(self):
        """The replica has missed the primary's last second, so those writes are lost."""
        self.redis.stop_replicating()
        time.sleep(1)
        self.redis.fail_over()

    def swap_primary_and_replica(self):
        self.redis.switch_over()

    def stop_summarizer(self):
        """Tasks and outside agents must go on without it."""
        with self._outage("summarizer"):
            solved = len(self.agents.outcomes)
            self.submit(32)
            self.until(lambda: not self.unfinished())
            self.until(lambda: len(self.agents.outcomes) >= solved + 2 * len(WAYS))

    def stop_embedder(self):
        """Tasks must wait for it, and the proxy must answer without memory."""
        with self._outage("embedder"):
            self.submit(32)
            self.until(self.agents.ask_once, 60)

    def kill_node(self):
        self.api_kills += 1
        cluster = self.clusters.pop(0)
        cluster.kill_everything()
        self._start_cluster(cluster.home, cluster.port)

    def start_second_cluster(self):
        self._start_cluster(self.folder / "second", harness.free_port())

    def stop_first_cluster(self):
        cluster = self.clusters.pop(0)
        cluster.process.send_signal(signal.SIGTERM)
        cluster.wait(0)

    def pause_worker(self):
        # It must hold leases when it stops, and the other worker must be there to take them.
        wait_for(lambda: len(self._all("WorkerActor")) >= 2)
        with self._paused([self._any("WorkerActor")]):
            time.sleep(2 * LEASE_SECONDS)

    def pause_and_forget(self):
        """The first cluster's consolidator and a worker wake to an order to forget an episode."""
        case = self._random.choice(self.until(self._cases_of_tasks))
        paused = [self._all("ConsolidatorActor")[0], self._any("WorkerActor")]
        client = self.client()
        with ThreadPoolExecutor(1) as thread:
            with self._paused(paused):
                forgetting = thread.submit(client.forget, case["id"])
                time.sleep(3 * LEASE_SECONDS)
                if len(self.clusters) > 1:
                    forgetting.result()  # The other cluster has taken the lead.
            self.forgotten[mark_of(case["input"])] = forgetting.result().episodes

    @contextmanager
    def _down(self, name):
        self._servers[name].kill()
        self._servers[name].wait()
        yield
        self._start_server(name)

    @contextmanager
    def _outage(self, part):
        """It lasts until the service has named the part, and at least `outage_seconds`."""
        ends = time.monotonic() + self._outage_seconds
        with self._down(part):
            yield
            self.until(lambda: part in self.client().stats().degraded, 120)
            time.sleep(max(0, ends - time.monotonic()))

    @contextmanager
    def _paused(self, processes):
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _cases_of_tasks(self):
        with suppress(httpx.HTTPError):
            listed = harness.get(f"{self.url}/v1/memory?kind=case&limit=50").raise_for_status()
            return [case for case in listed.json()["items"] if "task" in case["input"]]

    def _all(self, title):
        return wait_for(
            lambda: [each for cluster in self.clusters for each in cluster.titled(title)]
        )

    def _any(self, title):
        return self._random.choice(self._all(title))

    def _start_server(self, name):
        module, ready = SERVERS[name]
        port = self._urls[name].rpartition(":")[2]
        folder = self.folder / "store" if name == "store" else self.folder
        command = [sys.executable, "-m", f"checks.chaos.{module}", port, folder]
        self._servers[name] = self.enter_context(subprocess.Popen(command, cwd=harness.ROOT))
        self.callback(self._servers[name].kill)
        wait_for(lambda: harness.answers(self._urls[name] + ready))

    def _start_cluster(self, home, port):
        cluster = self.enter_context(
            harness.start("serve", "--home", home, "--port", port, *self._flags)
        )
        self.callback(
            lambda: (self.folder / f"{cluster.process.pid}.log").write_text(cluster.stderr)
        )
        cluster.home, cluster.port, cluster.url = home, port, f"http://127.0.0.1:{port}"
        cluster.until(lambda: "Serving on" in cluster.stderr, 280)
        self.clusters.append(cluster)
        self.url = cluster.url
