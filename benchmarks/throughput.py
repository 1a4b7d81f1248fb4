"""`seasoned run` with 256 episodes in flight, against a bare asyncio loop making the same calls.

Each task makes 3 calls of a stub that answers in 1 s. Both rates are the stub's own count of tasks,
from its first call to its last. Seasoned has the default memory, and starts from 10,000 cases.
"""

import asyncio
import sys
from contextlib import ExitStack

import aiohttp
import httpx
import psutil

from benchmarks import harness
from benchmarks.lookups import SYSTEM
from tests.support.redis import RedisProcess

IN_FLIGHT, TASKS, CASES = 256, 256 * 20, 10_000
ENV = "--env", "benchmarks.lookups:Lookups"


async def bare_loop(url):
    waiting = iter(harness.texts(TASKS, "tasks"))
    tools = [{"type": "function", "function": {"name": "look_up"}}]

    async def agent(http):
        for text in waiting:
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
            while True:
                body = {"model": "stub", "messages": messages, "tools": tools}
                async with http.post(f"{url}/v1/chat/completions", json=body) as response:
                    message = (await response.json())["choices"][0]["message"]
                if not message.get("tool_calls"):
                    break
                messages += message, {"role": "tool", "content": "It is filed."}

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(agent(http) for _ in range(IN_FLIGHT)))


def rate(url):
    log = httpx.get(f"{url}/log").json()
    assert len(log["ended"]) == TASKS
    return TASKS / (log["ended"][-1] - log["first"]), log["calls"] / TASKS


def seasoned(url, ledger):
    """Also each part's processor time per task, over the middle of the run."""
    with ExitStack() as stack:
        redis = ledger == "redis" and stack.enter_context(RedisProcess(harness.fresh("redis")))
        storage = ("--redis-url", redis.url) if redis else ()
        home = harness.filled("throughput", CASES, *ENV, *storage)
        tasks = harness.write_tasks(home / "tasks.jsonl", TASKS, "tasks")
        flags = "--home", home, "--base-url", f"{url}/v1", "--concurrency", IN_FLIGHT
        run = stack.enter_context(
            harness.start("run", tasks, *flags, *ENV, *storage, *harness.STUB_EMBEDDER)
        )

        def spent_at(tasks):
            run.until(lambda: harness.ended(url) >= tasks, 600)
            spent = harness.by_role(run, harness.cpu_seconds)
            spent["redis"] = harness.cpu_seconds(psutil.Process(redis.pid)) if redis else 0.0
            return harness.ended(url), spent

        (first, before), (last, after) = spent_at(TASKS // 5), spent_at(TASKS * 4 // 5)
        harness.finish(run)
    return {role: 1000 * (after[role] - before[role]) / (last - first) for role in after}


if __name__ == "__main__":
    with harness.stub(1.0) as url:
        asyncio.run(bare_loop(url))
        bare, _ = rate(url)
        for ledger in sys.argv[1:] or ("sqlite", "redis"):
            costs = seasoned(url, ledger)
            ours, calls = rate(url)
            figures = {"bare": bare, "seasoned": ours, "ratio": ours / bare, "calls": calls}
            harness.report(ledger, **figures, cpu_milliseconds_per_task=costs)
