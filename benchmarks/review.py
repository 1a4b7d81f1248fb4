"""Whether one namespace's review keeps up with the service's tasks, when every model is instant.

First, tasks are submitted at 100 a second. Then half as many more run while the consolidator's
process is suspended, and the time that it takes to admit and review those gives its own limit.

python -m benchmarks.review [TASKS [MEMORY]]
"""

import json
import sys
import time

from benchmarks import harness
from seasoned.core.batching import batched
from tests.support.cli import wait_for

TASKS_PER_SECOND = 100
FLAGS = "--concurrency=32", "--set=service.max_workers=1", "--set=lease_seconds=600"


def stats(service):
    return json.loads(harness.poster(service.url)("/v1/stats"))


def submit(service, texts):
    tasks = [{"input": text, "expected": "yes"} for text in texts]
    harness.poster(service.url)("/v1/tasks", {"tasks": tasks})


def until_finished(service):
    def finished():
        now = stats(service)
        return not (now["tasks"]["queued"] or now["tasks"]["running"]) and now

    return wait_for(finished, 600, pause=0.25)


def until_reviewed(service):
    wait_for(lambda: not stats(service)["behind"]["review"], 600, pause=0.25)
    assert not stats(service)["shed"]


def keeping_up(service, count):
    batches, lags = list(batched(harness.texts(count, "tasks"), TASKS_PER_SECOND)), []
    before, began = harness.by_role(service, harness.cpu_seconds), time.perf_counter()
    for second, batch in enumerate(batches, 1):
        submit(service, batch)
        time.sleep(max(began + second - time.perf_counter(), 0))
        lags.append(stats(service)["behind"]["review"])
    lags.append(until_finished(service)["behind"]["review"])
    finished = time.perf_counter() - began
    until_reviewed(service)
    reviewed = time.perf_counter() - began
    spent = harness.by_role(service, harness.cpu_seconds) - before
    return {
        "tasks_per_second": count / finished,
        "reviewed_per_second": count / reviewed,
        "events_behind": {"most": max(lags), "at_the_last_task": lags[-1]},
        "cpu_milliseconds_per_task": {role: 1000 * each / count for role, each in spent.items()},
    }


def catching_up(service, count):
    [consolidator] = service.titled("ConsolidatorActor")
    time.sleep(2)  # So that it is not suspended while it holds SQLite's lock.
    consolidator.suspend()
    try:
        for batch in batched(harness.texts(count, "backlog"), 1000):
            submit(service, batch)
        until_finished(service)
    finally:
        consolidator.resume()
    began = time.perf_counter()
    until_reviewed(service)
    return count / (time.perf_counter() - began)


def main(tasks="5000", memory="auto"):
    with (
        harness.stub(0) as url,
        harness.service(harness.fresh("review"), url, "--memory", memory, *FLAGS) as service,
    ):
        figures = keeping_up(service, int(tasks))
        limit = catching_up(service, int(tasks) // 2)
    harness.report(memory, **figures, backlog_tasks_per_second=limit)


if __name__ == "__main__":
    main(*sys.argv[1:])
