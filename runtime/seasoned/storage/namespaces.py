"""The service's namespaces and API keys, stored in a ledger queue with a reserved name."""

import asyncio
import hashlib
import math
import secrets
import time
import uuid
from collections.abc import Callable
from typing import ClassVar, TypeVar

from pydantic import BaseModel

from seasoned.core.concurrency import Pace
from seasoned.core.errors import ConflictError, DeposedError, NotFoundError, OutageError
from seasoned.storage.ledger.base import Ledger
from seasoned_client.schemas.service import Key, NewKey

MAX_KEYS = 1000
REGISTRY_QUEUE = "~service"

KEY_TRUSTED_SECONDS = 300
"""How long after a key was found in the ledger it may be accepted without it."""

_KEY_PREFIX = "seasoned-"
_LOCK_SECONDS = 5


class Namespaces(BaseModel):
    DOCUMENT: ClassVar[str] = "namespaces"

    served: list[str] = []
    deleted: dict[str, float] = {}
    """When each was deleted, kept until its data has been removed."""


class Keys(BaseModel):
    DOCUMENT: ClassVar[str] = "keys"

    by_hash: dict[str, Key] = {}


Document = TypeVar("Document", Namespaces, Keys)


class NamespaceRegistry:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._adding = ledger, asyncio.Lock()
        self._found: dict[str, tuple[Key, float]] = {}

    async def namespaces(self) -> Namespaces:
        return await self._read(Namespaces)

    async def add(self, namespace: str, limit: int) -> None:
        def add(known: Namespaces) -> None:
            if namespace in known.deleted:
                raise ConflictError(f"Namespace {namespace!r} is being deleted: try again shortly.")
            if namespace not in known.served:
                if len(known.served) >= limit:
                    raise ConflictError(
                        f"The service is at its limit of {limit:,} namespaces (max_namespaces)."
                    )
                known.served.append(namespace)

        # A new namespace's first requests come together, and only one needs the ledger's lock.
        async with self._adding:
            if namespace not in (await self.namespaces()).served:
                await self._change(Namespaces, add)

    async def remove(self, namespace: str) -> None:
        def revoke(keys: Keys) -> None:
            keys.by_hash = {h: key for h, key in keys.by_hash.items() if key.namespace != namespace}

        def remove(known: Namespaces) -> None:
            known.served = [name for name in known.served if name != namespace]
            known.deleted[namespace] = time.time()

        await self._change(Keys, revoke)
        await self._change(Namespaces, remove)

    async def release(self, namespace: str) -> None:
        """Let a deleted namespace's name be used again."""
        await self._change(Namespaces, lambda known: known.deleted.pop(namespace, None))

    async def keys(self, namespace: str | None = None) -> list[Key]:
        """One namespace's, or all."""
        stored = (await self._read(Keys)).by_hash.values()
        return [key for key in stored if namespace in (None, key.namespace)]

    async def find_key(self, secret: str, patience: float | None = None) -> Key | None:
        """With `patience`, a key that was found lately waits only so many seconds for the ledger,
        and is accepted if that does not answer."""
        if not secret.startswith(_KEY_PREFIX):  # OpenAI's clients always send some key.
            return None
        known, found_at = self._found.get(hashed := _hash(secret), (None, -math.inf))
        trusted = patience is not None and time.monotonic() - found_at < KEY_TRUSTED_SECONDS
        try:
            async with asyncio.timeout(patience if trusted else None):
                keys = await self._read(Keys)
        except (OutageError, TimeoutError):
            if not trusted:
                raise
            return known
        self._drop_revoked(keys)
        if key := keys.by_hash.get(hashed):
            self._found[hashed] = key, time.monotonic()
        return key

    def _drop_revoked(self, keys: Keys) -> None:
        for hashed in self._found.keys() - keys.by_hash.keys():
            del self._found[hashed]

    async def make_key(self, namespace: str) -> NewKey:
        secret = _KEY_PREFIX + secrets.token_urlsafe(32)
        key = Key(id=secrets.token_hex(8), namespace=namespace, created=time.time())

        def add(keys: Keys) -> None:
            if len(keys.by_hash) >= MAX_KEYS:
                raise ConflictError(f"The service is at its limit of {MAX_KEYS:,} keys.")
            keys.by_hash[_hash(secret)] = key

        await self._change(Keys, add)
        return NewKey(**key.model_dump(), key=secret)

    async def revoke_key(self, id: str) -> None:
        def revoke(keys: Keys) -> None:
            kept = {hashed: key for hashed, key in keys.by_hash.items() if key.id != id}
            if len(kept) == len(keys.by_hash):
                raise NotFoundError("There is no key with that id.")
            keys.by_hash = kept

        await self._change(Keys, revoke)

    async def _read(self, shape: type[Document]) -> Document:
        found = await self._ledger.documents(REGISTRY_QUEUE, [shape.DOCUMENT])
        return shape.model_validate_json(found.get(shape.DOCUMENT, "{}"))

    async def _change(self, shape: type[Document], edit: Callable[[Document], object]) -> None:
        """Edit a document, with the queue's leadership as the lock. A late write is fenced out."""
        holder, pace = uuid.uuid4().hex, Pace()
        try:
            async with asyncio.timeout(2 * _LOCK_SECONDS):
                while (
                    fence := await self._ledger.lead(REGISTRY_QUEUE, holder, _LOCK_SECONDS)
                ) is None:
                    await pace.rest(busy=False)
            try:
                edit(document := await self._read(shape))
                body = {shape.DOCUMENT: document.model_dump_json()}
                await self._ledger.publish(REGISTRY_QUEUE, fence, body)
                if isinstance(document, Keys):
                    self._drop_revoked(document)
            finally:
                await self._ledger.resign(REGISTRY_QUEUE, fence)
        except (TimeoutError, DeposedError):
            raise OutageError("The ledger is too busy to change namespaces or keys.") from None


def _hash(secret: str) -> str:
    """A key is 256 random bits, so it needs no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()
