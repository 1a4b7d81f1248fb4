"""The external profile on real Ray nodes, Redis and SeaweedFS, with scripted models.

The head is killed and replaced, and then an API node, while proxied calls and scores flow.
A stand-in takes the Qdrant server's place, and `Traffic` that of Kubernetes's Service.
"""

import json
import os
import socket
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from checks.cluster.nodes import HEAD, Cluster, wait_for
from checks.kubernetes.rendering import ROOT, render
from checks.kubernetes.servers import free_ports, seaweedfs_on_loopback, started
from seasoned.client import Client
from tests.support.redis import RedisProcess

pytestmark = pytest.mark.timeout(3600)

CALLERS, PAUSE_SECONDS = 4, 0.5
CALL_SECONDS = 30
OUTAGE_SECONDS = 70
"""More than the 60 seconds after which a node gives up on a head, by Ray's default."""
PROBE_SECONDS = 5
API = "ServeReplica:seasoned:Api"


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=PROBE_SECONDS, trust_env=False, verify=False).is_success
    return False


def url_of(node):
    return f"http://{HEAD}:{node.proxy_port}"


class Traffic:
    """Calls the ready API nodes by turns, and scores each reply. Nothing is tried twice."""

    def __init__(self, nodes, key):
        self.nodes, self.ready, self._key = nodes, list(nodes), key
        self.phase, self.counts, self.scores = "before", defaultdict(Counter), {}
        self._numbers, self._stopping = count(), threading.Event()

    @contextmanager
    def flowing(self):
        with ThreadPoolExecutor(CALLERS + 1) as threads:
            jobs = [threads.submit(job) for job in (self._probe, *[self._call] * CALLERS)]
            try:
                yield
            finally:
                self._stopping.set()
        for job in jobs:
            job.result()

    def _probe(self):
        """As the chart's readiness probe does."""
        while not self._stopping.wait(PROBE_SECONDS):
            self.ready = [node for node in self.nodes if answers(f"{url_of(node)}/-/healthz")]

    def _call(self):
        headers = {"Authorization": f"Bearer {self._key}"}
        with httpx.Client(headers=headers, timeout=CALL_SECONDS, trust_env=False) as http:
            while not self._stopping.wait(PAUSE_SECONDS):
                number, counts, ready = next(self._numbers), self.counts[self.phase], self.ready
                counts["calls"] += 1
                if not ready:
                    counts["no node was ready"] += 1
                    continue
                try:
                    self._ask(http, url_of(ready[number % len(ready)]), number, counts)
                except httpx.HTTPError as error:
                    counts[repr(error)] += 1

    def _ask(self, http, url, number, counts):
        body = {"model": "stub", "messages": [{"role": "user", "content": f"Is it call{number}?"}]}
        reply = http.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
        counts["answered"] += 1
        score = {"id": reply.json()["id"], "reward": number % 3 / 2}
        receipt = http.post(f"{url}/v1/feedback", json=score).raise_for_status()
        counts["scored"] += 1
        self.scores[receipt.json()["episode"]] = score["reward"]


