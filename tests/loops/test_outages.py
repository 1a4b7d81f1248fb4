import asyncio
from contextlib import nullcontext

import pytest

from seasoned import Environment, Prompt, Score
from seasoned.core.concurrency import outlast
from seasoned.core.documents import Queue
from seasoned.core.errors import OutageError, StalledError
from seasoned.core.settings import Settings
from seasoned.loops.slots import Slots
from seasoned.loops.worker import Worker
from seasoned.models.api import RefusedError
from tests.service.test_outages import Switch
from tests.support.bench import tasks_of
from tests.support.waiting import running, until


async def test_the_warning_of_a_retry_gives_the_pause_and_the_cause(caplog):
    async def step():
        if not caplog.messages:
            raise OutageError("The store is down.")

    await outlast(step, Settings(retry_seconds=0.001))
    assert caplog.messages == ["Trying again in 0.001 s: The store is down."]


class TwoSteps(Environment):
    repeatable, asked = False, False

    async def prompt(self):
        return Prompt(system="", user=self.task.input)

    async def step(self, reply):
        asked, self.asked = self.asked, True
        return None if asked else "Are you sure?"

    async def score(self, reply):
        return Score(reward=float(self.asked and reply == "sure"))


def sure(request):
    return "sure" if request.messages[-1].content == "Are you sure?" else "maybe"


async def test_the_wait_for_a_model_is_not_the_agents_time(make_bench):
    bench = make_bench(sure, env=f"{__name__}:TwoSteps", max_episode_seconds=1, retry_seconds=0.1)
    switch = Switch(bench.executor, "complete")
    run = asyncio.create_task(bench.run(tasks_of(("a", None))))
    await until(lambda: switch.failures)
    await asyncio.sleep(1.1)
    switch.mend()
    [result] = await run
    assert (result.status, result.stop) == ("succeeded", "answered")


@pytest.mark.parametrize(
    ("part", "method"), [("executor", "complete"), ("embedder", "embed"), ("store", "search")]
)
async def test_a_long_outage_stops_a_run_and_costs_no_task_a_try(make_bench, part, method):
    bench = make_bench(lambda request: "a", memory="cases", holdout=0)
    await bench.run(tasks_of(("first", "a"), prefix="first"))
    Switch(getattr(bench, part), method)
    await bench.ledger.submit("default", tasks_of(("b", "a"), ("c", "a")))
    if part == "store":
        Switch(bench.store, "stamp")
    with pytest.raises(StalledError, match=f"The {part} is down: Connection refused"):
        await Worker(bench.resources(), Queue(name="default"), Slots(2)).run()
    assert [claim.deliveries for claim in await bench.ledger.claim("default", 9, 1)] == [1, 1]


@pytest.mark.parametrize("alike", [True, False])
async def test_a_refused_probe_stops_a_run_only_if_tasks_are_refused_alike(make_bench, alike):
    def refusing(request):
        text = request.messages[-1].content
        raise RefusedError("Bad request." if alike else f"Bad request: {text}", 400, "")

    bench = make_bench(refusing)
    with pytest.raises(StalledError, match="Bad request") if alike else nullcontext():
        await bench.run(tasks_of(("a", "a")))
    assert (await bench.ledger.counts("default"))["error"] == (not alike)


async def test_leases_that_lapsed_while_the_ledger_was_down_are_not_claimed_again(make_bench):
    async def gated(request):
        await gate.wait()
        return sure(request)

    async def done():
        return not await bench.ledger.unfinished("default")

    gate, tasks = asyncio.Event(), tasks_of(("a", None))
    bench = make_bench(gated, env=f"{__name__}:TwoSteps", lease_seconds=1.5, retry_seconds=0.02)
    await bench.experience.open()
    await bench.ledger.submit("default", tasks)
    async with running(Worker(bench.resources(), Queue(name="default"), Slots(2)).run()):
        await until(lambda: bench.executor.requests)
        error = OutageError("The ledger is down.")
        switches = [Switch(bench.ledger, name, error) for name in ("renew", "claim", "documents")]
        await until(lambda: switches[0].failures >= 4)
        for switch in switches:
            switch.mend()
        await asyncio.sleep(0.3)
        gate.set()
        await until(done)
    assert [result.status for result in await bench.results(tasks)] == ["succeeded"]
