"""How a process reaches the embedded store. Ray's handle is replaced by direct calls."""

import asyncio
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from seasoned.core.errors import InputError, OutageError
from seasoned.storage.vectors.base import Entry, Query, Stamp
from seasoned_actors.local_socket import Connection, Listener
from seasoned_actors.store_owner import OwnedStore, StoreOwner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The socket is Linux's.")

VECTOR = np.array([1, 0], np.float32)


class Handle:
    def __init__(self, folder):
        self.owner, self.batches = StoreOwner(folder), 0
        self.socket_name = SimpleNamespace(remote=self.owner.socket_name)
        self.call_all = SimpleNamespace(remote=self._call_all)

    async def _call_all(self, calls):
        self.batches += 1
        return await self.owner.call_all(calls)


@pytest.fixture(autouse=True)
def _usual_collection(monkeypatch):
    monkeypatch.setattr("seasoned_actors.store_owner.collect_seldom", lambda: None)


async def use(handle):
    store, detail = OwnedStore(handle), "x" * 2_000_000
    await store.create("n", Stamp(embedder="e", dimensions=2))
    await store.insert("n", [Entry("a", ("case",), 1, 1, "small", detail, VECTOR)])
    [[hit]], entries = await asyncio.gather(
        store.search("n", [Query(VECTOR, ("case",), 5)]), store.get("n", ["a"], whole=True)
    )
    assert (hit.id, hit.summary, entries["a"].detail) == ("a", "small", detail)
    with pytest.raises(InputError, match="no namespace 'other'"):
        await store.insert("other", [entries["a"]])
    with pytest.raises(OutageError, match="process failed: TypeError"):
        await store.count()
    await store.close()
    await handle.owner.call_all([("close", (), {})])


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_calls_from_the_same_machine_skip_ray(tmp_path, loop):
    pytest.importorskip(loop).run(use(handle := Handle(tmp_path)))
    assert handle.batches == 0


async def test_calls_from_another_machine_go_through_ray(tmp_path):
    handle = Handle(tmp_path)
    handle.socket_name.remote = lambda: asyncio.sleep(0, "\0seasoned-elsewhere")
    await use(handle)
    assert handle.batches > 0


async def test_an_owner_that_dies_in_a_call_is_an_outage_until_the_next_one_answers(tmp_path):
    async def die(_):
        raise ConnectionError

    store = OwnedStore(handle := Handle(tmp_path))
    handle.socket_name.remote = Listener(die).name
    with pytest.raises(OutageError, match="stopped unexpectedly"):
        await store.stamp("n")
    assert store.lost
    handle.socket_name.remote = handle.owner.socket_name
    assert (await store.stamp("n"), store.lost, handle.batches) == (None, False, 0)
    await store.close()
    await handle.owner.call_all([("close", (), {})])


async def test_neither_end_talks_to_another_user(monkeypatch):
    heard = []
    name = await Listener(lambda call: asyncio.sleep(0, heard.append(call))).name()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert await Connection.open(name) is None
    stranger = Connection(*await asyncio.open_unix_connection(name))
    with pytest.raises(ConnectionError):
        stranger.send("hello")
        await stranger.receive()
    stranger.close()
    assert heard == []
