"""One open Edge shard: how entries are stored in it, and the caches that speed up search."""

import json
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import qdrant_edge as edge

from seasoned.storage.vectors import points
from seasoned.storage.vectors.base import Entry, Hit, Page, Query, Vector, split_filter
from seasoned.storage.vectors.sizes import Sizes
from seasoned.storage.vectors.sketches import Sketches

EXACT_UP_TO = 1024
"""Entries that a search matches. Past this, only a shortlist of them is scored."""

# Edge decodes all of a hit's payload to return any of it. So a detail with more characters than
# this goes in an overflow point, which has neither vector nor `born`, so no filter matches it.
_INLINE_DETAIL = 4096
_SHORTLIST, _SHORTLIST_PER_HIT = 256, 4
_SHARING_PER_HIT = 16
_SKETCHED_AT_ONCE, _MOST_PAGES = 768, 100
_CACHED_CHARACTERS = 64_000_000
_WASTED_SHARE, _LEAST_WASTED = 0.2, 1000

HitFields = tuple[str, int, str]


class Shard:
    def __init__(self, path: Path) -> None:
        self._edge = edge.EdgeShard.load(str(path))
        config = json.loads((path / "edge_config.json").read_bytes())
        self._has_terms = points.SPARSE in (config.get("sparse_vectors") or ())
        self._sketches, self._sizes = Sketches(), Sizes()
        self._recent: OrderedDict[int, HitFields] = OrderedDict()
        self._characters = 0
        # Edge does not tell how many points it has deleted. A crash may lose this count.
        self._deleted_file, self._deleted = path / "deleted", 0
        with suppress(OSError, ValueError):
            self._deleted = int(self._deleted_file.read_bytes())

    @staticmethod
    def build(path: Path, dimensions: int) -> None:
        # Otherwise opening it would read 32 MB of vectors' pages, however few are in use.
        vectors = edge.EdgeVectorParams(dimensions, edge.Distance.Cosine, memory=edge.Memory.Cold)
        no_graph = edge.EdgeOptimizersConfig(indexing_threshold=0, default_segment_number=1)
        config = edge.EdgeConfig(vectors, optimizers=no_graph, max_search_threads=1)
        shard = edge.EdgeShard.create(str(path), config)
        index = edge.UpdateOperation.create_field_index
        shard.update(index("labels", edge.KeywordIndexParams()))
        shard.update(index("born", edge.IntegerIndexParams(lookup=False, range=True)))
        shard.flush()
        shard.close()

    def write(self, entries: Sequence[Entry], overwrite: bool) -> None:
        """Write the entries that pass their condition. Only those reach Edge's log."""
        by_point = {points.point_id(entry.id): entry for entry in entries}
        held, batch = self._payloads(list(by_point)), list[edge.Point]()
        for point, entry in list(by_point.items()):
            old = held.get(point)
            if old is None or (overwrite and old["position"] < entry.position):
                batch += _points(point, entry, had_overflow=old is not None and "detail" not in old)
            else:
                del by_point[point]
        if not batch:
            return
        if not self._has_terms and any(entry.terms for entry in by_point.values()):
            add = edge.UpdateOperation.create_sparse_vector(points.SPARSE, edge.Modifier.Idf)
            self._edge.update(add)
            self._has_terms = True
        self._sizes.add(by_point.values())
        self._edge.update(edge.UpdateOperation.upsert_points(batch))
        self._invalidate([point for point in by_point if point in held])
        self._sketches.put(by_point)

    def delete(self, ids: Sequence[str]) -> None:
        gone, before = [*map(points.point_id, ids)], self._point_count()
        self._edge.update(edge.UpdateOperation.delete_points([*gone, *map(_overflow_id, gone)]))
        self._invalidate(gone)
        self._deleted += before - self._point_count()
        with suppress(OSError):  # Deleting must work on a full disk.
            self._deleted_file.write_text(str(self._deleted))

    def is_wasteful(self) -> bool:
        """Whether deleted points take so much of its files that it is worth copying the rest."""
        return self._deleted >= max(
            _LEAST_WASTED, _WASTED_SHARE * (self._deleted + self._point_count())
        )

    def take_caches(self, other: "Shard") -> None:
        """From a shard that holds the same entries, and is about to be closed."""
        self._sketches, self._recent = other._sketches, other._recent
        self._characters = other._characters

    def rewind(self, position: int) -> None:
        later = edge.Filter(
            must=[edge.FieldCondition("position", range=edge.RangeFloat(gt=position))]
        )
        self._edge.update(edge.UpdateOperation.set_payload_by_filter(later, {"position": position}))

    def nearest(self, query: Query) -> list[Hit]:
        if not self._sizes.at_most(query.labels):
            return []
        exhaustive = False
        if query.terms:
            conditions = _conditions(query.labels, query.born_after)
            if not (sharing := self._sharing(query, conditions)):
                return []
            conditions.append(edge.HasIdCondition(set(sharing)))
        elif not query.born_after and (
            sketch := self._sketches.find(query.labels, self._has_many, self._vectors)
        ):
            size = max(_SHORTLIST, _SHORTLIST_PER_HIT * query.limit)
            conditions = [edge.HasIdCondition(set(sketch.shortlist(query.vector, size)))]
        else:
            conditions = _conditions(query.labels, query.born_after)
            exhaustive = not query.born_after
        request = edge.QueryRequest(
            query.limit,
            query=edge.Query.Nearest(query.vector.tolist()),
            filter=edge.Filter(must=conditions),
            with_payload=False,
        )
        found = self._edge.query(request)
        if exhaustive and len(found) < query.limit:
            self._sizes.note(query.labels, len(found))
        cached = self._hit_fields([_id(point) for point in found])
        return [Hit(*fields, point.score) for fields, point in zip(cached, found, strict=True)]

    def get(self, ids: Sequence[str], whole: bool) -> list[Entry]:
        records = self._edge.retrieve([*map(points.point_id, ids)], _fields(whole), whole)
        return self._entries(records, whole)

    def scan(self, labels: Sequence[str], limit: int, start: str | None, whole: bool) -> Page:
        request = edge.ScrollRequest(
            points.page_start(start), limit, _filter(labels), _fields(whole), whole
        )
        records, following = self._edge.scroll(request)
        return Page(self._entries(records, whole), str(following) if following else None)

    def by_age(
        self, labels: Sequence[str], limit: int, newest: bool, start: int | None
    ) -> list[Entry]:
        order = edge.OrderBy("born", edge.Direction.Desc if newest else edge.Direction.Asc, start)
        request = edge.ScrollRequest(None, limit, _filter(labels), _fields(False), False, order)
        return self._entries(self._edge.scroll(request)[0], whole=False)

    def count(self, labels: Sequence[str]) -> int:
        return self._edge.count(edge.CountRequest(True, _filter(labels)))

    def flush(self) -> None:
        self._edge.flush()

    def close(self) -> None:
        self._edge.flush()
        self._edge.close()

    def _point_count(self) -> int:
        return self._edge.info().points_count

    def _sharing(self, query: Query, conditions: list[Any]) -> list[int]:
        if not self._has_terms:
            return []
        terms = edge.Query.Nearest(_sparse(query.terms), points.SPARSE)

        def best(limit: int, *must: Any) -> list[int]:
            within = edge.Filter(must=[*must]) if must else None
            request = edge.QueryRequest(limit, query=terms, filter=within, with_payload=False)
            return [_id(point) for point in self._edge.query(request)]

        # Edge visits every entry that passes a filter, so the best of the whole shard go first.
        anywhere = best(most := _SHARING_PER_HIT * query.limit)
        if len(anywhere) <= query.limit:
            return anywhere
        found = best(query.limit, edge.HasIdCondition(set(anywhere)), *conditions)
        enough = len(found) == query.limit or len(anywhere) < most
        return found if enough else best(query.limit, *conditions)

    def _has_many(self, labels: Sequence[str]) -> bool:
        if self._sizes.at_most(labels) <= EXACT_UP_TO:
            return False
        if self._edge.count(edge.CountRequest(False, _filter(labels))) <= EXACT_UP_TO // 4:
            return False
        self._sizes.note(labels, count := self.count(labels))
        return count > EXACT_UP_TO

    def _vectors(
        self, labels: Sequence[str], start: int | None
    ) -> tuple[list[int], Vector, int | None]:
        # Searches are exact until a sketch is complete, so a large shard gets larger pages.
        size = max(_SKETCHED_AT_ONCE, self._point_count() // _MOST_PAGES)
        request = edge.ScrollRequest(start, size, _filter(labels), False, [points.DENSE])
        records, following = self._edge.scroll(request)
        # A row at a time, since a page of Python's floats takes twice as long to make.
        vectors = np.array([np.array(record.vector, np.float32) for record in records])
        return [*map(_id, records)], vectors, cast(int | None, following)

    def _hit_fields(self, wanted: list[int]) -> list[HitFields]:
        recent = self._recent
        if missing := [point for point in wanted if point not in recent]:
            for record in self._edge.retrieve([*missing], points.HIT_FIELDS, False):
                fields = recent[_id(record)] = points.hit_fields(record.payload)
                self._characters += _size(fields)
        for point in wanted:
            recent.move_to_end(point)
        found = [recent[point] for point in wanted]
        while self._characters > _CACHED_CHARACTERS:
            self._characters -= _size(recent.popitem(last=False)[1])
        return found

    def _invalidate(self, changed: Sequence[int]) -> None:
        for point in changed:
            if fields := self._recent.pop(point, None):
                self._characters -= _size(fields)
        self._sketches.remove(changed)

    def _payloads(self, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
        records = self._edge.retrieve([*ids], True, False)
        return {_id(record): record.payload or {} for record in records}

    def _entries(self, records: Sequence[edge.Record], whole: bool) -> list[Entry]:
        entries = []
        for record in records:
            payload = record.payload or {}
            if whole and "detail" not in payload:
                [overflow] = self._payloads([_overflow_id(_id(record))]).values()
                payload |= overflow
            entries.append(points.entry_of(payload, record.vector))
        return entries


def _id(point: edge.Record | edge.ScoredPoint) -> int:
    return cast(int, point.id)


def _size(fields: HitFields) -> int:
    return len(fields[2]) + 300


def _overflow_id(point: int) -> int:
    return point | 1 << 63


def _points(point: int, entry: Entry, had_overflow: bool) -> list[edge.Point]:
    payload = points.payload_of(entry)
    overflow = {"detail": payload.pop("detail")} if len(entry.detail) > _INLINE_DETAIL else {}
    vectors: dict[str, Any] = {points.DENSE: points.vector_of(entry)}
    if entry.terms:
        vectors[points.SPARSE] = _sparse(entry.terms)
    main = edge.Point(point, vectors, payload)
    second = edge.Point(_overflow_id(point), {}, overflow)
    return [main, second] if overflow or had_overflow else [main]


def _sparse(terms: Sequence[int]) -> edge.SparseVector:
    return edge.SparseVector(list(terms), [1.0] * len(terms))


def _fields(whole: bool) -> bool | list[str]:
    return whole or points.SMALL_FIELDS


def _has(label: str) -> edge.FieldCondition:
    return edge.FieldCondition("labels", match=edge.MatchValue(label))


def _conditions(labels: Sequence[str], born_after: int = 0) -> list[Any]:
    required, optional = split_filter(labels)
    must: list[Any] = [*map(_has, required)]
    for name, label in optional:
        must.append(edge.Filter(should=[_has(label), edge.Filter(must_not=[_has(name)])]))
    if born_after:
        must.append(edge.FieldCondition("born", range=edge.RangeFloat(gt=born_after)))
    return must or [edge.FieldCondition("born", range=edge.RangeFloat(gte=0))]


def _filter(labels: Sequence[str]) -> edge.Filter:
    return edge.Filter(must=_conditions(labels))
