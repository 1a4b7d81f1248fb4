"""The ledger's Redis server: the connection, its checks, and the script that makes each call."""

import asyncio
import json
import logging
import math
import re
import socket
import struct
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from seasoned.core.documents import LOST_WRITES
from seasoned.core.errors import HaltError, InputError, OutageError, SeasonedError
from seasoned.core.records import FORMAT_VERSION
from seasoned.core.sentinel_url import SentinelUrl, names_sentinels
from seasoned.core.settings import LedgerLimits
from seasoned.storage.ledger import common
from seasoned.storage.ledger.redis_sentinel import SentinelPool

log = logging.getLogger(__name__)

CONNECTIONS = 32
CALL_SECONDS = 30
"""For one call, with its wait for a connection and all its retries."""
RECEIPT_SECONDS = 4 * CALL_SECONDS
"""How long a call that is sent again is known as a repeat."""
WAIT_SECONDS = 6.0
"""For the replicas, on each of a call's tries. All four fit in CALL_SECONDS."""
PRUNING_PAUSE_SECONDS = 1.0
"""After a full server had nothing to prune, so that each refused call does not scan it again."""

FORMAT_KEY = "seasoned:format"
EARLIER_FORMATS = tuple(map(str, range(1, FORMAT_VERSION)))
QUEUE_KEYS = (
    *("state", "rows", "bodies", "results", "open", "ready", "timed", "ended"),
    *("journal", "documents", "usage", "receipts", "receipt-times", "errors", "overwritten"),
    *("slips", "slip-keys", "slip-times", "writers"),
)
"""In the order in which lua/queue.lua names them."""

_LUA = files("seasoned.storage.ledger").joinpath("lua")
SCRIPT = "\n".join(
    _LUA.joinpath(f"{part}.lua").read_text(encoding="utf-8")
    for part in ("queue", "tasks", "journal", "ttl_entries", "rows", "losses", "once")
)
_SUMMARIES = _LUA.joinpath("summaries.lua").read_text(encoding="utf-8")


class LastWrite(NamedTuple):
    """The latest write to a queue that a client has seen. See lua/losses.lua."""

    writer: str = ""
    serial: int = 0


class FullError(OutageError):
    """The server is at its `maxmemory`."""


class UnreplicatedError(exceptions.RedisError):
    """Too few replicas confirmed a call in time."""


_with_retries = retry(
    retry=retry_if_exception_type(
        (
            exceptions.ConnectionError,
            exceptions.TimeoutError,
            exceptions.ReadOnlyError,
            UnreplicatedError,
        )
    ),
    stop=stop_after_attempt(4),
    wait=wait_random_exponential(0.1, max=1),
    after=lambda tried: tried.args[0].doubt_primary(),
    reraise=True,
)


