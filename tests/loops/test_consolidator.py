import asyncio

import pytest

from seasoned import Lesson, Memory, Recall, Revision
from seasoned.core.documents import Queue
from seasoned.core.errors import HaltError, OutageError
from seasoned.core.records import Committed
from seasoned.experience.admission import admit
from seasoned.experience.episodes import build, scored
from seasoned.loops import reviewer
from seasoned.loops.admitter import Admitter
from seasoned.loops.consolidator import Consolidator, Term
from seasoned.loops.outages import Outages
from seasoned.loops.slots import Slots
from seasoned.loops.worker import Worker
from seasoned.storage.leadership import Leadership
from seasoned.storage.ledger.base import ConditionalWrite
from seasoned.toolkit.distillation import new_lesson
from tests.support.bench import tasks_of
from tests.support.waiting import running, until
from tests.support.world import make_tasks

pytestmark = pytest.mark.bench(memory="srdp", holdout=0)  # These tests count what is shown.


def wrong(request):
    return "?"


def distinct(count, prefix="t"):
    pairs = [(f"{prefix}alpha{n} {prefix}beta{n}", str(n)) for n in range(count)]
    return tasks_of(*pairs, prefix=prefix)


async def work_without_consolidating(bench, tasks):
    await bench.experience.open()
    await bench.ledger.submit("default", tasks)

    async def done():
        return not await bench.ledger.unfinished("default")

    async with running(Worker(bench.resources(), Queue(name="default"), Slots(1)).run()):
        await until(done)


async def drained(bench):
    return (await bench.view()).consolidated == await bench.ledger.head("default")


async def test_a_newer_answer_supersedes_an_older_one(make_bench):
    bench = make_bench(wrong, one_at_a_time=True)
    await bench.run(tasks_of(("the rate", "4"), ("the rate", "5")))
    assert [case.answer for case in await bench.stored("case")] == ["5"]
    await bench.run(tasks_of(("the rate", "4"), prefix="u"))
    assert [case.answer for case in await bench.stored("case")] == ["4"]


async def test_replaying_the_journal_in_any_batches_changes_nothing(make_bench):
    bench = make_bench(wrong)
    answers = [
        ("rate", "4"),
        ("fee", "1"),
        ("rate", "4"),
        ("rate", "5"),
        ("fee", "1"),
        ("rate", "6"),
    ]
    await work_without_consolidating(bench, tasks_of(*answers))
    events = await bench.ledger.events("default", 0, 100)
    await admit(bench.experience, events)
    once = await bench.dump()
    assert sorted(case.answer for case in await bench.stored("case")) == ["1", "6"]
    for start in range(len(events)):
        for end in range(start + 1, len(events) + 1):
            await admit(bench.experience, events[start:end])
            assert await bench.dump() == once


async def test_what_the_store_lost_comes_back_from_the_journal(make_bench):
    bench = make_bench(wrong)
    await work_without_consolidating(bench, distinct(5))
    # As after a power cut: the cursors moved on, and the store was never flushed.
    bench.store.flush, flush = fail_with(OutageError("gone")), bench.store.flush
    async with running(Consolidator(bench.resources()).run()):
        await until(lambda: drained(bench))
    whole, view = await bench.dump(), await bench.view()
    bench.store.flush = flush
    await bench.store.drop("default")

    async def restored():
        return (await bench.dump()).keys() == whole.keys()

    async with running(Consolidator(bench.resources()).run()):
        await until(restored)
    assert (await bench.dump(), await bench.view()) == (whole, view)
    assert len(whole) == 10


def fail_with(error):
    async def fail(*args):
        raise error

    return fail


async def test_the_journal_is_trimmed_as_the_stream_goes_on(make_bench):
    bench = make_bench(wrong, ledger={"journal": 8}, concurrency=2)
    assert len(await bench.run(distinct(40))) == 40
    assert await bench.ledger.events("default", 0, 100) == []
    assert await bench.experience.count("episode") == 40


