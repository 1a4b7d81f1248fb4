"""The external profile on real Ray nodes, Redis and SeaweedFS, in network namespaces.

The chaos run's servers stand in for the models and Qdrant. `url` stands in for the Service.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

import httpx

from checks.chaos.evidence import ROLES
from checks.chaos.workload import Workload
from checks.cluster.network import HUB, Network
from checks.cluster.nodes import Cluster, wait_for
from checks.kubernetes.rendering import ROOT, render
from checks.kubernetes.servers import free_ports, seaweedfs_locally, started
from seasoned.client import Client
from tests.support.redis import RedisProcess
from tests.support.sentinel import WatchedRedis

PROBE_SECONDS = 5
API = "ServeReplica:seasoned:Api"
# Every node shares this machine's cores, so Ray reports less, and waits longer for a start.
_THRIFTY = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
}


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, timeout=PROBE_SECONDS, trust_env=False, verify=False).is_success
    return False


class ClusterRig(Workload):
    def __init__(self, folder, settings, cores, failover=False):
        """`cores` has a number for each CPU node. With `failover`, the ledger has sentinels."""
        super().__init__(folder, Random(0))
        self._turns, self._stopping = count(), threading.Event()
        self._ready, self._client = [], None
        try:
            self.network = self.enter_context(Network())
            variables = self._start_servers(settings, failover)
            self._start_ray(variables, cores)
        except BaseException:
            self.close()
            raise

    @property
    def url(self):
        """The ready nodes' by turns. If none is ready, calls go to the head, which refuses them."""
        ready = self._ready
        return ready[next(self._turns) % len(ready)] if ready else f"http://{self.head.address}:1"

    def client(self):
        return self._client

    def start_head(self):
        """On a busy machine Ray's start may time out. KubeRay would start another pod, too."""
        start = partial(self.cluster.start_head, f"{HUB.address}:{self._gcs_port}", self._password)
        try:
            self.head = start()
        except AssertionError:
            print("The head did not start, and is started once more.")
            self.cluster.nodes[-1].kill()
            self.head = start()

    def head_is_live(self):
        """Runs the chart's liveness probe."""
        _, *arguments, script = self.release.container("head")["livenessProbe"]["exec"]["command"]
        script = script.replace("52365", str(self.head.agent_port))
        script = script.replace('"seasoned-gcs", 6379', f'"{HUB.address}", {self._gcs_port}')
        command = [*self.head.host.prefix, sys.executable, *arguments, script]
        return subprocess.run(command, capture_output=True).returncode == 0

    def _start_servers(self, settings, failover):
        model_port, store_port = free_ports(2)
        models = f"http://{HUB.address}:{model_port}"
        ours = {role: {"model": "stub", "base_url": f"{models}/{role}/v1"} for role in ROLES}
        ours |= {"model": None, "base_url": None, "ledger": {"replicas": int(failover)}}
        ours |= {"embed_model": "words", "embed_base_url": f"{models}/embedder/v1"}
        ours |= {"parammem": {"model": "stub", "base_url": f"{models}/parammem/v1"}}
        self.release = release = render("external", values={"settings": ours | settings})
        secrets, folder = release.environment(), self.folder
        self._password, self.key = secrets["LEDGER_PASSWORD"], secrets["SEASONED_API_KEY"]

        self.calm_models()
        paths = {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        for name in "store", "bucket":
            (folder / name).mkdir()
        for module, port, own in ("model", model_port, ""), ("store", store_port, "store"):
            command = "-m", f"checks.chaos.{module}_server", port, folder / own, HUB.address
            server = started(folder / own, sys.executable, *command, env=os.environ | paths)
            self.enter_context(server)
        command, ready, bucket_port = seaweedfs_locally(release, folder / "bucket", HUB.address)
        variables = release.environment("seaweedfs")
        self.enter_context(started(folder / "bucket", *command, ready=ready, env=variables))

        gcs = self.enter_context(RedisProcess(folder / "gcs", password=self._password, host=HUB))
        self._gcs_port = gcs.port
        self.redis_hosts = self.network.add_host(), self.network.add_host()
        if failover:
            passwords = self._password, self._password
            watched = WatchedRedis(folder / "redis", *passwords, *self.redis_hosts)
            self.redis = self.enter_context(watched)
            self.redis.await_sentinels()
        else:
            alone = RedisProcess(
                folder / "redis", password=self._password, host=self.redis_hosts[0]
            )
            self.redis = self.enter_context(alone)
        return paths | {
            "SEASONED_REDIS_URL": self.redis.url() if failover else self.redis.url,
            "SEASONED_QDRANT_URL": f"http://{HUB.address}:{store_port}",
            "AWS_ENDPOINT_URL_S3": f"http://{HUB.address}:{bucket_port}",
        }

    def _start_ray(self, variables, cores):
        # Ray's sockets need a short path. Its logs are kept with the test's other files.
        short = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.callback(_keep_logs, short, self.folder / "ray")
        cluster = Cluster(self.release, short, variables | _THRIFTY, self.network.add_host)
        self.cluster = self.enter_context(cluster)
        self.start_head()
        self.apis = [
            cluster.add_node(0, "api") for _ in range(self.release.groups["api"]["replicas"])
        ]
        self.cpus = [cluster.add_node(each) for each in cores]
        cluster.deploy(self.release.serve_config)
        wait_for(lambda: all(answers(f"{node.url}/readyz") for node in self.apis))
        self._probe()
        (probing := threading.Thread(target=self._keep_probing)).start()
        self.callback(probing.join)
        self.callback(self._stopping.set)
        self._client = self.enter_context(Client(self.apis[0].url, key=self.key, patience=120))

    def _probe(self):
        """As the chart's readiness probe does."""
        urls = [node.url for node in (*self.apis, *self.cpus)]
        self._ready = [url for url in urls if answers(f"{url}/-/healthz")]

    def _keep_probing(self):
        while not self._stopping.wait(PROBE_SECONDS):
            self._probe()


def _keep_logs(source, target):
    target.mkdir()
    for log in *source.glob("*.log"), *source.glob("ray/session_2*/logs"):
        shutil.move(log, target / "-".join(log.relative_to(source).parts))
