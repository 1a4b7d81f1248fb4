"""What `Ledger` promises about the journal, the leader, documents and queues, on every ledger."""

import asyncio
import sys
from itertools import product

import pytest

from seasoned.core.errors import DeposedError, QueueFullError
from seasoned.core.records import AdminCommand, Result, Usage
from seasoned.storage.ledger import common
from seasoned.storage.ledger.base import ConditionalWrite, Summary, TtlEntry
from tests.storage.ledger.samples import (
    EXPIRED,
    LONG,
    QUEUE,
    counts,
    done,
    fill,
    finish,
    revised,
    running,
    snapshot,
    tasks,
)


async def positions(ledger, after=0, limit=sys.maxsize):
    return [position for position, _ in await ledger.events(QUEUE, after, limit)]


async def test_positions_run_without_gaps_across_commits_publishes_and_trims(ledger):
    fence = await ledger.lead(QUEUE, "leader", LONG)
    assert await finish(ledger, "a") == [1]
    assert await ledger.publish(QUEUE, fence, {}, [revised("x"), revised("y")]) == 3
    assert await ledger.events(QUEUE, 1, 1) == [(2, revised("x"))]
    assert await positions(ledger, limit=0) == []
    await ledger.trim(QUEUE, fence, 2)
    await ledger.trim(QUEUE, fence, 1)
    assert await positions(ledger) == [3]
    await ledger.trim(QUEUE, fence, sys.maxsize)
    assert (await positions(ledger), await ledger.head(QUEUE)) == ([], 3)
    assert await finish(ledger, "b") == [4]
    assert (await positions(ledger), await positions(ledger, after=4)) == ([4], [])


async def test_one_holder_leads_and_the_fence_rises_when_it_changes(ledger):
    first = await ledger.lead(QUEUE, "one", EXPIRED)
    assert await ledger.lead(QUEUE, "one", LONG) == first
    assert await ledger.lead(QUEUE, "two", LONG) is None
    await ledger.lead(QUEUE, "one", EXPIRED)
    second = await ledger.lead(QUEUE, "two", LONG)
    await ledger.resign(QUEUE, first)
    assert await ledger.lead(QUEUE, "one", LONG) is None
    await ledger.resign(QUEUE, second)
    assert first < second < await ledger.lead(QUEUE, "one", LONG)


@pytest.mark.parametrize("how", ["replaced", "resigned"])
async def test_a_former_leader_writes_nothing(ledger, how):
    _, fence = await fill(ledger)
    if how == "replaced":
        await ledger.lead(QUEUE, "leader", EXPIRED)
        await ledger.lead(QUEUE, "next", LONG)
    else:
        await ledger.resign(QUEUE, fence)
    before = await snapshot(ledger)
    with pytest.raises(DeposedError):
        await ledger.publish(QUEUE, fence, {"document": "stale"}, [revised("stale")])
    with pytest.raises(DeposedError):
        await ledger.trim(QUEUE, fence, 9)
    assert await snapshot(ledger) == before


async def test_documents_hold_their_latest_body(ledger):
    await ledger.put_document(QUEUE, "plain", "old")
    assert await ledger.queues() == [QUEUE]
    await ledger.put_document(QUEUE, "plain", "雪\0")
    fence = await ledger.lead(QUEUE, "leader", LONG)
    assert await ledger.publish(QUEUE, fence, {"empty": "", "7": "7"}) == 0
    found = await ledger.documents(QUEUE, ["plain", "missing", "empty", "7"])
    assert found == {"plain": "雪\0", "empty": "", "7": "7"}
    assert await ledger.documents(QUEUE, []) == {}


async def test_charges_add_up_by_role(ledger):
    used = Usage(calls=1, prompt_tokens=10**15 + 1, completion_tokens=3, unreadable=1)
    await ledger.charge(QUEUE, {"executor": used})
    totals = {"executor": used + used, "summarizer": Usage()}
    assert await ledger.charge(QUEUE, {"executor": used, "summarizer": Usage()}) == totals
    assert await ledger.charge(QUEUE, {}) == totals


async def test_reading_and_polling_make_no_queue(ledger):
    assert not any((await snapshot(ledger)).values())
    assert await ledger.claim(QUEUE, 1, LONG) == []
    await ledger.submit(QUEUE, [])
    await ledger.drop(QUEUE)
    assert await ledger.queues() == []


