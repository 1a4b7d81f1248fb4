"""What the embedded store promises beyond the contract."""

import asyncio
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from seasoned.core.errors import InputError, OutageError
from seasoned.storage.vectors import edge
from seasoned.storage.vectors.base import Entry, Query, Stamp
from seasoned.storage.vectors.edge import EdgeStore
from tests.support.entries import STAMP, direction, entry, everything
from tests.support.waiting import until

WRITER = """
import asyncio, itertools, pathlib, sys
from seasoned.storage.vectors import edge
from seasoned.storage.vectors.edge import EdgeStore
from tests.support.entries import STAMP, entry

edge._COMPACT_AFTER_SECONDS = 0

async def write():
    store = EdgeStore(pathlib.Path(sys.argv[1]))
    await store.create("s", STAMP)
    for n in itertools.count(int(sys.argv[2])):
        await store.insert("s", [entry(str(n), labels=("log",), detail=str(n) * (n % 2) * 5000)])
        await store.apply("s", [entry("latest", position=n + 1)])
        if n % 90 == 60:
            passing = [entry(f"passing {k}") for k in range(1200)]
            await store.insert("s", passing)
            await store.delete("s", [each.id for each in passing])
        if n % 50 == 20:
            await store.flush("s")
        print(n, flush=True)
        await asyncio.sleep(0.001)  # The compaction's turn.

asyncio.run(write())
"""


async def test_every_acknowledged_write_survives_sigkill(tmp_path):
    written = 0
    for _ in range(2):
        writer = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", WRITER, tmp_path, str(written)),
            cwd=Path(__file__).parents[3],
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            lines = [await writer.stdout.readline() for _ in range(90)]
            with pytest.raises(InputError, match="Another Seasoned process is using"):
                EdgeStore(tmp_path)
        finally:
            writer.kill()
        rest, _ = await writer.communicate()
        written = int([*lines, *rest.split()][-1]) + 1

    store = EdgeStore(tmp_path)
    details = {int(e.id): e.detail for e in await everything(store, "s", ("log",))}
    assert [details[n] for n in range(written)] == [str(n) * (n % 2) * 5000 for n in range(written)]
    [hits] = await store.search("s", [Query(direction(0), ("log",), len(details) + 1)])
    assert len(hits) == len(details)
    assert (await store.get("s", ["latest"]))["latest"].position >= written
    await store.close()


async def test_deleted_entries_give_their_disk_back(tmp_path, monkeypatch):
    def used():
        return sum(path.stat().st_blocks for path in tmp_path.glob("shards/*/segments/**/*"))

    monkeypatch.setattr(edge, "_COMPACT_AFTER_SECONDS", 0)
    store = EdgeStore(tmp_path)
    await store.create("s", Stamp(embedder="wide", dimensions=1024))
    vector = np.full(1024, 1 / 32, np.float32)
    await store.insert("s", [entry(str(n), born=n + 1, vector=vector) for n in range(2000)])
    await store.flush("s")
    full = used()
    await store.delete("s", [str(n) for n in range(995)])
    assert not list(tmp_path.glob("shards/*.purge"))
    await store.close()  # Deletions add up over restarts.
    store = EdgeStore(tmp_path)
    await store.delete("s", [str(n) for n in range(995, 1990)])
    await store.apply("s", [entry("1990", position=2, summary="new", vector=vector)])
    assert used() >= full, "the delete itself copies nothing, since reads would wait for it"
    await until(lambda: not list(tmp_path.glob("shards/*.purge")))
    assert used() < full / 2

    [hits] = await store.search("s", [Query(vector, ("a",), 20)])
    assert len(hits) == await store.count("s", ()) == 10
    oldest = await store.by_age("s", ("a",), 2, newest=False)
    assert [e.summary for e in oldest] == ["new", "of 1991"]
    await store.close()


async def test_spaces_past_the_number_kept_open_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(edge, "_OPEN_SHARDS", 1)
    store = EdgeStore(tmp_path)
    for space in "ab":
        await store.create(space, STAMP)
        await store.insert(space, [entry(space)])
    assert [[e.id for e in await everything(store, space)] for space in "ab"] == [["a"], ["b"]]
    await store.close()
    with pytest.raises(OutageError, match="is closed"):
        await store.count("a", ())


async def test_a_damaged_catalog_is_refused_and_nothing_is_wiped(tmp_path):
    store = EdgeStore(tmp_path)
    await store.create("s", STAMP)
    await store.insert("s", [entry("x")])
    await store.close()
    catalog = tmp_path / "spaces.json"
    backup = catalog.read_bytes()

    for damage in lambda: catalog.write_bytes(backup[:20]), catalog.unlink:
        damage()
        with pytest.raises(InputError, match=r"spaces\.json is missing, damaged"):
            EdgeStore(tmp_path)

    catalog.write_bytes(backup)
    store = EdgeStore(tmp_path)
    assert await store.count("s", ()) == 1
    with pytest.raises(InputError, match="4 dimensions, not 2"):
        await store.insert("s", [entry("y", vector=direction(0)[:2])])
    await store.close()


