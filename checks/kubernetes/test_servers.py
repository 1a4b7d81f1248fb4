"""Redis and SeaweedFS, started by the chart's own commands and asked by its own probes."""

import boto3
import pytest
import redis

from checks.kubernetes.rendering import Refused, render, run
from checks.kubernetes.servers import free_ports, local, probe, seaweedfs_locally, started
from seasoned.core.errors import OutageError
from seasoned.storage.artefacts.files import bucket_artefacts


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


@pytest.fixture(scope="module")
def seaweedfs(release, tmp_path_factory):
    """Its startup probe and its port."""
    command, ready, port = seaweedfs_locally(release, folder := tmp_path_factory.mktemp("bucket"))
    with started(folder, *command, ready=ready, env=release.environment("seaweedfs")):
        yield ready, port


def test_seaweedfs_makes_the_bucket_and_wants_its_keys(release, seaweedfs):
    (ready, port), ray = seaweedfs, release.environment()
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
    curl(release.container("seaweedfs")["readinessProbe"]["httpGet"]["path"])
    curl(file, *signed, "--request", "PUT", "--data-binary", "weights")
    ready()  # As after a restart.
    assert curl(file, *signed) == "weights"
    with pytest.raises(Refused, match="403"):
        curl(file)


@pytest.mark.parametrize("last", ["adapter_config.json", "head.json"])
def test_any_learners_version_is_read_back_once_it_is_whole(release, seaweedfs, monkeypatch, last):
    variables = release.environment() | {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{seaweedfs[1]}"}
    for name in filter(lambda name: name.startswith("AWS_"), variables):
        monkeypatch.setenv(name, variables[name])
    artefacts, files = bucket_artefacts(f"s3://seasoned/{last}"), {"z": b"1", last: b"2"}
    artefacts.put("a/v1", files)
    assert artefacts.get("a/v1") == files
    # What a writer leaves when it is killed.
    boto3.Session().client("s3").put_object(Bucket="seasoned", Key=f"{last}/a/v2/z", Body=b"1")
    with pytest.raises(OutageError, match="There is no adapter a/v2"):
        artefacts.get("a/v2")
