"""The collections on disk behave as those in memory, and saved runs keep their digests."""

from unittest.mock import Mock

import pytest

from seasoned.core.documents import Queue
from seasoned.core.errors import OutageError
from seasoned.core.records import Result, digest, digest_of_many
from seasoned.runner.feeder import Feeder
from seasoned.runner.on_disk import DiskDict, Joined
from seasoned.storage.ledger.base import Commit
from tests.support.bench import Quiet, tasks_of
from tests.support.waiting import running, until


def test_a_disk_dict_keeps_its_order_as_a_dict_does():
    items = [("b", 1), ("", [2]), ("é", None), ("b", 4)]
    stored = DiskDict(items)
    assert not stored.add("b", 5) and stored.add("z", 6)
    assert list(stored.items()) == list(dict([*items, ("z", 6)]).items())
    assert len(stored) == 4 and "é" in stored and "a" not in stored and stored.get("a", 7) == 7
    assert stored.listed()[1:] == ([2], None, 6) and stored.listed()[-1] == 6
    assert stored.listed(str.encode) == [[2], 4, 6, None] != stored.listed()


def test_joined_sequences_are_indexed_as_one():
    joined = Joined([[0, 1], [], (2, 3)])
    assert (list(joined), joined[2], joined[-1], joined[1:3]) == ([0, 1, 2, 3], 2, 3, [1, 2])
    with pytest.raises(IndexError):
        joined[4]


def test_a_full_disk_is_named():
    stored = DiskDict()
    stored._database.execute("PRAGMA max_page_count = 8")
    with pytest.raises(OutageError, match="free some disk, or set TMPDIR"):
        stored["a"] = "x" * 100_000


async def test_a_failed_read_of_the_next_task_skips_no_task(make_bench):
    bench, tasks = make_bench(concurrency=1, max_lag=0), tasks_of(*[(n, n) for n in "abc"])
    ledger, stored = bench.ledger, DiskDict((task.id, task) for task in tasks)
    feeder = Feeder(bench.settings, ledger, Queue(name="q", frozen=True), Quiet())
    await feeder.open(stored.listed(), "tasks")
    stored.at = Mock(side_effect=[OutageError("The disk is full."), *tasks[1:]])
    async with running(feeder.feed()):
        for task in tasks:
            [claim] = await until(lambda: ledger.claim("q", 1, 60))
            assert claim.task == task
            result = Result(id=task.id, input=task.input, status="unscored")
            await ledger.commit("q", [Commit(claim, result, ())])


@pytest.mark.parametrize("texts", [[], ["a"], ['"é"', "", "\\ ☃"]])
def test_the_digest_of_many_texts_is_the_digest_that_runs_were_saved_under(texts):
    assert digest_of_many(iter(texts)) == digest(*texts)
