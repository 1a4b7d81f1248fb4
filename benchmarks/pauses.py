"""The longest recall from a service's start, while it distils, trains and compacts its store.

The service starts on 30,000 cases with no index, distils lessons from some tasks, and trains a real
adapter for a small model. `max_episodes` makes it delete a third of the store, which it then
compacts. One client recalls throughout, and its first recall is the first call of all.

python -m benchmarks.pauses [CASES]
"""

import json
import sys
import time
from itertools import cycle
from statistics import median

from benchmarks import harness

FLAGS = (
    *(
        "--agent",
        "paramagent",
        "--set",
        'memory_options.modes=["cases", "lessons"]',
        "--set",
        "attempts=1",
    ),
    *("--set", "parammem.model=HuggingFaceTB/SmolLM2-135M-Instruct"),
    *("--set", "training.every=280", "--set", "training.samples=16", "--set", "training.epochs=1"),
    *("--set", "training.hint_tokens=8", "--set", "training.diversity_tasks=1"),
)


def shards(home):
    return set(home.glob("store/shards/*/"))


def measure(home, ask):
    """Each recall's time in milliseconds, by what the store was doing when it began."""
    queries, original = cycle(harness.texts(2000, "queries")), shards(home)
    times = {"first": [], "before_compaction": [], "compacting": [], "after_compaction": []}

    def recall(phase):
        times[phase] += harness.milliseconds(
            lambda text: ask("/v1/recall", {"input": text}), [next(queries)]
        )

    def phase():
        if original.isdisjoint(now := shards(home)):
            return "after_compaction"
        return "before_compaction" if now == original else "compacting"

    recall("first")
    tasks = [{"input": text, "expected": "yes"} for text in harness.texts(300, "tasks")]
    ask("/v1/tasks", {"tasks": tasks})
    deadline = time.monotonic() + 400
    while not times["after_compaction"] or b"None has been" in ask("/v1/dashboard/adapters"):
        assert time.monotonic() < deadline, "no adapter was trained, or no compaction ended"
        for _ in range(10):
            recall(phase())
            time.sleep(0.05)
    return times


if __name__ == "__main__":
    cases = int(sys.argv[1]) if sys.argv[1:] else 30_000
    with harness.stub(0.05) as url:
        roles = [f"--set={role}.base_url={url}/v1" for role in ("executor", "summarizer")]
        home, limit = harness.filled("pauses", cases), f"--set=max_episodes={cases // 3}"
        with harness.service(home, None, *FLAGS, *roles, limit) as service:
            times = measure(home, ask := harness.poster(service.url))
            memory = json.loads(ask("/v1/stats"))["memory"]
    every = [each for phase in times.values() for each in phase]
    harness.report(
        "pauses",
        longest=max(every),
        p50=median(every),
        longest_by_phase={phase: max(each, default=None) for phase, each in times.items()},
        recalls={phase: len(each) for phase, each in times.items()},
        memory=memory,
    )
