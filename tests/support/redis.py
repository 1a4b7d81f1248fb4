"""A real redis-server for tests. To use its fixtures, import them into a conftest.py."""

import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from itertools import count
from urllib.parse import quote

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.host import LOOPBACK
from tests.support.programs import program


class RedisProcess:
    """A server that syncs every write. It comes back on the same port and data."""

    _READY = "Ready to accept connections"

    def __init__(self, folder, *options, password=None, certificate=None, host=LOOPBACK):
        """With a `certificate`, a file that holds its key too, the server speaks only TLS."""
        self._folder, self._options, self._password = folder, options, password
        self._program, self._process, self.host = program("redis-server"), None, host
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"redis://{login}{host.address}:{self.port}/0"
        if certificate:
            self.url = f"rediss://{login}{host.address}:{self.port}/0?ssl_ca_certs={certificate}"
            self._options += ("--port", "0", "--tls-port", str(self.port))
            self._options += ("--tls-auth-clients", "no", "--tls-replication", "yes")
            for name in ("cert", "key", "ca-cert"):
                self._options += (f"--tls-{name}-file", str(certificate))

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
        command = [*self.host.prefix, self._program, *self._mode()]
        command += ["--bind", self.host.address, "--port", str(self.port)]
        command += ["--logfile", str(log), "--requirepass", self._password or "", *self._options]
        log.write_text("")
        self._process = subprocess.Popen(command, cwd=self._folder, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        # The log proves that this server holds the port, which an answer from the port would not.
        while self._READY not in log.read_text():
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

    def _mode(self):
        return ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]


class _Forwarder(socketserver.ThreadingTCPServer):
    """Sends each new connection to the port in `target`, as a DNS name or a load balancer does."""

    daemon_threads, request_queue_size = True, 256

    def finish_request(self, client, address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select([client, server], [], [])[0]:
                    if not (data := end.recv(2**16)):
                        return
                    (server if end is client else client).sendall(data)


class ReplicatedRedis:
    """A primary and a replica behind one URL, which follows the primary."""

    def __init__(self, folder):
        self._folders = (folder / str(number) for number in count())
        self._stack = ExitStack()

    def __enter__(self):
        self._forwarder = self._stack.enter_context(_Forwarder(("127.0.0.1", 0), None))
        threading.Thread(target=self._forwarder.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(self._forwarder.shutdown)
        self.url = f"redis://127.0.0.1:{self._forwarder.server_address[1]}/0"
        self.primary = self._start()
        self._forwarder.target = self.primary.port
        self.attach_replica()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def attach_replica(self):
        self.replica = self._start()
        with self.replica.client() as client:  # A flag would outlast its promotion.
            client.replicaof("127.0.0.1", self.primary.port)
        self._await_replica()

    def stop_replicating(self):
        """The replica keeps all that was written so far, and gets nothing further."""
        self._await_replica()
        with self.replica.client() as client:
            client.replicaof("NO", "ONE")

    def fail_over(self):
        """Kill the primary, promote the replica, and give it a new one."""
        self.primary.kill()
        self._promote()
        self.attach_replica()

    def switch_over(self):
        """Swap the two. Open connections stay on the old primary, which is now read-only."""
        self._await_replica()
        old = self.primary
        with old.client() as client:
            client.replicaof("127.0.0.1", self.replica.port)
        self._promote()
        self.replica = old

    def _promote(self):
        with self.replica.client() as client:
            client.replicaof("NO", "ONE")
        self.primary, self._forwarder.target = self.replica, self.replica.port

    def _start(self):
        server = RedisProcess(next(self._folders), "--repl-diskless-sync-delay", "0")
        return self._stack.enter_context(server)

    def _await_replica(self):
        with self.primary.client() as client:
            client.publish("tests", "")  # Replicated, so that WAIT has something to wait for.
            assert any(client.wait(1, 100) for _ in range(300)), "The replica did not catch up."


@pytest.fixture
def replicated_redis(tmp_path):
    with ReplicatedRedis(tmp_path / "redis") as servers:
        yield servers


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
