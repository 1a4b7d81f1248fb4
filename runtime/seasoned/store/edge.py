"""The embedded store: one Qdrant Edge shard for each space, all owned by one process.

No method awaits, so each runs whole before the next starts. Every write is one record in the
shard's write-ahead log, which outlives the process. Search is exact: no HNSW graph is built.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID, uuid5

import qdrant_edge as edge

from seasoned.errors import InputError, OutageError, SeasonedError
from seasoned.store import points
from seasoned.store.base import Entry, Hit, Page, Query, Stamp, Vector
from seasoned.store.catalog import Catalog, Listing

# Each holds a thread and some thirty memory maps.
_OPEN_SHARDS = 64
# Edge decodes all of a hit's payload to return any of it. So a detail with more characters than
# this goes in an annex: a second point, with neither vector nor `born`, that no filter matches.
_INLINE_DETAIL = 4096


class EdgeStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: OrderedDict[Listing, edge.EdgeShard] = OrderedDict()
        self._closed = False
        with self._guard():
            self._catalog = Catalog(folder)

    async def create(self, space: str, stamp: Stamp) -> Stamp:
        with self._guard():
            if space not in self._catalog.spaces:
                listing = self._catalog.new_listing(stamp)
                _build_shard(self._catalog.path(listing), stamp.dimensions)
                self._catalog.save({**self._catalog.spaces, space: listing})
            return self._catalog.spaces[space].stamp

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
                shard.update(
                    edge.UpdateOperation.delete_points(
                        [*map(points.point_id, ids), *map(_annex_id, ids)]
                    )
                )
                shard.optimize()  # Frees the disk once a fifth is deleted, and else does nothing.

    async def search(self, space: str, queries: Sequence[Query]) -> list[list[Hit]]:
        with self._using(space) as shard:
            if not shard:
                return [[] for _ in queries]
            for query in queries:
                self._check_size(space, query.vector)
            return [_nearest(shard, query) if query.limit else [] for query in queries]

    async def get(self, space: str, ids: Sequence[str], whole: bool = False) -> dict[str, Entry]:
        with self._using(space) as shard:
            if not shard:
                return {}
            records = shard.retrieve([*map(points.point_id, ids)], _fields(whole), whole)
            return {entry.id: entry for entry in _entries(shard, records, whole)}

    async def scan(
        self, space: str, labels: Sequence[str], limit: int, start: str | None, whole: bool = False
    ) -> Page:
        with self._using(space) as shard:
            if not shard:
                return Page([], None)
            request = edge.ScrollRequest(start, limit, _filter(labels), _fields(whole), whole)
            records, following = shard.scroll(request)
            return Page(_entries(shard, records, whole), str(following) if following else None)

    async def by_age(
        self, space: str, labels: Sequence[str], limit: int, newest: bool
    ) -> list[Entry]:
        with self._using(space) as shard:
            if not shard or not limit:
                return []
            order = edge.OrderBy("born", edge.Direction.Desc if newest else edge.Direction.Asc)
            request = edge.ScrollRequest(None, limit, _filter(labels), _fields(False), False, order)
            return _entries(shard, shard.scroll(request)[0], whole=False)

    async def count(self, space: str, labels: Sequence[str]) -> int:
        with self._using(space) as shard:
            return shard.count(edge.CountRequest(True, _filter(labels))) if shard else 0

    async def flush(self, space: str) -> None:
        with self._using(space) as shard:
            if shard:
                shard.flush()

    async def replace(self, space: str, source: str) -> None:
        with self._using(source) as shard:
            if not shard:
                raise points.no_such_space(source)
            shard.flush()
            spaces = dict(self._catalog.spaces)
            self._unload(spaces.get(space))
            spaces[space] = spaces.pop(source)
            self._catalog.save(spaces)

    async def drop(self, space: str) -> None:
        with self._guard():
            spaces = dict(self._catalog.spaces)
            self._unload(spaces.pop(space, None))
            self._catalog.save(spaces)

    async def close(self) -> None:
        if self._closed:
            return
        with self._guard():
            self._closed = True
            try:
                for listing in list(self._open):
                    self._unload(listing)
            finally:
                self._catalog.close()

    def _write(self, space: str, entries: Sequence[Entry], overwrite: bool) -> None:
        """Conditions are settled here, so that the log holds only writes that were meant."""
        with self._using(space) as shard:
            if not shard:
                raise points.no_such_space(space)
            held = _payloads(shard, [points.point_id(entry.id) for entry in entries])
            batch: list[edge.Point] = []
            for entry in entries:
                self._check_size(space, entry.vector)
                old = held.get(points.point_id(entry.id))
                if old is None or (overwrite and old["position"] < entry.position):
                    batch += _points(entry, had_annex=old is not None and "detail" not in old)
            if batch:
                shard.update(edge.UpdateOperation.upsert_points(batch))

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
    def _using(self, space: str) -> Iterator[edge.EdgeShard | None]:
        with self._guard():
            listing = self._catalog.spaces.get(space)
            yield self._load(listing) if listing else None

    def _load(self, listing: Listing) -> edge.EdgeShard:
        if listing not in self._open:
            if len(self._open) >= _OPEN_SHARDS:
                self._unload(next(iter(self._open)))
            self._open[listing] = edge.EdgeShard.load(str(self._catalog.path(listing)))
        self._open.move_to_end(listing)
        return self._open[listing]

    def _unload(self, listing: Listing | None) -> None:
        if listing and (shard := self._open.pop(listing, None)):
            shard.flush()
            shard.close()


def _build_shard(path: Path, dimensions: int) -> None:
    vectors = edge.EdgeVectorParams(dimensions, edge.Distance.Cosine)
    no_graph = edge.EdgeOptimizersConfig(indexing_threshold=0, default_segment_number=1)
    config = edge.EdgeConfig(vectors, optimizers=no_graph, max_search_threads=1)
    shard = edge.EdgeShard.create(str(path), config)
    index = edge.UpdateOperation.create_field_index
    shard.update(index("labels", edge.KeywordIndexParams()))
    shard.update(index("born", edge.IntegerIndexParams(lookup=False, range=True)))
    shard.flush()
    shard.close()


def _annex_id(id: str) -> str:
    return str(uuid5(UUID(points.point_id(id)), "detail"))


def _points(entry: Entry, had_annex: bool) -> list[edge.Point]:
    payload = points.payload_of(entry)
    annex = {"detail": payload.pop("detail")} if len(entry.detail) > _INLINE_DETAIL else {}
    main = edge.Point(points.point_id(entry.id), points.vector_of(entry), payload)
    return [main, edge.Point(_annex_id(entry.id), {}, annex)] if annex or had_annex else [main]


def _payloads(shard: edge.EdgeShard, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    return {str(record.id): record.payload or {} for record in shard.retrieve([*ids], True, False)}


def _entries(shard: edge.EdgeShard, records: Sequence[edge.Record], whole: bool) -> list[Entry]:
    entries = []
    for record in records:
        payload = record.payload or {}
        if whole and "detail" not in payload:
            [annex] = _payloads(shard, [_annex_id(payload["id"])]).values()
            payload |= annex
        entries.append(points.entry_of(payload, record.vector))
    return entries


def _nearest(shard: edge.EdgeShard, query: Query) -> list[Hit]:
    request = edge.QueryRequest(
        query.limit,
        query=edge.Query.Nearest(query.vector.tolist()),
        filter=_filter(query.labels, query.born_after),
        with_payload=points.SMALL_FIELDS,
    )
    return [Hit(points.entry_of(hit.payload), hit.score) for hit in shard.query(request)]


def _fields(whole: bool) -> bool | list[str]:
    return whole or points.SMALL_FIELDS


def _filter(labels: Sequence[str], born_after: int = 0) -> edge.Filter:
    must = [edge.FieldCondition("labels", match=edge.MatchValue(label)) for label in labels]
    if born_after:
        must.append(edge.FieldCondition("born", range=edge.RangeFloat(gt=born_after)))
    every_entry = edge.FieldCondition("born", range=edge.RangeFloat(gte=0))
    return edge.Filter(must=[*must] or [every_entry])
