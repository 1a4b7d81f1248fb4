"""Many namespaces: how consolidators share them, and that idle ones cost nothing."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from inspect import iscoroutinefunction

import pytest

from seasoned.core.errors import OutageError
from seasoned.loops import activity, actor_pool
from seasoned.loops.actor_pool import LocalLauncher
from seasoned.loops.actors import ConsolidatorActor
from seasoned.service import autoscaler
from seasoned.service.shares import share
from seasoned.storage.ledger import base
from seasoned.storage.vectors.base import Store
from tests.service.test_operation import metrics
from tests.support.waiting import until

NAMES = [f"team{number}" for number in range(6)]


def test_shares_are_even_and_only_the_newest_move():
    shares = share(set("abcde"), [1, 2], {})
    assert shares == {1: list("ace"), 2: list("bd")}
    assert share(set("abcde"), [1, 2], shares) == shares
    assert (shares := share(set("abcde"), [2], shares)) == {2: list("bdace")}
    assert (shares := share(set("abcde"), [2, 3], shares)) == {2: list("bda"), 3: list("ec")}
    assert share(set("bda"), [2, 3], shares) == {2: list("bd"), 3: list("a")}


class Consolidators:
    """Lets a test kill one or make it hang. Either way it writes no more, and keeps its leases."""

    def __init__(self, monkeypatch):
        self.actors, self.faults, self.may_start = [], {}, True
        launch = LocalLauncher.launch

        @asynccontextmanager
        async def launching(launcher, job):
            if job.actor is ConsolidatorActor and not self.may_start:
                raise OutageError("There is no node for it.")
            async with launch(launcher, job) as (node, follow):
                if job.actor is ConsolidatorActor:
                    self.actors.append(follow.__self__)
                yield node, lambda plan: self._follow(follow, plan)

        monkeypatch.setattr(LocalLauncher, "launch", launching)
        monkeypatch.setattr(actor_pool, "RESTART_SECONDS", 0.01)

    async def _follow(self, follow, plan):
        while self.faults.get(follow.__self__) == "hang":
            await asyncio.sleep(0.01)
        if self.faults.get(follow.__self__) == "die":
            raise OutageError("The consolidator stopped unexpectedly.")
        return await follow(plan)

    async def strike(self, fault, ledger, monkeypatch):
        async def unsent(*arguments):
            pass

        self.faults[actor := self.actors[0]] = fault
        with monkeypatch.context() as patch:
            patch.setattr(ledger, "resign", unsent)
            await actor.drain()
        actor._loops.clear()

    def loads(self):
        return sorted(len(each._loops) for each in self.actors if each._loops)


@pytest.mark.parametrize(("ledger", "fault"), [("sqlite", "hang"), ("redis", "die")])
async def test_namespaces_move_off_a_lost_consolidator_and_back(
    serve, request, monkeypatch, ledger, fault
):
    async def learn(round):
        for name in NAMES:
            await rig.submit(f"{name} {round}", namespace=name)
        for name in NAMES:
            await rig.settle(name)

    monkeypatch.setattr(autoscaler, "LINGER_SECONDS", 600)
    consolidators = Consolidators(monkeypatch)
    url = request.getfixturevalue("redis_url") if ledger == "redis" else None
    rig = await serve(redis_url=url, lease_seconds=0.6, service={"consolidators": 3})
    await learn(1)
    await until(lambda: consolidators.loads() == [2, 2, 2])

    consolidators.may_start = False
    await consolidators.strike(fault, rig.bench.ledger, monkeypatch)
    await learn(2)
    await until(lambda: consolidators.loads() == [3, 3])
    assert (await rig.supervisor.health()).fault is None

    consolidators.may_start, consolidators.faults = True, {}
    await until(lambda: consolidators.loads() == [2, 2, 2])
    await learn(3)
    figures = await metrics(rig)
    for name in NAMES:
        assert figures["seasoned_reward_count", name] == 3
        assert figures["seasoned_admissions_total", "case", name] == 3


def count_calls(bench, monkeypatch):
    """Counts the calls of the ledger and the store, by method and first argument."""
    calls = Counter()

    def counting(name, method):
        async def call(*arguments, **options):
            calls[name, arguments[0] if arguments and isinstance(arguments[0], str) else ""] += 1
            return await method(*arguments, **options)

        return call

    for target, interface in (bench.ledger, base.Ledger), (bench.store, Store):
        for name in dir(interface):
            if iscoroutinefunction(getattr(interface, name)):
                monkeypatch.setattr(target, name, counting(name, getattr(target, name)))
    return calls


def touched(calls):
    return {queue for _, queue in calls if queue in NAMES}


@pytest.fixture
async def used(serve, monkeypatch):
    """A service whose namespaces have each learned from a task, with its calls being counted."""
    monkeypatch.setattr(activity, "_SELDOM_POLLS", 10**6)
    rig = await serve(learners="head", lease_seconds=600)
    rig.calls = count_calls(rig.bench, monkeypatch)
    for name in NAMES:
        await rig.submit("a", namespace=name)
    for name in NAMES:
        await rig.settle(name)
    return rig


async def quiet(rig):
    """Wait until the supervisor makes plan after plan with no call that names a namespace."""

    async def nothing_touched():
        rig.calls.clear()
        await until(lambda: rig.calls["documents", "~service"] >= 12)
        return not touched(rig.calls)

    await until(nothing_touched)


async def test_an_idle_namespace_gets_no_calls_from_the_loops_or_a_scrape(used, monkeypatch):
    monkeypatch.setattr(autoscaler, "LINGER_SECONDS", 0.1)
    await until(lambda: not used.supervisor.plan.active)
    await quiet(used)
    assert {method for method, _ in used.calls} == {"documents", "summaries"}

    before = await metrics(used)
    recounted = []
    for _ in NAMES:
        used.calls.clear()
        assert (await metrics(used)).keys() == before.keys()
        assert {method for method, queue in used.calls if queue in NAMES} == {"count"}
        recounted += touched(used.calls)
    assert sorted(recounted) == NAMES

    used.calls.clear()
    await used.submit("b", namespace="team3")
    await used.settle("team3")
    assert touched(used.calls) == {"team3"}
    after = await metrics(used)
    assert [after["seasoned_memory_items", "case", name] for name in NAMES] == [1, 1, 1, 2, 1, 1]
    assert [after["seasoned_reward_count", name] for name in NAMES] == [1, 1, 1, 2, 1, 1]


async def test_a_leader_that_has_caught_up_polls_nothing_of_its_own(serve, monkeypatch):
    monkeypatch.setattr(activity, "_SELDOM_POLLS", 10**6)
    monkeypatch.setattr(autoscaler, "LINGER_SECONDS", 600)
    rig = await serve(learners="head", lease_seconds=600, holdout=0.5)
    rig.calls = count_calls(rig.bench, monkeypatch)
    for _ in range(2):
        for name in NAMES:
            await rig.call("POST", "/v1/recall", namespace=name, json={"input": "a"})
        for name in NAMES:
            await rig.settle(name)
        await quiet(rig)
        assert rig.supervisor.plan.active == set(NAMES)
