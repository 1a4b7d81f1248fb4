"""Real Redis sentinels for tests, around the servers of redis.py."""

import time
from contextlib import ExitStack
from itertools import count
from urllib.parse import quote

from tests.support.host import LOOPBACK
from tests.support.redis import RedisProcess

SERVICE = "ledger"
NEVER = 3_600_000
"""In milliseconds. A busy machine must not look like a dead primary."""


class SentinelProcess(RedisProcess):
    _READY = "+monitor master"

    def __init__(self, folder, primary, primary_password=None, **options):
        super().__init__(folder, **options)
        lines = [
            f"sentinel monitor {SERVICE} {primary.host.address} {primary.port} 1",
            f"sentinel down-after-milliseconds {SERVICE} {NEVER}",
            f"sentinel failover-timeout {SERVICE} 3000",
        ]
        if primary_password:
            lines.append(f'sentinel auth-pass {SERVICE} "{primary_password}"')
        folder.mkdir(parents=True)
        (folder / "sentinel.conf").write_text("\n".join(lines))

    def command(self, *words):
        with self.client() as client:
            return client.execute_command(*words)

    def named_port(self):
        return int(self.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1])

    def _mode(self):
        return [str(self._folder / "sentinel.conf"), "--sentinel"]


def sentinel_url(sentinels, password, sentinel_password, path=SERVICE):
    hosts = ",".join(f"{each.host.address}:{each.port}" for each in sentinels)
    login, query = quote(password, safe=""), quote(sentinel_password, safe="")
    return f"redis+sentinel://:{login}@{hosts}/{path}?sentinel_password={query}"


class WatchedRedis:
    """A primary, a replica and three sentinels, which fail over only when a test lets them."""

    def __init__(self, folder, password, sentinel_password, first=LOOPBACK, others=LOOPBACK):
        """The first primary runs on the host `first`."""
        self._first, self._others = first, others
        self._folders = (folder / str(number) for number in count())
        self._password, self._sentinel_password = password, sentinel_password
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as self._stack:
            self.primary = self._start(self._first)
            self.attach_replica()
            self.sentinels = [self.add_sentinel(self._password) for _ in range(3)]
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def url(self, *sentinels, path=SERVICE):
        passwords = self._password, self._sentinel_password
        return sentinel_url(sentinels or self.sentinels, *passwords, path)

    def add_sentinel(self, primary_password=None):
        """Without the password it hears of no failover, as if it were cut off."""
        options = {"password": self._sentinel_password, "host": self._others}
        sentinel = SentinelProcess(next(self._folders), self.primary, primary_password, **options)
        self._stack.enter_context(sentinel)
        # They meet sooner, and a pause on a busy machine does not suspend them for 30 seconds.
        sentinel.command(
            "SENTINEL", "DEBUG", "publish-period", 200, "info-period", 200, "tilt-trigger", NEVER
        )
        return sentinel

    def attach_replica(self):
        self.replica = self._start(self._others)
        with self.replica.client() as client:
            client.replicaof(self.primary.host.address, self.primary.port)
            _wait_for(lambda: client.info("replication")["master_link_status"] == "up")

    def await_sentinels(self):
        """Until each knows the replica and the other two."""

        def acquainted(sentinel):
            with sentinel.client() as client:
                state = client.sentinel_masters()[SERVICE]
            return (state["num-slaves"], state["num-other-sentinels"]) == (1, 2)

        _wait_for(lambda: all(map(acquainted, self.sentinels)))

    def fail_over(self):
        """Let the sentinels replace a primary that was killed or cut off. Add a new replica."""
        first = self.sentinels[0]  # Only one calls the election, so that the vote is never split.
        first.command("SENTINEL", "SET", SERVICE, "down-after-milliseconds", 1000)
        _wait_for(lambda: all(each.named_port() == self.replica.port for each in self.sentinels))
        first.command("SENTINEL", "SET", SERVICE, "down-after-milliseconds", NEVER)
        self.primary = self.replica
        self.attach_replica()

    def cut_off_primary(self):
        """It goes on serving clients, but the sentinels can neither see it nor demote it."""
        denied = ("-ping", "-info", "-slaveof", "-replicaof")
        with self.primary.client() as client:
            client.execute_command("ACL", "SETUSER", "default", *denied)

    def _start(self, host):
        options = ("--repl-diskless-sync-delay", "0", "--masterauth", self._password)
        server = RedisProcess(next(self._folders), *options, password=self._password, host=host)
        return self._stack.enter_context(server)


def _wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "The servers did not settle."
        time.sleep(0.05)
