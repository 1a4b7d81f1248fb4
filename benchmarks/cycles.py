"""Recall and record cycles with tau-bench's runs, from 1,000 memories, against mem0 and LangMem."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import harness, peers
from tests.support.cli import wait_for

MEMORIES, CLIENTS, CYCLES = 1000, 32, 3200


def tau_bench_runs():
    rows = json.loads(harness.data("tau-bench/gpt-4o-airline.json").read_text())
    return [
        {"input": row["traj"][1]["content"], "messages": row["traj"], "reward": row["reward"]}
        for row in rows
    ]


def seasoned(runs):
    with (
        harness.stub(0) as url,
        harness.service(harness.filled("cycles", MEMORIES), url) as service,
    ):

        def client(first):
            ask = harness.poster(service.url)
            for number in range(first, CYCLES, CLIENTS):
                run = runs[number % len(runs)]
                text = f"{run['input']} (visit {number})"  # So that no cache has seen it.
                recalled = json.loads(ask("/v1/recall", {"input": text}))
                ask("/v1/episodes", run | {"input": text, "recall_id": recalled["id"]})

        before, began = harness.by_role(service, harness.cpu_seconds), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(client, range(CLIENTS)))
        answered = time.perf_counter() - began
        wait_for(lambda: harness.caught_up(service.url), 600)
        drained = time.perf_counter() - began
        spent = harness.by_role(service, harness.cpu_seconds) - before
        stats = json.loads(harness.poster(service.url)("/v1/stats"))
        assert stats["memory"]["episodes"] == MEMORIES + CYCLES
    costs = {role: 1000 * seconds / CYCLES for role, seconds in spent.items()}
    return CYCLES / answered, CYCLES / drained, costs


if __name__ == "__main__":
    runs, best = tau_bench_runs(), 0.0
    # A peer that refuses a null content should still get its rate measured.
    plain = [
        run | {"messages": [m | {"content": m["content"] or ""} for m in run["messages"]]}
        for run in runs
    ]
    for peer in "mem0", "langmem":
        for clients in (1, 4, CLIENTS):
            job = {"memories": harness.texts(MEMORIES, "seeds"), "runs": plain, "clients": clients}
            figures = peers.measure(peer, harness.WORK, **job)
            harness.report(peer, clients=clients, **figures)
            best = max(best, figures["per_second"])
    rate, drained, costs = seasoned(runs)
    ratios = {"ratio": rate / best, "drained_ratio": drained / best}
    harness.report("seasoned", per_second=rate, drained=drained, **ratios, cpu_milliseconds=costs)