async def test_eviction_keeps_the_limit_and_takes_redundant_cases_first(make_bench):
    crowd = tasks_of(*[(f"one two three four five six {n}", "x") for n in range(20)], prefix="c")
    bench = make_bench(wrong, max_cases=14, memory="none")
    await bench.run(distinct(10) + crowd)

    kept = await bench.stored("case")
    assert len(kept) == 14
    assert sum("alpha" in case.input for case in kept) == 10
    gone = [e.id async for page in bench.experience.entries(["evicted"], False) for e in page]
    for case in (await bench.experience.items(gone)).values():
        assert (case.input, case.answer, len(case.parents)) == ("", "", 1)
    assert len(gone) == 16


async def test_eviction_keeps_up_with_a_journal_that_is_never_empty(make_bench):
    bench = make_bench(max_cases=200)
    admitter = Admitter(bench.resources(), await bench.ledger.lead("default", "me", 600))
    await admitter.experience.open()
    await admitter.begin()
    for start in range(0, 8 * 128, 128):
        made = make_tasks(0, start, 128, lambda *_: "yes")
        runs = [build(t.id, "recorded", t.input, [], {}, bench.settings, model="m") for t in made]
        events = [Committed(episodes=(scored(run, 0, "yes", bench.settings),)) for run in runs]
        await bench.ledger.write_if("default", [ConditionalWrite(event) for event in events])
        await admitter.step()
    assert await bench.experience.count("case") <= 200 + 2 * 128


async def test_of_two_twins_eviction_takes_the_one_that_misleads(make_bench):
    def echo(request):
        return request.messages[-2].content

    bench = make_bench(echo, memory="cases", memory_options={"k": 1}, one_at_a_time=True)
    await bench.run(tasks_of(("red fox den", "bad"), ("red fox lair", "good")))
    bench.configure(feedback="outcome")
    await bench.run(tasks_of(*[("red fox den", "good"), ("red fox lair", "good")] * 3, prefix="u"))
    bench.configure(max_cases=1)
    await bench.run(tasks_of(("elsewhere", None), prefix="v"))
    assert [case.answer for case in await bench.stored("case")] == ["good"]


async def test_the_oldest_episodes_go_past_their_limit(make_bench):
    bench = make_bench(wrong, max_episodes=4, one_at_a_time=True)
    await bench.run(distinct(7))
    assert [episode.task_id for episode in await bench.stored("episode")] == [
        "t3",
        "t4",
        "t5",
        "t6",
    ]


class Counter(Memory):
    """Counts tasks twice over: in its state, and in a lesson."""

    before = None

    async def read(self, lookup):
        return Recall()

    async def consolidate(self, review):
        await Counter.before()
        fresh = Lesson(
            id="n", key="n", scenario="", content="", source="", env="answer", parents=()
        )
        lesson = (await review.experience.items(["n"])).get("n", fresh)
        return Revision(
            items=[lesson.model_copy(update={"uses": lesson.uses + len(review.tasks)})],
            state={"tasks": review.state.get("tasks", 0) + len(review.tasks)},
        )


async def counted(bench):
    [lesson] = await bench.stored("lesson")
    key = f"{bench.settings.memory}/answer"
    return lesson.uses, (await bench.view()).method.states[key]["tasks"]


async def test_cases_are_admitted_and_workers_go_on_while_a_review_is_slow(make_bench):
    gate = asyncio.Event()
    Counter.before = gate.wait
    bench = make_bench(wrong, memory=f"{__name__}:Counter", concurrency=2)

    async def all_admitted():
        return await bench.experience.count("case") == 12

    async with running(bench.run(distinct(12))) as [run]:
        await until(all_admitted)
        assert (await bench.view()).method.cursor == 0
        gate.set()
        await run
    assert await counted(bench) == (12, 12)