async def test_a_large_search_finds_the_nearest_and_follows_every_change(tmp_path, monkeypatch):
    monkeypatch.setattr("seasoned.storage.vectors.shard._SKETCHED_AT_ONCE", 1000)
    monkeypatch.setattr("seasoned.storage.vectors.shard_copy.PAGE", 1000)
    random = np.random.default_rng(0)
    # Clustered, and all on one side of the origin, as some embedders' are.
    vectors = (
        3 + random.normal(size=(60, 96))[np.arange(3000) % 60] + random.normal(size=(3000, 96))
    )
    vectors = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    store = EdgeStore(tmp_path)
    await store.create("a", Stamp(embedder="test", dimensions=96))

    def numbered(number, *labels, position=0):
        return Entry(str(number), labels, 1, position, f"as of {position}", "", vectors[number])

    async def nearest(number, limit=1):
        [hits] = await store.search("a", [Query(vectors[number], ("active",), limit)])
        return hits

    await store.insert("a", [numbered(n, "active") for n in range(2500)])
    await nearest(0)  # The rest arrive while the sketch is being filled.
    await store.insert("a", [numbered(n, "active") for n in range(2500, 3000)])
    found = 0
    for number in range(0, 3000, 30):
        exact = np.argsort(-(vectors @ vectors[number]))[:10]
        found += len({int(hit.id) for hit in await nearest(number, 10)} & set(exact))
    assert found >= 980
    await store.purge("a", 0)  # The copy takes the sketch over.
    await until(lambda: not list(tmp_path.glob("shards/*.purge")))
    [slot] = store._load(store._catalog.spaces["a"])._sketches._slots.values()
    assert slot.ready.size == 3000

    await store.apply("a", [numbered(0, "retired", position=1), numbered(30, "active", position=1)])
    await store.delete("a", ["60"])
    assert (await nearest(0))[0].id != "0" and (await nearest(60))[0].id != "60"
    assert (await nearest(30))[0][:3] == ("30", 1, "as of 1")
    assert (await nearest(2999))[0].id == "2999"
    await store.close()


async def test_a_sketch_serves_and_follows_changes_while_its_successor_fills(tmp_path, monkeypatch):
    monkeypatch.setattr("seasoned.storage.vectors.shard._SKETCHED_AT_ONCE", 1100)
    vectors = np.random.default_rng(0).normal(size=(2310, 96))
    vectors = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    store = EdgeStore(tmp_path)
    await store.create("a", Stamp(embedder="test", dimensions=96))
    sketches, sizes = store._load(store._catalog.spaces["a"])._sketches, []
    for start, end in pairwise([0, 1100, 2300, 2305, 2310]):
        await store.insert("a", [entry(str(n), vector=vectors[n]) for n in range(start, end)])
        [[hit]] = await store.search("a", [Query(vectors[end - 1], ("a",), 1)])
        [slot] = sketches._slots.values()
        assert hit.id == str(end - 1)
        sizes.append((slot.ready.size, bool(slot.filling)))
    assert sizes == [(1100, False), (2300, True), (2305, True), (2310, False)]
    await store.close()


async def test_a_large_search_stays_good_when_the_stream_changes_its_subject(tmp_path):
    random = np.random.default_rng(0)

    def tight_family(count):
        vectors = 3 * random.normal(size=96) + random.normal(size=(count, 96))
        return np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    store = EdgeStore(tmp_path)
    await store.create("a", Stamp(embedder="test", dimensions=96))
    for name, vectors in (("old", tight_family(1100)), ("", tight_family(6000))):
        entries = [entry(f"{name}{n}", vector=vector) for n, vector in enumerate(vectors)]
        await store.insert("a", entries)
        found = await store.search("a", [Query(vector, ("a",), 10) for vector in vectors[:100]])
    exact = np.argsort(-(vectors[:100] @ vectors.T))[:, :10]
    pairs = zip(found, exact, strict=True)
    assert sum(len({int(hit.id) for hit in hits} & set(best)) for hits, best in pairs) >= 900
    await store.close()


async def test_a_search_finds_all_that_is_left_of_a_sketched_shard(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(1100, 96))
    vectors = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    store, queries = EdgeStore(tmp_path), [Query(vector, ("a",), 10) for vector in vectors[:20]]
    await store.create("a", Stamp(embedder="test", dimensions=96))
    await store.insert("a", [entry(str(n), vector=vector) for n, vector in enumerate(vectors)])
    await store.search("a", queries)
    await store.delete("a", [str(n) for n in range(8, 1100)])
    assert {len(hits) for hits in await store.search("a", queries)} == {8}
    await store.close()
