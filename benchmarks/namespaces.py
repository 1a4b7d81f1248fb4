"""200 namespaces against one, in one `seasoned serve`: recall, idle processor time and `/metrics`.

Each namespace has ten cases. The recalls go to each namespace in turn, one at a time.

python -m benchmarks.namespaces [NAMESPACES [sqlite|redis]]
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import psutil

from benchmarks import harness
from seasoned.core.batching import batched
from seasoned.service.autoscaler import LINGER_SECONDS
from tests.support.cli import wait_for
from tests.support.redis import RedisProcess

CASES, RECALLS, WARMING, SCRAPES, IDLE_SECONDS = 10, 600, 200, 40, 10


def fill(url, name, texts):
    ask = harness.poster(url)
    for number, text in enumerate(texts):
        run = {"input": text, "messages": [], "reward": number % 2, "correction": "yes"}
        ask("/v1/episodes", run, name)


def measure(service, redis, names):
    def spent():
        totals = harness.by_role(service, harness.cpu_seconds)
        totals["redis"] = harness.cpu_seconds(psutil.Process(redis.pid)) if redis else 0.0
        return totals

    def recall(text):
        return json.loads(ask("/v1/recall", {"input": text}, next(turns)))

    wait_for(lambda: harness.caught_up(service.url), 120, pause=1)
    ask, turns = harness.poster(service.url), cycle(names)
    queries = harness.texts(WARMING + RECALLS, "queries")
    assert sum(len(recall(text)["items"]) for text in queries[:WARMING])
    before = spent()
    p50 = harness.p50(recall, queries[WARMING:], warming=0)
    costs = {role: 1000 * seconds / RECALLS for role, seconds in (spent() - before).items()}
    time.sleep(LINGER_SECONDS + 4)
    before = spent()
    time.sleep(IDLE_SECONDS)
    idle = {role: 100 * seconds / IDLE_SECONDS for role, seconds in (spent() - before).items()}
    ask = harness.poster(service.url)
    [first] = harness.milliseconds(ask, ["/metrics"])
    scrape = harness.p50(ask, ["/metrics"] * SCRAPES, warming=0)
    figures = {"recall_p50": p50, "idle_percent": sum(idle.values()), "metrics_p50": scrape}
    harness.report(
        len(names),
        **figures,
        metrics_after_writes_to_all=first,
        metrics_bytes=len(ask("/metrics")),
        cpu_milliseconds_per_recall=costs,
        idle_percent_by_role=idle,
    )
    return figures


def main(count="200", ledger="sqlite"):
    names = [f"team{number}" for number in range(int(count))]
    seeds = dict(
        zip(names, batched(harness.texts(CASES * len(names), "seeds"), CASES), strict=True)
    )
    with ExitStack() as stack:
        redis = ledger == "redis" and stack.enter_context(RedisProcess(harness.fresh("redis")))
        flags = (
            f"--set=service.max_namespaces={count}",
            *(("--redis-url", redis.url) if redis else ()),
        )
        url = stack.enter_context(harness.stub(0))
        service = stack.enter_context(harness.service(harness.fresh("namespaces"), url, *flags))
        fill(service.url, names[0], seeds[names[0]])
        one = measure(service, redis, names[:1])
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: fill(service.url, name, seeds[name]), names[1:]))
        many = measure(service, redis, names)
    harness.report("ratios", **{name: many[name] / one[name] for name in one})


if __name__ == "__main__":
    main(*sys.argv[1:])