class RedisServer:
    def __init__(self, url: str, limits: LedgerLimits) -> None:
        pool, self._place, self._passwords = _open_pool(url)
        self._sentinels = pool.sentinels if isinstance(pool, SentinelPool) else None
        self._client = Redis.from_pool(pool)
        # With either first line a replica refuses even reads, which would be stale there.
        self._script = self._client.register_script(f"#!lua flags=allow-oom\n{SCRIPT}")
        self._script_if_room = self._client.register_script(f"#!lua\n{SCRIPT}")
        self._summaries = self._client.register_script(_SUMMARIES)
        self._limits = limits
        bounds = {"prune_batch": common.PRUNE_BATCH, "receipt_seconds": RECEIPT_SECONDS}
        self._bounds = json.dumps(
            limits.model_dump() | bounds | {"lost_writes_document": LOST_WRITES}
        )
        self._checked = False
        self._id = uuid4().hex
        self._seen: dict[str, LastWrite] = {}
        self._replicas_lag = False
        self._next_pruning = -math.inf

    async def call(self, queue: str, name: str, *arguments: object, suffix: str = "") -> Any:
        """Run one of the script's `calls` on a queue, atomically and at most once.

        It runs on a full server too, since only finishing the work in hand can free memory.
        With a `suffix`, it runs on the copies of the queue's keys that end so.
        """
        return await self._call(self._script, queue, name, arguments, suffix)

    async def call_if_room(self, queue: str, name: str, *arguments: object) -> Any:
        """The same for a call that brings new work. A full server is pruned, or refuses it."""
        while True:
            try:
                return await self._call(self._script_if_room, queue, name, arguments)
            except FullError:
                if not await self._prune():
                    raise

    async def _prune(self) -> bool:
        """Drop a batch of each queue's results and TTL entries that are past their limits."""
        if time.monotonic() < self._next_pruning:
            return False
        if not sum([await self.call(queue, "prune") for queue in await self.queues()]):
            self._next_pruning = time.monotonic() + PRUNING_PAUSE_SECONDS
            return False
        return True

    async def _call(
        self,
        script: AsyncScript,
        queue: str,
        name: str,
        arguments: tuple[object, ...],
        suffix: str = "",
    ) -> Any:
        keys = _keys(queue, suffix)
        request = [name, uuid4().hex, json.dumps(arguments, ensure_ascii=False), self._bounds]
        async with self._reach():
            verdict, value = await self._send(script, keys, request)
            while verdict == "lost_writes":
                log.error(
                    "Redis at %s has lost writes of %r, as after a failover or a restart from an "
                    "older file. Work goes on. Repeat any recent forget, rollback or change of "
                    "keys, and set ledger.replicas to prevent this.",
                    *(self._place, queue),
                )
                verdict, value = await self._send(script, keys, request)
        match verdict:
            case "id_taken":
                raise common.id_taken(value)
            case "queue_full":
                raise common.queue_full(queue, self._limits.queue)
            case "journal_full":
                raise common.journal_full(queue, value, self._limits)
            case "deposed":
                raise common.deposed(queue)
        return value

    async def queues(self) -> list[str]:
        # Scan for them: a script writes only its own queue's keys, so none can keep a list.
        prefix, suffix = "seasoned:{", "}:state"
        async with self._reach():
            keys = await self._scan(f"{prefix}*{suffix}")
        return sorted(key.removeprefix(prefix).removesuffix(suffix) for key in keys)

    async def summaries(self, queues: Sequence[str]) -> list[list[int]]:
        async with self._reach():
            found = await self._summarize([_key(queue, "state") for queue in queues])
        return list(json.loads(found))

    async def close(self) -> None:
        if self._sentinels:
            await self._sentinels.close()
        await self._client.aclose()

    def doubt_primary(self) -> None:
        """After a failed try, so that the next one goes where the sentinels say by then."""
        if self._sentinels:
            self._sentinels.doubt()

    @_with_retries
    async def _scan(self, pattern: str) -> set[str]:
        return {key async for key in self._client.scan_iter(pattern, count=1000)}

    @_with_retries
    async def _summarize(self, keys: list[str]) -> Any:
        async with self._leaving_a_replica():
            return await self._summaries(keys)

    @_with_retries
    async def _send(
        self, script: AsyncScript, keys: list[str], request: list[str]
    ) -> tuple[str, Any]:
        """Retried here and not by redis-py, since each try must carry the latest write seen."""
        async with self._leaving_a_replica():
            if self._replicas_lag:  # Otherwise each failed call would take effect all the same.
                await self._replicated()
            arguments = [*request, self._id, *self._seen.get(keys[0], LastWrite())]
            verdict, value, last_write = await self._evaluate(script, keys, arguments)
        if last_write is None or not keys[0].endswith("}:state"):  # No queue, or a copy of one.
            self._seen.pop(keys[0], None)
        elif last_write[1] > self._seen.get(keys[0], LastWrite()).serial:
            self._seen[keys[0]] = LastWrite(*last_write)
        return verdict, value

    @asynccontextmanager
    async def _leaving_a_replica(self) -> AsyncIterator[None]:
        """After a failover the URL leads to the new primary, but open connections do not."""
        try:
            yield
        except exceptions.ReadOnlyError:
            await self._client.connection_pool.disconnect(inuse_connections=False)
            raise

    async def _evaluate(self, script: AsyncScript, keys: list[str], arguments: list[Any]) -> Any:
        if not self._limits.replicas:
            return await script(keys, arguments)
        command = ("EVALSHA", script.sha, len(keys), *keys, *arguments)
        try:
            return await self._replicated(command)
        except exceptions.NoScriptError:
            await self._client.script_load(script.script)
            return await self._replicated(command)

    async def _replicated(self, command: tuple[object, ...] = ("PING",)) -> Any:
        """The command's reply, once the replicas have all that it wrote or may have read."""
        needed = self._limits.replicas
        async with self._client.pipeline(transaction=False) as pipeline:
            pipeline.execute_command(*command)
            # WAIT covers only its own connection's writes. A PUBLISH is one that costs no disk.
            pipeline.publish("seasoned:wait", "")
            pipeline.wait(needed, int(WAIT_SECONDS * 1000))
            replies = await pipeline.execute(raise_on_error=False)
        if error := next((each for each in replies if isinstance(each, Exception)), None):
            demoted = str(error).startswith(("WAIT cannot be used with replica", "UNBLOCKED"))
            raise exceptions.ReadOnlyError(str(error)) if demoted else error
        reply, _, confirmed = replies
        self._replicas_lag = confirmed < needed
        if self._replicas_lag:
            raise UnreplicatedError(
                f"only {confirmed} of the {needed} replicas that ledger.replicas asks for answered"
            )
        return reply

    @asynccontextmanager
    async def _reach(self) -> AsyncIterator[None]:
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            async with asyncio.timeout(CALL_SECONDS):
                if not self._checked:
                    await self._check()
                yield
        except UnicodeEncodeError as error:
            raise common.not_unicode() from error
        except (exceptions.RedisError, OSError) as error:
            raise self._explain(error) from None
        finally:
            # redis-py uses `wait_for`, which in Python 3.11 can swallow a cancellation.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError

    @_with_retries
    async def _check(self) -> None:
        # Read first, so that a server that is out of memory can still be read and cleared.
        found: object = await self._client.get(FORMAT_KEY)
        found = found or await self._client.set(FORMAT_KEY, FORMAT_VERSION, nx=True, get=True)
        if found in EARLIER_FORMATS:  # The script brings each queue up to date as it is used.
            with suppress(exceptions.OutOfMemoryError):
                await self._client.set(FORMAT_KEY, FORMAT_VERSION)
        elif found not in (None, str(FORMAT_VERSION)):
            raise common.wrong_format(self._place, found)
        if not self._checked:  # Several first calls may have got here together.
            self._checked = True
            with suppress(exceptions.ResponseError):  # Hosted servers may withhold INFO.
                self._warn_of_losses(await self._client.info())

    def _warn_of_losses(self, info: dict[str, Any]) -> None:
        if info.get("aof_enabled") == 0:
            log.warning(
                "Redis at %s has its append-only file off, so a restart loses tasks and results: "
                "set appendonly yes and appendfsync always.",
                self._place,
            )
        if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
            log.warning(
                "Redis at %s evicts keys when it is full, which can damage the ledger: "
                "set maxmemory-policy noeviction.",
                self._place,
            )

    def _explain(self, error: Exception) -> SeasonedError:
        if isinstance(error, exceptions.AuthenticationError):
            return HaltError(
                f"Redis at {self._place} refused the login: check the password in --redis-url."
            )
        if isinstance(error, exceptions.ReadOnlyError):
            hint = "--redis-url must name the primary"
            if self._sentinels:
                hint = "the sentinels have yet to name the new primary"
            return OutageError(f"Redis at {self._place} is a read-only replica: {hint}.")
        if isinstance(error, exceptions.OutOfMemoryError):
            return FullError(
                f"Redis at {self._place} is full, and takes no new work: raise its maxmemory, or "
                "lower ledger.results or unscored_days."
            )
        cause = " ".join(str(error).split()) or f"no answer within {CALL_SECONDS} seconds"
        for password in sorted(self._passwords, key=len, reverse=True):
            cause = cause.replace(password, "***")
        return OutageError(f"The ledger at {self._place} cannot be used: {cause.rstrip('.')}.")


