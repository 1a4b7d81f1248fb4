"""The embedded store rewrites a shard without its erased text, while the shard stays in use."""

import asyncio
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from seasoned.storage.vectors import edge
from seasoned.storage.vectors.base import Query
from seasoned.storage.vectors.edge import EdgeStore
from tests.support.entries import STAMP, direction, entry, everything, without_vectors
from tests.support.files import files_holding
from tests.support.waiting import until

CANARY = "Zq7Wx3Kv9Canary"


@pytest.fixture
async def store(tmp_path, monkeypatch):
    """Forty entries, copied four at a time. One has been overwritten and one deleted."""
    monkeypatch.setattr("seasoned.storage.vectors.shard_copy.PAGE", 4)
    store = EdgeStore(tmp_path)
    await store.create("s", STAMP)
    await store.insert("s", [entry(str(n), detail="d" * 200 * n) for n in range(38)])
    await store.insert("s", [entry("blanked", summary=CANARY), entry("gone", detail=CANARY * 999)])
    await store.apply("s", [entry("blanked", position=2)])
    await store.delete("s", ["gone"])
    assert files_holding(CANARY, tmp_path)
    yield store
    await store.close()


def purged(folder):
    return not list(folder.glob("shards/*.purge"))


def copy_as_if_killed(folder, target):
    subprocess.run(["cp", "-a", f"{folder}/.", target], check=True)  # It keeps the files sparse.
    return target


def shards(folder):
    return len(list(folder.glob("shards/*/")))


async def copying(store, folder):
    await store.purge("s", 0)
    while shards(folder) < 2:
        await asyncio.sleep(0)


async def test_writes_during_a_purge_are_kept_and_so_is_a_second_erasure(store, tmp_path):
    await store.insert("s", [entry(f"second{n}", summary=CANARY) for n in range(20)])
    await copying(store, tmp_path)
    await store.apply("s", [entry(str(n), position=5, summary="changed") for n in range(20)])
    await store.delete("s", [*map(str, range(20, 38)), *(f"second{n}" for n in range(20))])
    await store.insert("s", [entry(f"new{n}") for n in range(20)])
    await store.create("other", STAMP)
    await store.purge("s", 0)
    expected = without_vectors(await everything(store, "s"))
    await until(lambda: purged(tmp_path))
    assert files_holding(CANARY, tmp_path) == []
    assert without_vectors(await everything(store, "s")) == expected
    assert len(list(tmp_path.glob("shards/*"))) == 2


async def test_a_purge_that_was_killed_midway_is_done_by_the_next_owner(
    store, tmp_path_factory, tmp_path
):
    expected = without_vectors(await everything(store, "s"))
    await copying(store, tmp_path)
    left = copy_as_if_killed(tmp_path, tmp_path_factory.mktemp("left"))
    reopened = EdgeStore(left)
    await until(lambda: purged(left))
    assert files_holding(CANARY, left) == []
    assert without_vectors(await everything(reopened, "s")) == expected
    await reopened.close()


async def test_an_old_shard_that_a_kill_left_half_removed_goes_at_the_next_start(
    store, tmp_path_factory, tmp_path, monkeypatch
):
    monkeypatch.setattr("seasoned.storage.vectors.catalog._REMOVED_AT_ONCE", 0)
    expected = without_vectors(await everything(store, "s"))
    await copying(store, tmp_path)
    while not store._catalog.untidy:
        await asyncio.sleep(0)
    store._catalog.tidy_a_little()
    left = copy_as_if_killed(tmp_path, tmp_path_factory.mktemp("left"))
    assert shards(left) == 2 and not purged(left)
    reopened = EdgeStore(left)
    assert shards(left) == 1 and purged(left) and files_holding(CANARY, left) == []
    assert without_vectors(await everything(reopened, "s")) == expected
    await reopened.close()


async def test_a_space_that_is_dropped_during_its_purge_stays_dropped(store, tmp_path):
    await copying(store, tmp_path)
    await store.drop("s")
    await store.close()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["lock", "shards", "spaces.json"]


async def test_without_room_for_the_copy_it_warns_and_tries_again(
    store, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(edge, "_PURGE_RETRY_SECONDS", 0.01)
    await copying(store, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 * 2**20))
        await until(lambda: "The store's files keep what was deleted" in caplog.text)
        assert await store.count("s", ()) == 39 and shards(tmp_path) == 1
    await until(lambda: purged(tmp_path))
    assert files_holding(CANARY, tmp_path) == []


async def test_a_purge_removes_erased_terms_from_the_files_and_keeps_the_rest(tmp_path):
    store, secret = EdgeStore(tmp_path), int.from_bytes(b"Zq7W", "little")
    await store.create("s", STAMP)
    await store.insert("s", [entry("blanked", terms=(secret,)), entry("kept", terms=(5,))])
    await store.apply("s", [entry("blanked", position=2)])
    await store.flush("s")
    spellings = "Zq7W", "W7qZ"
    assert any(files_holding(each, tmp_path) for each in spellings)
    await store.purge("s", 60)
    await store.close()
    assert not any(files_holding(each, tmp_path) for each in spellings)
    store = EdgeStore(tmp_path)
    [hits] = await store.search("s", [Query(direction(0), (), 5, terms=(5, secret))])
    assert [hit.id for hit in hits] == ["kept"]
    await store.close()
