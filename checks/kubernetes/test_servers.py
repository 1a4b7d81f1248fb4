"""Redis and SeaweedFS, started by the chart's own commands and asked by its own probes."""

import os
from pathlib import Path

import pytest
import redis

from checks.kubernetes.rendering import Refused, render, run, tool
from checks.kubernetes.servers import free_ports, started


@pytest.fixture(scope="module")
def release():
    return render("gpu")


def local(words, folder):
    return [word.replace("/data", str(folder)) for word in words]


def probe(release, pod, kind, old, new):
    """Runs the probe's script in the pod's environment, with `old` in it replaced."""
    *shell, script = release.container(pod)[kind]["exec"]["command"]
    path = os.pathsep.join([str(Path(tool("weed")).parent), os.environ["PATH"]])
    variables = [f"{name}={value}" for name, value in release.environment(pod).items()]
    return lambda: run("env", f"PATH={path}", *variables, *shell, script.replace(old, new))


def test_redis_is_durable_and_wants_its_password(release, tmp_path):
    [port] = free_ports(1)
    command = [*local(release.command("redis"), tmp_path), "--bind", "127.0.0.1", "--port", port]
    ready = probe(release, "redis", "readinessProbe", "redis-cli", f"redis-cli -p {port}")
    url = release.environment()["SEASONED_REDIS_URL"]
    url = url.replace("seasoned-redis:6379", f"127.0.0.1:{port}")
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    with started(tmp_path, *command, ready=ready):
        with redis.Redis.from_url(url, decode_responses=True) as client:
            assert client.config_get(*wanted) == wanted
        assert "NOAUTH" in run("redis-cli", "-p", port, "ping")


def test_seaweedfs_makes_the_bucket_and_wants_its_keys(release, tmp_path):
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [*local(release.command("seaweedfs"), tmp_path), "-s3.ip.bind=127.0.0.1"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    master = f"{ports['master.port']}.{ports['master.port.grpc']}"
    ready = probe(release, "seaweedfs", "startupProbe", "9333", master)

    ray = release.environment()
    keys = f"{ray['AWS_ACCESS_KEY_ID']}:{ray['AWS_SECRET_ACCESS_KEY']}"
    signed = ["--aws-sigv4", f"aws:amz:{ray['AWS_REGION']}:s3", "--user", keys]
    signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]

    def curl(path, *options):
        url = f"http://127.0.0.1:{ports['s3.port']}{path}"
        return run(
            "curl", "-fsS", "--noproxy", "*", "--retry", 9, "--retry-connrefused", *options, url
        )

    file = (
        release.serve_config["applications"][0]["args"]["adapter_url"].removeprefix("s3:/") + "/a"
    )
    with started(tmp_path, *command, ready=ready, env=release.environment("seaweedfs")):
        curl(release.container("seaweedfs")["readinessProbe"]["httpGet"]["path"])
        curl(file, *signed, "--request", "PUT", "--data-binary", "weights")
        ready()  # As after a restart.
        assert curl(file, *signed) == "weights"
        with pytest.raises(Refused, match="403"):
            curl(file)
