"""Deleting turns that were never scored, and whatever is past the retention period."""

import time

from seasoned.core.documents import RECALL_RECORDS, SWEPT, SWEPT_RESULTS
from seasoned.core.plugins import DEFAULT_LEARNERS
from seasoned.core.records import Case, Episode, Lesson, Outcome
from seasoned.core.settings import Settings
from seasoned.experience.entries import AWAITED, item_of, read_id
from seasoned.experience.provenance.erasure import (
    blank_results,
    drop_evaluations,
    erase_unanswered,
    evaluation_queues,
    unanswered,
)
from seasoned.experience.provenance.lineage import Lineage
from seasoned.experience.provenance.withdrawal import forgotten_result
from seasoned.experience.registry import Registry, amend
from seasoned.experience.resources import Resources
from seasoned.experience.segments import delete_segments
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.purge import delete_reports, purge_databases
from seasoned.storage.vectors.base import Store, scan_pages

DAY = 86_400

_SWEEPS_PER_PERIOD = 24
_PAGE = 512


class Retention:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger, self._namespace = settings, ledger, settings.namespace
        self._days = {AWAITED: settings.unscored_days}
        if settings.retention_days:
            self._days["episode"] = settings.retention_days
        self._pause = min(self._days.values()) * DAY / _SWEEPS_PER_PERIOD
        self._swept: float | None = None

    async def due(self) -> bool:
        return time.time() > await self.next_due()

    async def next_due(self) -> float:
        if self._swept is None:
            found = await self._ledger.documents(self._namespace, [SWEPT])
            self._swept = float(found.get(SWEPT, 0))
        return self._swept + self._pause

    async def sweep(self, store: Store, fence: int, trimmed: int) -> None:
        """Delete expired episodes, but none still in the journal, which a replay would restore."""
        now, lineage = time.time(), Lineage(store, self._namespace)
        kept_days = self._settings.retention_days
        erased = bool(kept_days and await self._sweep_tasks(fence, now - kept_days * DAY))
        for label, days in self._days.items():
            async for page in scan_pages(store, self._namespace, [label], _PAGE):
                if old := {
                    entry.id
                    for entry in page
                    if max(entry.born, entry.position) <= trimmed
                    and Outcome.model_validate_json(entry.summary).ended < now - days * DAY
                }:
                    await self._delete(lineage, fence, old, label != AWAITED)
                    erased = True
        if erased and kept_days:
            await self._ledger.discard_ttl_entries(self._namespace, RECALL_RECORDS)
            await delete_reports(self._ledger, self._settings)
            await purge_databases(self._ledger, store, self._settings)
        await self._ledger.publish(self._namespace, fence, {SWEPT: str(now)})
        self._swept = now

    async def _sweep_tasks(self, fence: int, before: float) -> bool:
        """Erase old tasks and results, which may have no episode. False if there were none."""
        ledger, namespace = self._ledger, self._namespace
        ids = await unanswered(ledger, namespace, lambda submitted, _: submitted < before)
        await erase_unanswered(ledger, namespace, fence, ids)
        found = await ledger.documents(namespace, [SWEPT_RESULTS])
        first = cursor = int(found.get(SWEPT_RESULTS, 0))
        while old := {
            finished: forgotten_result(result)
            for finished, result in await ledger.finished(namespace, cursor, _PAGE)
            if finished / 1e6 < before
        }:
            await ledger.overwrite(namespace, fence, {}, list(old.values()))
            cursor = max(old)
        await ledger.publish(namespace, fence, {SWEPT_RESULTS: str(cursor)})
        return await self._sweep_evaluations(before) or bool(ids) or cursor > first

    async def _sweep_evaluations(self, before: float) -> bool:
        old = []
        for queue in await evaluation_queues(self._ledger, self._namespace):
            if any(ended / 1e6 < before for ended, _ in await self._ledger.finished(queue, 0, 1)):
                old.append(queue)
        await drop_evaluations(self._ledger, self._namespace, old)
        return bool(old)

    async def _delete(self, lineage: Lineage, fence: int, ids: set[str], taught: bool) -> None:
        """Delete what only these episodes taught, then them, so that a crashed sweep resumes."""
        ledger, namespace, store = self._ledger, self._namespace, lineage.store
        children = (await lineage.having("parent", ids)).values() if taught else ()
        items = [item_of(entry) for entry in children]
        stored = await lineage.entries(id for item in items for id in item.parents)
        remaining = {id for id, entry in stored.items() if "episode" in entry.labels} - ids
        if orphans := [item.id for item in items if remaining.isdisjoint(_sources(item))]:
            await store.delete(namespace, orphans)
            await ledger.discard_ttl_entries(namespace, RECALL_RECORDS)
        async for page in lineage.records(ids):
            await ledger.overwrite(
                namespace, fence, {}, await blank_results(ledger, namespace, page)
            )
            episodes = [each for each in page if isinstance(each, Episode)]
            reads = [read_id(each, n) for each in episodes for n in range(len(each.reads))]
            await delete_segments(store, namespace, (e.id for e in episodes if e.segments))
            await store.delete(namespace, reads)


async def drop_outlived_versions(resources: Resources, fence: int) -> None:
    """The default learners' files quote their cases, so they go with them and are fitted again."""

    async def swept(registry: Registry) -> Registry:
        own = [each for each in registry.versions if each.target in DEFAULT_LEARNERS]
        cases = {id for each in own for id in each.episodes if id.startswith("c")}
        gone = cases - (await resources.lineage.entries(cases)).keys()
        dropped = {each.name: each.target for each in own if each.comes_from(gone)}
        versions = tuple(each for each in registry.versions if each.name not in dropped)
        fits = {name: fit for name, fit in registry.fits.items() if name not in dropped.values()}
        return registry.model_copy(update={"versions": versions, "fits": fits})

    await amend(resources, fence, swept)


def _sources(item: Case | Lesson) -> tuple[str, ...]:
    return item.authors if isinstance(item, Case) else item.parents