@pytest.mark.parametrize("other", ["LANE", "lane/eval", "lan*", "lane}:state", "{lane}"])
async def test_queues_never_mix_and_dropping_one_spares_the_other(ledger, other):
    claim, fence = await fill(ledger)
    before = await snapshot(ledger)
    await fill(ledger, other)
    assert await ledger.queues() == sorted([QUEUE, other])
    await ledger.drop(other)
    assert not any((await snapshot(ledger, other)).values())
    assert await ledger.queues() == [QUEUE]
    assert await snapshot(ledger) == before
    assert await ledger.renew(QUEUE, [claim], LONG) == [True]
    assert await ledger.lead(QUEUE, "leader", LONG) == fence


async def test_a_queue_made_again_honours_no_old_token_or_fence(ledger):
    claim, fence = await fill(ledger)
    await ledger.drop(QUEUE)
    await fill(ledger)
    assert await ledger.commit(QUEUE, [done(claim)]) == [None]
    with pytest.raises(DeposedError):
        await ledger.publish(QUEUE, fence, {})


async def test_everything_is_there_after_reopening(connect):
    ledger = connect()
    await fill(ledger)
    before = await snapshot(ledger)
    await ledger.close()
    assert all(before.values())
    assert await snapshot(connect()) == before


async def test_32_commits_and_charges_at_once_are_all_stored(connect):
    ledgers = [connect() for _ in range(4)] * 8
    claims = await running(ledgers[0], *map(str, range(32)))

    async def work(ledger, claim):
        await ledger.charge(QUEUE, {"executor": Usage(calls=1)})
        return await ledger.commit(QUEUE, [done(claim)])

    given = await asyncio.gather(*map(work, ledgers, claims))
    assert sorted(given) == [[position] for position in range(1, 33)]
    events = dict(await ledgers[0].events(QUEUE, 0, 99))
    assert [events[at].episodes[0].task_id for (at,) in given] == [c.task.id for c in claims]
    assert await counts(ledgers[0]) == {"succeeded": 32}
    assert await ledgers[0].charge(QUEUE, {}) == {"executor": Usage(calls=32)}


async def test_a_burst_of_calls_waits_its_turn(ledger):
    assert await asyncio.gather(*(ledger.head(QUEUE) for _ in range(300))) == [0] * 300


async def test_only_an_unused_journal_skips_ahead(ledger):
    fence = await ledger.lead(QUEUE, "leader", LONG)
    with pytest.raises(DeposedError):
        await ledger.skip_to(QUEUE, fence - 1, 7)
    await ledger.skip_to(QUEUE, fence, 500)
    await ledger.skip_to(QUEUE, fence, 900)
    await finish(ledger, "a")
    assert (await ledger.head(QUEUE), await positions(ledger)) == (501, [501])


async def test_overwriting_changes_only_what_is_still_there(ledger):
    fence = await ledger.lead(QUEUE, "leader", LONG)
    await finish(ledger, "a", "b")
    await running(ledger, "unfinished")
    assert [await ledger.append(QUEUE, revised(name)) for name in "cde"] == [3, 4, 5]
    await ledger.trim(QUEUE, fence, 1)
    blanks = [Result(id=id, input="", status="succeeded") for id in ("a", "unfinished", "unknown")]
    with pytest.raises(DeposedError):
        await ledger.overwrite(QUEUE, fence + 1, {2: revised("never")}, blanks)
    for text in ("first", "new"):
        await ledger.overwrite(QUEUE, fence, dict.fromkeys((1, 2, 5, 9), revised(text)), blanks)
    expected = [(2, revised("new")), (3, revised("c")), (4, revised("d")), (5, revised("new"))]
    for after, limit in product(range(1, 6), range(6)):
        assert await ledger.events(QUEUE, after, limit) == expected[after - 1 :][:limit]
    results = await ledger.results(QUEUE, ["a", "b", "unfinished", "unknown"])
    assert [each.input for each in results.values()] == ["", "question b", "question unfinished"]
    assert await ledger.append(QUEUE, revised("f")) == 6
    await ledger.trim(QUEUE, fence, 4)
    assert await positions(ledger) == [5, 6]


