"""Redis and SeaweedFS, started by the chart's own commands and asked by its own probes."""

import pytest
import redis

from checks.kubernetes.rendering import Refused, render, run
from checks.kubernetes.servers import free_ports, local, probe, seaweedfs_on_loopback, started


@pytest.fixture(scope="module")
def release():
    return render("gpu")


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
    command, ready, port = seaweedfs_on_loopback(release, tmp_path)
    ray = release.environment()
    keys = f"{ray['AWS_ACCESS_KEY_ID']}:{ray['AWS_SECRET_ACCESS_KEY']}"
    signed = ["--aws-sigv4", f"aws:amz:{ray['AWS_REGION']}:s3", "--user", keys]
    signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]

    def curl(path, *options):
        url = f"http://127.0.0.1:{port}{path}"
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
