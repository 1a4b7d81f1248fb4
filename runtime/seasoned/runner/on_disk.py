"""A dict and a list whose values are in a temporary file, for very many tasks or results."""

import pickle
import sqlite3
import weakref
from array import array
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from itertools import chain
from operator import eq
from typing import Any, TypeVar, cast, overload

from seasoned.runner.scratch import open_scratch, scratch_error

V = TypeVar("V")

# SQLite makes no file until its cache is full, so a small dict never reaches the disk.
_SCHEMA = """
PRAGMA cache_size = -1024;
CREATE TABLE items (place INTEGER PRIMARY KEY, key TEXT UNIQUE, value BLOB);
"""
_ADD = "INSERT INTO items (key, value) VALUES (?, ?) ON CONFLICT (key) DO"


class DiskDict(Mapping[str, V]):
    """In the order of insertion. Each read gives a new copy of the value."""

    def __init__(self, items: Iterable[tuple[str, V]] = ()) -> None:
        self._database = open_scratch(_SCHEMA)
        weakref.finalize(self, self._database.close)
        for key, value in items:
            self[key] = value

    def __setitem__(self, key: str, value: V) -> None:
        self._sql(f"{_ADD} UPDATE SET value = excluded.value", key, pickle.dumps(value))

    def add(self, key: str, value: V) -> bool:
        """False if the key is there already, and then it keeps its value."""
        return self._sql(f"{_ADD} NOTHING", key, pickle.dumps(value)).rowcount == 1

    def __getitem__(self, key: str) -> V:
        if row := self._sql("SELECT value FROM items WHERE key = ?", key).fetchone():
            return self._loaded(row[0])
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return bool(self._sql("SELECT 1 FROM items WHERE key = ?", key).fetchone())

    def __len__(self) -> int:
        return int(self._sql("SELECT max(place) FROM items").fetchone()[0] or 0)

    def __iter__(self) -> Iterator[str]:
        for (key,) in self._sql("SELECT key FROM items ORDER BY place"):
            yield key

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def items(self) -> ItemsView[str, V]:
        return _Items(self)

    def listed(self, rank: Callable[[str], bytes] | None = None) -> "DiskList[V]":
        """The values so far, in their order or by their keys' `rank`, which costs 4 bytes each."""
        if rank is None:
            return DiskList(self, range(1, len(self) + 1))
        self._database.create_function("rank_of", 1, rank)
        ranked = self._sql("SELECT place FROM items ORDER BY rank_of(key)")
        return DiskList(self, array("I", (place for (place,) in ranked)))

    def at(self, place: int) -> V:
        """The first value is at 1."""
        [value] = self._sql("SELECT value FROM items WHERE place = ?", place).fetchone()
        return self._loaded(value)

    def pairs(self) -> Iterator[tuple[str, V]]:
        for key, value in self._sql("SELECT key, value FROM items ORDER BY place"):
            yield key, self._loaded(value)

    def _loaded(self, value: bytes) -> V:
        return cast(V, pickle.loads(value))  # Only this process can reach the file.

    def _sql(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise scratch_error(error) from error


class _Values(ValuesView[V]):
    _mapping: DiskDict[V]

    def __iter__(self) -> Iterator[V]:
        return (value for _, value in self._mapping.pairs())


class _Items(ItemsView[str, V]):
    _mapping: DiskDict[V]

    def __iter__(self) -> Iterator[tuple[str, V]]:
        return self._mapping.pairs()


class DiskList(Sequence[V]):
    """Some of a DiskDict's values. It equals any sequence of the same values."""

    def __init__(self, source: DiskDict[V], places: Sequence[int]) -> None:
        self._source, self._places = source, places

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[V]:
        return map(self._source.at, self._places)

    @overload
    def __getitem__(self, index: int) -> V: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[V]: ...
    def __getitem__(self, index: int | slice) -> V | Sequence[V]:
        if isinstance(index, slice):
            return DiskList(self._source, self._places[index])
        return self._source.at(self._places[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and all(map(eq, self, other))

    __hash__ = None  # type: ignore[assignment]


class Joined(Sequence[V]):
    """Several sequences as one, without copying them."""

    def __init__(self, parts: Iterable[Sequence[V]]) -> None:
        self._parts = list(parts)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[V]:
        return chain(*self._parts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := range(len(self))[index], range):
            return [self[each] for each in place]
        for part in self._parts:
            if place < len(part):
                return part[place]
            place -= len(part)
        raise IndexError(index)