def _key(queue: str, name: str) -> str:
    return f"seasoned:{{{queue}}}:{name}"


def _keys(queue: str, suffix: str) -> list[str]:
    return [_key(queue, name + suffix) for name in QUEUE_KEYS]


async def _prepare(connection: Any) -> None:
    """Have a closed connection drop what it has not delivered.

    The kernel would go on sending it, so a call that was given up during a network partition
    would take effect when that ends: a claim that nobody holds, or a charge that is sent twice.
    """
    opened = connection._writer.get_extra_info("socket")
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    await connection.on_connect()


def _open_pool(url: str) -> tuple[BlockingConnectionPool, str, list[str]]:
    """The pool, still unconnected, the server's address with no login in it, and the passwords."""
    defaults: dict[str, Any] = {
        "max_connections": CONNECTIONS,
        "timeout": None,
        "protocol": 2,
        "decode_responses": True,
        "socket_timeout": CALL_SECONDS / 3,
        "retry": Retry(NoBackoff(), retries=0),
        "redis_connect_func": _prepare,
    }
    if names_sentinels(url):
        sentinels = SentinelUrl.parse(url)
        return SentinelPool(sentinels, **defaults), sentinels.place, sentinels.passwords
    try:
        parts = urlsplit(url)
        # A bare / ? or # in a password would make part of it the host, and send the rest there.
        if parts.scheme != "unix" and not (
            parts.hostname
            and re.fullmatch(r"/?\d*", parts.path)
            and "@" not in parts.query + parts.fragment
        ):
            raise ValueError
        pool = BlockingConnectionPool.from_url(url, **defaults)
        pool.make_connection()  # type: ignore[no-untyped-call]  # Rejects unknown options.
    except (ValueError, TypeError, exceptions.RedisError):
        raise InputError(
            "--redis-url must look like redis://:PASSWORD@HOST:6379/0, with punctuation in the "
            "password percent-encoded and no unknown options."
        ) from None
    place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    password = pool.connection_kwargs.get("password")
    return pool, place, [password] if password else []