@pytest.fixture(scope="module")
def service():
    model_port, store_port, head_port = free_ports(3)
    models = f"http://127.0.0.1:{model_port}/any/v1"
    settings = {"model": "stub", "base_url": models, "embed_base_url": models, "concurrency": 4}
    settings |= {"embed_model": "words", "service": {"max_workers": 1}}
    release = render("external", values={"settings": settings})
    secrets = release.environment()
    password, key = secrets["LEDGER_PASSWORD"], secrets["SEASONED_API_KEY"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for sockets.
        for name in "model_server", "store_server", "bucket":
            (folder / name).mkdir()
        (folder / "model_server/calm").touch()
        for name, port in ("model_server", model_port), ("store_server", store_port):
            command = sys.executable, "-m", f"checks.chaos.{name}", port, folder / name
            variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
            stack.enter_context(started(folder / name, *command, env=variables))
        command, ready, bucket_port = seaweedfs_on_loopback(release, folder / "bucket")
        variables = release.environment("seaweedfs")
        stack.enter_context(started(folder / "bucket", *command, ready=ready, env=variables))
        ledger, gcs = (
            stack.enter_context(RedisProcess(folder / name, password=password))
            for name in ("ledger", "gcs")
        )
        nobody = stack.enter_context(socket.socket())
        nobody.bind(("127.0.0.1", 0))
        variables = {
            "SEASONED_REDIS_URL": ledger.url,
            "SEASONED_QDRANT_URL": f"http://127.0.0.1:{store_port}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{bucket_port}",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{nobody.getsockname()[1]}/",
            # Every node shares this machine's cores.
            "RAY_enable_metrics_collection": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_worker_niceness": "0",
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
            "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60",
            "RAY_task_events_report_interval_ms": "0",
            "RAY_raylet_report_resources_period_milliseconds": "1000",
            "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
            "REPORTER_UPDATE_INTERVAL_MS": "600000",
        }
        cluster = stack.enter_context(Cluster(release, folder, variables))

        def start_head():
            return cluster.start_head(f"127.0.0.1:{gcs.port}", password)

        head = start_head()
        apis = [cluster.add_node(0, "api") for _ in range(release.groups["api"]["replicas"])]
        workers = cluster.add_node(1)
        cluster.deploy(release.serve_config | {"http_options": {"host": HEAD, "port": head_port}})
        wait_for(lambda: all(answers(f"{url_of(node)}/readyz") for node in apis))
        client = stack.enter_context(Client(url_of(apis[0]), key=key, patience=300))
        parts = {"head": head, "apis": apis, "workers": workers, "start_head": start_head}
        yield SimpleNamespace(cluster=cluster, client=client, key=key, **parts)


def tasks(numbers):
    answers = "billing", "shipping"
    return [
        {"id": f"{n}", "input": f"about {answers[n % 2]} task{n}", "expected": answers[n % 2]}
        for n in numbers
    ]


def get(service, path):
    headers = {"Authorization": f"Bearer {service.key}"}
    reply = httpx.get(url_of(service.apis[0]) + path, headers=headers, timeout=60, trust_env=False)
    return reply.raise_for_status().text


def episodes(service):
    rows = map(json.loads, get(service, "/v1/memory/export").splitlines())
    return [row["episode"] for row in rows if "episode" in row]


def test_a_version_that_the_head_fits_reaches_a_worker_on_another_node(service):
    client, fitted = service.client, 'seasoned_learner_failed{learner="head",'
    list(client.wait(client.submit(tasks(range(24)))))
    wait_for(lambda: fitted in get(service, "/metrics"), 300)
    assert 'seasoned_up{part="bucket"} 1.0' in get(service, "/metrics")
    list(client.wait(client.submit(tasks(range(24, 32)))))
    assert service.head.runs("ConsolidatorActor") and service.workers.runs("WorkerActor")

    def proposers():
        reads = (read for episode in episodes(service) for read in episode.get("reads", ()))
        return {each["learner"] for read in reads for each in read.get("proposed", ())}

    wait_for(lambda: "head" in proposers(), 60)


def test_calls_are_answered_and_no_score_is_lost_without_the_head_or_an_api_node(service):
    client, apis = service.client, service.apis
    replicas, traffic = [node.runs(API) for node in apis], Traffic(apis, service.key)
    assert [len(each) for each in replicas] == [1, 1] and not service.head.runs(API)
    with traffic.flowing():
        time.sleep(10)
        traffic.phase = "without the head"
        service.head.kill()
        queued = client.submit(tasks(range(32, 40)))
        time.sleep(OUTAGE_SECONDS)
        assert all(answers(f"http://{node.address}:{node.agent_port}/api/healthz") for node in apis)

        traffic.phase, began = "while a new head starts", time.monotonic()
        service.start_head()
        wait_for(lambda: not client.stats().halted, 600)
        print(f"\nThe supervisor was back {time.monotonic() - began:.0f} s after the head's start.")
        assert {task.status for task in client.wait(queued)} <= {"succeeded", "failed"}
        assert [node.runs(API) for node in apis] == replicas

        traffic.phase = "without an API node"
        apis[1].kill()
        time.sleep(20)
    for phase, counts in traffic.counts.items():
        print(phase, dict(counts))

    def lost():
        stored = {episode["id"]: episode.get("reward") for episode in episodes(service)}
        return [id for id, reward in traffic.scores.items() if stored.get(id) != reward]

    wait_for(lambda: not client.stats().behind["admission"], 300)
    print(f"Lost: {len(lost())} of {len(traffic.scores)} acknowledged scores.")
    assert not lost()
    counts = traffic.counts["without the head"] + traffic.counts["while a new head starts"]
    assert min(counts["answered"], counts["scored"]) >= 0.99 * counts["calls"] > 0
    # Callers reach a dead node until its probe fails.
    counts = traffic.counts["without an API node"]
    assert counts["calls"] - counts["answered"] <= CALLERS * (1 + PROBE_SECONDS / PAUSE_SECONDS)
    assert counts["answered"] > counts["calls"] / 2