async def test_each_task_is_reviewed_once_though_two_consolidators_run(make_bench):
    Counter.before = lambda: asyncio.sleep(0)
    bench = make_bench(wrong, memory=f"{__name__}:Counter", concurrency=3)
    await bench.experience.open()
    async with running(Consolidator(bench.resources()).run()):
        await bench.run(distinct(30))
    assert await counted(bench) == (30, 30)


async def test_a_deposed_consolidator_publishes_nothing(make_bench, monkeypatch):
    gate, reviews = asyncio.Event(), []

    async def first_stalls():
        reviews.append(None)
        if len(reviews) == 1:
            await gate.wait()

    Counter.before = first_stalls
    bench = make_bench(wrong, memory=f"{__name__}:Counter", lease_seconds=0.6)
    await work_without_consolidating(bench, distinct(2))
    stalled = Consolidator(bench.resources())
    monkeypatch.setattr(Leadership, "_keep", lambda self, fence: asyncio.Event().wait())
    async with running(stalled.run()):
        await until(lambda: reviews)
        bench.configure(lease_seconds=30)
        async with running(Consolidator(bench.resources()).run()):
            await work_without_consolidating(bench, distinct(3, prefix="u"))
            await until(lambda: drained(bench))
            gate.set()
            await asyncio.sleep(0.2)
            await until(lambda: drained(bench))
    assert await counted(bench) == (5, 5)


@pytest.mark.parametrize(
    ("error", "said"),
    [(OutageError("The summarizer is down."), "is down"), (KeyError(1), "KeyError")],
)
async def test_a_failing_review_stops_the_run_and_is_made_up_later(make_bench, error, said):
    Counter.before = fail_with(error)
    bench = make_bench(wrong, memory=f"{__name__}:Counter")
    with pytest.raises(HaltError, match=said):
        await bench.run(distinct(4))
    Counter.before = lambda: asyncio.sleep(0)
    await bench.run(distinct(4))
    assert await counted(bench) == (4, 4)


async def test_a_journal_that_few_events_fill_is_trimmed_in_time(make_bench):
    bench = make_bench(wrong, one_at_a_time=True, ledger={"journal_bytes": 1500})
    async with asyncio.timeout(30):
        assert {result.status for result in await bench.run(distinct(8))} == {"failed"}


class Counting(Memory):
    """Notes each batch's size, and writes a lesson from it."""

    sizes = []

    async def read(self, lookup):
        return Recall()

    async def consolidate(self, review):
        self.sizes.append(len(review.tasks))
        return Revision([new_lesson("test", review.tasks[0], "when", "advice")])


async def backlog(make_bench, monkeypatch, serving):
    """A term that has admitted 24 tasks and reviewed none, with a usual batch of 2."""
    monkeypatch.setattr(reviewer, "REVIEW_BATCH", 2)
    monkeypatch.setattr(Counting, "sizes", [])
    bench = make_bench(wrong, memory=f"{__name__}:Counting", concurrency=1)
    await work_without_consolidating(bench, distinct(24))
    fence = await bench.ledger.lead("default", "test", 600)
    term = Term(bench.resources(), fence, Outages(bench.resources(), serving))
    await term.begin()
    await term._admitter.step()
    return bench, term


@pytest.mark.parametrize(
    ("serving", "quick", "sizes"),
    [(True, 600, [2, 8, 14]), (True, 0, [2] * 12), (False, 600, [2] * 12)],
)
async def test_only_the_services_quick_reviews_take_larger_batches(
    make_bench, monkeypatch, serving, quick, sizes
):
    monkeypatch.setattr(reviewer, "_QUICK_SECONDS", quick)
    _, term = await backlog(make_bench, monkeypatch, serving)
    await term.catch_up()
    assert Counting.sizes == sizes


async def test_review_waits_for_its_own_changes_and_for_no_later_event(make_bench, monkeypatch):
    bench, term = await backlog(make_bench, monkeypatch, serving=True)
    assert await term._reviewer.step()
    await term._admitter.step()
    await work_without_consolidating(bench, distinct(1, "later"))
    assert await term._reviewer.step()
    assert not await term._reviewer.step()
