"""What only the SQLite ledger has to survive."""

import asyncio
import sqlite3
from contextlib import closing
from random import Random

import pytest

from seasoned.core.errors import HaltError, InputError, OutageError
from seasoned.core.settings import Settings
from seasoned.storage.ledger import sqlite_file
from seasoned.storage.ledger.base import ConditionalWrite
from seasoned.storage.ledger.sqlite import SqliteLedger
from tests.storage.ledger.samples import LONG, QUEUE, counts, done, fill, running, tasks
from tests.support.files import files_holding


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home")


@pytest.fixture
def path(settings):
    return settings.home / "ledger.sqlite"


async def test_nothing_is_created_before_the_first_call(ledger, settings):
    await ledger.close()
    assert not settings.home.exists()


@pytest.mark.parametrize(
    ("version", "message"), [(99, r"format 99 .* reads format 2"), (0, "other program")]
)
async def test_another_format_is_refused_and_left_alone(ledger, path, version, message):
    await fill(ledger)
    await ledger.close()
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {version}")
    before = path.read_bytes()
    for call in (lambda: ledger.submit(QUEUE, tasks("a")), ledger.queues):
        with pytest.raises(InputError, match=message):
            await call()
    assert path.read_bytes() == before


async def test_a_damaged_file_is_named_and_left_alone(ledger, path):
    path.parent.mkdir()
    path.write_text("not a database\n" * 100)
    with pytest.raises(HaltError, match=r"ledger\.sqlite is damaged"):
        await ledger.submit(QUEUE, tasks("a"))
    assert path.read_text() == "not a database\n" * 100


async def test_a_home_that_cannot_be_made_is_an_outage(ledger, settings):
    settings.home.touch()
    with pytest.raises(OutageError, match="cannot be used"):
        await ledger.head(QUEUE)


async def test_a_stuck_writer_stops_writes_only_and_only_while_it_lasts(ledger, path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.05)
    assert await ledger.head(QUEUE) == 0
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert await counts(ledger) == {}
        assert await ledger.claim(QUEUE, 1, LONG) == []
        with pytest.raises(OutageError, match="locked"):
            await ledger.submit(QUEUE, tasks("a"))
    assert await ledger.submit(QUEUE, tasks("a")) == ["a"]


async def test_a_purge_that_a_killed_process_asked_for_leaves_no_overwritten_result(tmp_path):
    """With so many results SQLite moves some between pages, and leaves their copies behind."""
    killed, random = SqliteLedger(tmp_path / "ledger.sqlite"), Random(0)
    claims = await running(killed, *map(str, range(1500)))
    random.shuffle(claims)
    commits = [
        done(claim, episodes=0, output="CANARY" * random.randrange(1, 150)) for claim in claims
    ]
    await killed.commit(QUEUE, commits)
    blank = [commit.result.model_copy(update={"output": ""}) for commit in commits]
    await killed.overwrite(QUEUE, await killed.lead(QUEUE, "leader", LONG), {}, blank)
    await killed.purge(LONG)
    await SqliteLedger(tmp_path / "ledger.sqlite").close()
    assert files_holding("CANARY", tmp_path) == []
    assert len(await killed.finished(QUEUE, 0, 9999)) == 1500
    await killed.close()


async def test_a_brief_write_waits_for_another_writer_without_holding_the_event_loop(ledger, path):
    write = ConditionalWrite(ttl_entries={"key": ("body", LONG)})
    await ledger.write_if(QUEUE, [])
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(ledger.write_if(QUEUE, [write]))
        for _ in range(5):
            assert await ledger.ttl_entries(QUEUE, ["key"]) == {}
        assert not writing.done()
    assert await writing == [0]


@pytest.mark.parametrize("turns", range(4))
async def test_a_cancelled_brief_write_is_whole_or_undone_and_frees_the_file(ledger, path, turns):
    write = ConditionalWrite(ttl_entries=dict.fromkeys("ab", ("body", LONG)))
    await ledger.write_if(QUEUE, [])
    writing = asyncio.create_task(ledger.write_if(QUEUE, [write]))
    for _ in range(turns):
        await asyncio.sleep(0)
    writing.cancel()
    with closing(sqlite3.connect(path)) as db:  # This blocks the event loop.
        db.execute("BEGIN IMMEDIATE")
        assert db.execute("SELECT count(*) FROM slips").fetchone() in [(0,), (2,)]
    assert await ledger.write_if(QUEUE, [write]) == [0]
