"""Answers `/metrics`. A namespace is read again only once something has been written to it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple, get_args

from seasoned.core.batching import batched
from seasoned.core.concurrency import together
from seasoned.core.errors import SeasonedError
from seasoned.core.records import Role
from seasoned.loops.consolidator import LOOPS
from seasoned.service.metrics import LedgerFigures, ServiceFigures, StoreFigures
from seasoned.service.tasks import TaskService, probe
from seasoned.storage.artefacts.files import bucket_artefacts

# The ledger and then the store stay under the 10 seconds after which Prometheus gives a scrape up.
_PART_SECONDS = 4.0
_READ_AT_ONCE = 16

_bucket = cache(bucket_artefacts)  # Its client takes long to make.


class Scraper:
    def __init__(self, service: TaskService) -> None:
        self._service = service
        self._ledger, self._store = _Texts(LedgerFigures), _Texts(StoreFigures)

    async def scrape(self) -> bytes:
        """A part that is down is reported as such, and its figures are left out."""
        service, figures = self._service, ServiceFigures()
        revisions, texts = dict[str, int](), list[bytes]()
        asking = asyncio.ensure_future(service.health())

        async def read_ledger() -> None:
            served = (await service.registry.namespaces()).served
            summaries = await service.ledger.summaries(served)
            revisions.update({name: each.revision for name, each in summaries.items()})
            texts.extend(await self._ledger.read(service, revisions))

        async def read_store() -> None:
            await probe(await service.supervision.store())
            # So that a change made behind the ledger's back shows in the end.
            self._store.forget_oldest()
            texts.extend(await self._store.read(service, revisions))

        async def read_bucket() -> None:
            if url := service.settings.adapter_url:
                await asyncio.to_thread(lambda: _bucket(url).probe())

        async def report(part: str, read: Callable[[], Awaitable[None]]) -> None:
            try:
                async with asyncio.timeout(_PART_SECONDS):
                    await read()
            except (SeasonedError, TimeoutError):
                figures.up.add_metric([part], 0)
            else:
                figures.up.add_metric([part], 1)

        await asyncio.gather(report("ledger", read_ledger), report("bucket", read_bucket))
        await report("store", read_store)
        health = await asking
        figures.up.add_metric(["workers"], not (health.fault or health.halts))
        for part in (*get_args(Role), "embedder", "environment", *LOOPS):
            figures.up.add_metric([part], part not in health.degraded_parts)
        figures.workers.add_metric([], health.workers)
        figures.queue_limit.add_metric([], service.settings.ledger.queue)
        return b"".join([figures.text(), *texts])


class _Kept(NamedTuple):
    revision: int | None
    """None if it must be read again whatever the revision."""
    samples: list[bytes]


class _Texts:
    """One kind of figures for each namespace, as the text that Prometheus reads."""

    def __init__(self, kind: type[LedgerFigures | StoreFigures]) -> None:
        self._kind, self._headers = kind, kind().headers()
        self._kept: dict[str, _Kept] = {}

    async def read(self, service: TaskService, revisions: Mapping[str, int]) -> Iterable[bytes]:
        """The revisions must be read first, so that a later write is never taken as included."""
        kept = self._kept = {name: each for name, each in self._kept.items() if name in revisions}

        async def renew(name: str) -> None:
            await (figures := self._kind()).read(service, name)
            kept.pop(name, None)  # It is now the newest.
            kept[name] = _Kept(revisions[name] if figures.lasting else None, figures.samples())

        stale = [n for n, now in revisions.items() if n not in kept or kept[n].revision != now]
        for names in batched(stale, _READ_AT_ONCE):  # A scrape that times out keeps what it read.
            await together(*map(renew, names))
        rows = [each.samples for each in kept.values()]
        return chain.from_iterable(zip(self._headers, *rows, strict=True))

    def forget_oldest(self) -> None:
        for name in list(self._kept)[:1]:
            self._kept[name] = self._kept[name]._replace(revision=None)
