"""The embedded store: one Qdrant Edge shard for each space, all owned by one process.

No method awaits, so each runs whole before the next starts. Every write is one record in the
shard's write-ahead log, which outlives the process. A purge copies a shard a page at a time between
those calls, and then swaps the copy in. That is also how deleted entries give their disk back.
"""

import asyncio
import logging
import shutil
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from seasoned.core.errors import InputError, OutageError, SeasonedError
from seasoned.storage.files import touch
from seasoned.storage.vectors import points
from seasoned.storage.vectors.base import Entry, Hit, Page, Query, Stamp, Vector
from seasoned.storage.vectors.catalog import Catalog, Listing
from seasoned.storage.vectors.shard import Shard
from seasoned.storage.vectors.shard_copy import ShardCopy

# Each holds a thread, a file and 36 memory maps. A process may be limited to 1,024 files.
_OPEN_SHARDS = 512
# Free bytes. Writing stops early enough that the store can still be opened and read.
_TO_WRITE, _TO_OPEN = 128 * 2**20, 64 * 2**20
_PURGE_RETRY_SECONDS = 60
# Deletions come in bursts, and what is copied and then deleted was copied in vain.
_COMPACT_AFTER_SECONDS = 5

log = logging.getLogger(__name__)


class EdgeStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: OrderedDict[Listing, Shard] = OrderedDict()
        self._closed = False
        with self._guard():
            self._catalog = Catalog(folder)
        self._copy: ShardCopy | None = None
        self._timer: asyncio.TimerHandle | None = None
        with suppress(RuntimeError):  # There is no event loop yet, so `close` does it.
            self._schedule_purge(0)  # One that a killed process left undone.

    async def create(self, space: str, stamp: Stamp) -> Stamp:
        with self._guard():
            if space not in self._catalog.spaces:
                self._require_room()
                listing = Listing(stamp=stamp)
                Shard.build(self._catalog.path(listing), stamp.dimensions)
                self._catalog.save({**self._catalog.spaces, space: listing})
            listing = self._catalog.spaces[space]
            if listing.stamp.format < stamp.format:
                self._unload(listing)
                raised = listing.stamp.model_copy(update={"format": stamp.format})
                listing = Listing(shard=listing.shard, stamp=raised)
                self._catalog.save({**self._catalog.spaces, space: listing})
            return listing.stamp

    async def stamp(self, space: str) -> Stamp | None:
        with self._guard():
            listing = self._catalog.spaces.get(space)
            return listing.stamp if listing else None

    async def insert(self, space: str, entries: Sequence[Entry]) -> None:
        self._write(space, points.first_of_each(entries), overwrite=False)

    async def apply(self, space: str, entries: Sequence[Entry]) -> None:
        self._write(space, points.latest_of_each(entries), overwrite=True)

    async def delete(self, space: str, ids: Sequence[str]) -> None:
        with self._using(space) as shard:
            if shard and ids:
                self._note_changes(space, ids)
                shard.delete(ids)
                self._compact_if_wasteful(self._catalog.spaces[space], shard)

    async def rewind(self, space: str, position: int) -> None:
        with self._using(space) as shard:
            if shard:
                self._require_room()
                self._discard_copy(space)
                shard.rewind(position)

    async def search(self, space: str, queries: Sequence[Query]) -> list[list[Hit]]:
        with self._using(space) as shard:
            if not shard:
                return [[] for _ in queries]
            for query in queries:
                self._check_size(space, query.vector)
            return [shard.nearest(query) if query.limit else [] for query in queries]

    async def get(self, space: str, ids: Sequence[str], whole: bool = False) -> dict[str, Entry]:
        with self._using(space) as shard:
            return {entry.id: entry for entry in shard.get(ids, whole)} if shard else {}

    async def scan(
        self, space: str, labels: Sequence[str], limit: int, start: str | None, whole: bool = False
    ) -> Page:
        with self._using(space) as shard:
            return shard.scan(labels, limit, start, whole) if shard else Page([], None)

    async def by_age(
        self, space: str, labels: Sequence[str], limit: int, newest: bool, start: int | None = None
    ) -> list[Entry]:
        with self._using(space) as shard:
            return shard.by_age(labels, limit, newest, start) if shard and limit else []

    async def count(self, space: str, labels: Sequence[str]) -> int:
        with self._using(space) as shard:
            return shard.count(labels) if shard else 0

    async def flush(self, space: str) -> None:
        with self._using(space) as shard:
            if shard:
                shard.flush()

    async def purge(self, space: str, seconds: float) -> None:
        with self._guard():
            if listing := self._catalog.spaces.get(space):
                touch(self._catalog.purge_marker(listing))
                if self._copy and self._copy.space == space:
                    self._copy.purge_again = True
                self._schedule_purge(seconds)

    async def replace(self, space: str, source: str) -> None:
        with self._using(source) as shard:
            if not shard:
                raise points.no_such_space(source)
            shard.flush()
            self._discard_copy(space, source)
            spaces = dict(self._catalog.spaces)
            self._unload(spaces.get(space))
            spaces[space] = spaces.pop(source)
            self._catalog.save(spaces)

    async def drop(self, space: str) -> None:
        with self._guard():
            spaces = dict(self._catalog.spaces)
            if listing := spaces.pop(space, None):
                self._discard_copy(space)
                self._unload(listing)
                self._catalog.save(spaces)

    async def close(self) -> None:
        if self._closed:
            return
        while self._purge_is_due() and self._try_purge_step():
            pass
        if self._timer:
            self._timer.cancel()
        with self._guard():
            self._closed = True
            try:
                for listing in list(self._open):
                    self._unload(listing)
            finally:
                self._catalog.close()

    def _write(self, space: str, entries: Sequence[Entry], overwrite: bool) -> None:
        with self._using(space) as shard:
            if not shard:
                raise points.no_such_space(space)
            for entry in entries:
                self._check_size(space, entry.vector)
            self._require_room()
            self._note_changes(space, [entry.id for entry in entries])
            shard.write(entries, overwrite)

    def _compact_if_wasteful(self, listing: Listing, shard: Shard) -> None:
        """Without room for the copy it does nothing, and a later delete tries again."""
        marker = self._catalog.purge_marker(listing)
        if shard.is_wasteful() and not marker.exists():
            used = sum(
                512 * file.stat().st_blocks for file in self._catalog.path(listing).rglob("*")
            )
            if shutil.disk_usage(self._folder).free > used + _TO_WRITE:
                touch(marker)
                self._schedule_purge(_COMPACT_AFTER_SECONDS)

    def _purge_is_due(self) -> bool:
        return self._catalog.untidy or self._next_to_purge() is not None

    def _next_to_purge(self) -> str | None:
        if self._copy:
            return self._copy.space
        catalog = self._catalog
        marked = {
            space: marker.stat().st_mtime
            for space, listing in catalog.spaces.items()
            if (marker := catalog.purge_marker(listing)).exists()
        }
        return min(marked, key=marked.__getitem__, default=None)

    def _schedule_purge(self, seconds: float) -> None:
        if self._timer is None and self._purge_is_due():
            self._timer = asyncio.get_running_loop().call_later(seconds, self._purge_on_timer)

    def _purge_on_timer(self) -> None:
        """It rests for as long as it worked, which leaves half of the time to the store's users."""
        self._timer, began = None, time.monotonic()
        worked = self._try_purge_step()
        self._schedule_purge(time.monotonic() - began if worked else _PURGE_RETRY_SECONDS)

    def _try_purge_step(self) -> bool:
        try:
            with self._guard():
                if self._catalog.untidy:
                    self._catalog.tidy_a_little()
                elif space := self._next_to_purge():
                    self._purge_step(space)
        except SeasonedError as error:
            log.warning("The store's files keep what was deleted, until a later try. %s", error)
            self._discard_copy(*self._catalog.spaces)
            return False
        return True

    def _purge_step(self, space: str) -> None:
        self._require_room()
        catalog, old = self._catalog, self._catalog.spaces[space]
        if self._copy is None:
            new = catalog.building = Listing(stamp=old.stamp)
            self._copy = ShardCopy(space, new, catalog.path(new))
        if self._copy.step(self._load(old)):
            self._swap_in(self._copy)

    def _swap_in(self, copy: ShardCopy) -> None:
        """The copy stays open and gets the old shard's sketches, so that no search waits for it."""
        catalog, old = self._catalog, self._catalog.spaces[copy.space]
        new = Listing(shard=copy.listing.shard, stamp=old.stamp)  # Its format may have been raised.
        copy.target.take_caches(self._load(old))
        self._unload(old)
        if copy.purge_again:
            touch(catalog.purge_marker(new))
        # From here on a failure must not discard the copy, since the catalog may already name it.
        self._copy = catalog.building = None
        try:
            catalog.save({**catalog.spaces, copy.space: new}, tidy=False)
        except BaseException:
            copy.target.close()
            raise
        self._open[new] = copy.target
        self._compact_if_wasteful(new, copy.target)

    def _note_changes(self, space: str, ids: Sequence[str]) -> None:
        if self._copy and self._copy.space == space:
            self._copy.note_changes(ids)

    def _discard_copy(self, *spaces: str) -> None:
        if self._copy and self._copy.space in spaces:
            self._copy.discard()
            self._copy = self._catalog.building = None

    def _require_room(self, spare: int = _TO_WRITE) -> None:
        """Edge writes through memory maps, which on a full disk kill the process."""
        if shutil.disk_usage(self._folder).free < spare:
            raise OutageError(
                f"The disk that holds {self._folder} is full: free some space. Nothing stored is "
                f"lost, and the store works again once {_TO_WRITE // 2**20} MB are free."
            )

    def _check_size(self, space: str, vector: Vector | None) -> None:
        stamp = self._catalog.spaces[space].stamp
        if vector is not None and len(vector) != stamp.dimensions:
            raise InputError(
                f"Namespace {space!r} was indexed with {stamp.embedder}, whose vectors have "
                f"{stamp.dimensions} dimensions, not {len(vector)}."
            )

    @contextmanager
    def _guard(self) -> Iterator[None]:
        if self._closed:
            raise OutageError(f"The store in {self._folder} is closed.")
        try:
            yield
        except SeasonedError:
            raise
        except Exception as error:  # Edge raises nothing narrower.
            raise OutageError(f"The store in {self._folder} failed: {error}") from error

    @contextmanager
    def _using(self, space: str) -> Iterator[Shard | None]:
        with self._guard():
            listing = self._catalog.spaces.get(space)
            yield self._load(listing) if listing else None

    def _load(self, listing: Listing) -> Shard:
        if listing not in self._open:
            self._require_room(_TO_OPEN)
            if len(self._open) >= _OPEN_SHARDS:
                self._unload(next(iter(self._open)))
            self._open[listing] = Shard(self._catalog.path(listing))
        self._open.move_to_end(listing)
        return self._open[listing]

    def _unload(self, listing: Listing | None) -> None:
        if listing and (shard := self._open.pop(listing, None)):
            shard.close()
