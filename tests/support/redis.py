"""A real redis-server for tests. To use its fixtures, import them into a conftest.py."""

import socket
import subprocess
import time
from urllib.parse import quote

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import program


class RedisProcess:
    """Listens on loopback and syncs every write. It comes back on the same port and data."""

    def __init__(self, folder, *options, password=None):
        self._folder, self._options, self._password = folder, options, password
        self._program, self._process = program("redis-server"), None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"redis://{login}127.0.0.1:{self.port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._process.pid

    def client(self):
        return redis.Redis.from_url(self.url, decode_responses=True, retry=Retry(NoBackoff(), 0))

    def start(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        log = self._folder / "redis.log"
        command = [self._program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always", "--logfile", str(log)]
        command += ["--requirepass", self._password or "", *self._options]
        log.write_text("")
        self._process = subprocess.Popen(command, cwd=self._folder, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        # The log proves that this server holds the port, which an answer from the port would not.
        while "Ready to accept connections" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()}")
            time.sleep(0.01)

    def kill(self):
        """SIGKILL, so that the server has no chance to save anything."""
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.kill()
        self.start()


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisProcess(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(shared_redis):
    """An empty database on a server that tests share."""
    with shared_redis.client() as client:
        client.flushall()
    return shared_redis.url


@pytest.fixture
def redis_server(tmp_path):
    """A server of the test's own, which it may kill and restart."""
    with RedisProcess(tmp_path / "redis") as server:
        yield server