async def test_a_write_is_all_or_nothing_and_ttl_entries_expire(ledger):
    event = AdminCommand(action="approve", id="x")
    first = ConditionalWrite(event, {"a/1": ("one", 60), "a/0": ("gone", 0)}, {"a/1": None})
    stale = ConditionalWrite(event, {"b": ("never", 60)}, {"a/1": None})
    swap = ConditionalWrite(
        None, {"a/1": ("two", 60), "a/2": ("three", 60), "b": ("", 60)}, {"a/1": "one"}
    )
    assert await ledger.write_if("main", [first, stale, swap]) == [1, None, 1]
    assert await ledger.ttl_entries("main", ["a/0", "a/1"]) == {"a/1": TtlEntry("two", 1)}
    assert await ledger.ttl_entries("other", ["a/1"]) == {}
    assert await ledger.take_ttl_entry("main", "a/") == "two"
    await ledger.discard_ttl_entries("main", "a/")
    assert await ledger.take_ttl_entry("main", "a/") is None
    assert list(await ledger.ttl_entries("main", ["a/2", "b"])) == ["b"]
    await ledger.drop("main")
    assert await ledger.ttl_entries("main", ["b"]) == {}


async def test_the_journal_is_bounded_in_bytes(connect):
    size = len(common.encode(revised("a")))
    ledger = connect(journal_bytes=4 * size)
    fence = await ledger.lead(QUEUE, "leader", LONG)
    await ledger.publish(QUEUE, fence, {}, [revised("a"), revised("b")])
    assert await ledger.journal_fill(QUEUE) == 0.5
    longer = revised("b" * (1 + 2 * size))
    await ledger.overwrite(QUEUE, fence, {2: longer, 3: longer}, ())
    assert await ledger.journal_fill(QUEUE) == 1
    with pytest.raises(QueueFullError, match=r"ledger\.journal_bytes"):
        await ledger.submit(QUEUE, tasks("a"))
    with pytest.raises(QueueFullError, match=r"ledger\.journal_bytes"):
        await ledger.write_if(QUEUE, [ConditionalWrite(revised("c"))])
    await ledger.append(QUEUE, revised("c"))
    await ledger.trim(QUEUE, fence, 2)
    assert await ledger.journal_fill(QUEUE) == 0.25
    assert await ledger.submit(QUEUE, tasks("a")) == ["a"]


async def test_unanswered_tasks_and_ttl_entries_come_in_pages(ledger):
    await finish(ledger, "answered")
    await ledger.submit(QUEUE, waiting := tasks(*map(str, range(600))))
    pages = [await ledger.unanswered(QUEUE, None, 100)]
    while pages[-1].next is not None:
        pages.append(await ledger.unanswered(QUEUE, pages[-1].next, 100))
    found = {task.id: task for page in pages for _, task in page.tasks}
    assert len(pages) > 1 and found == {task.id: task for task in waiting}

    entries = {key: (key.upper(), LONG) for key in ("a", "b/", "b/1", "b/2", "c")}
    await ledger.write_if(QUEUE, [ConditionalWrite(ttl_entries=entries)])
    assert await ledger.scan_ttl_entries(QUEUE, "b/", "", 2) == {"b/": "B/", "b/1": "B/1"}
    assert await ledger.scan_ttl_entries(QUEUE, "b/", "b/1", 2) == {"b/2": "B/2"}


async def test_a_summary_changes_with_every_write_and_with_no_read(ledger):
    async def summary():
        found = await ledger.summaries([QUEUE, "absent"])
        assert found["absent"] == Summary()
        return found[QUEUE]

    assert await ledger.summaries([]) == {}
    await finish(ledger, "a")
    await ledger.submit(QUEUE, tasks("b", "c", "d"))
    [claim] = await ledger.claim(QUEUE, 1, LONG)
    assert (await summary())[1:] == (1, 2, 1, 4)
    fence = await ledger.lead(QUEUE, "leader", LONG)
    revisions = {(await summary()).revision}
    writes = (
        lambda: ledger.put_document(QUEUE, "name", "body"),
        lambda: ledger.publish(QUEUE, fence, {"name": "other"}),
        lambda: ledger.write_if(QUEUE, [ConditionalWrite(ttl_entries={"key": ("body", LONG)})]),
        lambda: ledger.discard_ttl_entries(QUEUE, "key"),
        lambda: ledger.charge(QUEUE, {"executor": Usage(calls=1)}),
        lambda: ledger.release(QUEUE, [claim]),
        lambda: ledger.resign(QUEUE, fence),
    )
    for write in writes:
        await write()
        revisions.add((last := await summary()).revision)
    assert len(revisions) == 1 + len(writes)
    await ledger.charge(QUEUE, {})
    await ledger.events(QUEUE, 0, 1)
    assert await summary() == last
    await ledger.drop(QUEUE)
    assert await summary() == Summary()
