"""Everything that the checker reads, gathered once a chaos run has settled."""

import json
import time
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from checks.chaos.agents import WAYS, Outcome
from checks.chaos.model_server import billed

ROLES = ("executor", "summarizer")


@dataclass
class Evidence:
    accepted: list[str]
    outcomes: list[Outcome]
    recalls: int
    """How many times the outside agents sent a recall, answered or not."""
    api_kills: int
    forgotten: dict[str, list[str]]
    """By the word that marks a task, the episodes that `forget` said it had removed."""
    results: list[dict]
    stats: dict
    metrics: dict[tuple[str, ...], float]
    export: str
    items: list[dict]
    episodes: list[dict]
    bills: dict[str, tuple[int, int, int]]
    """By role, the model server's own count of calls, prompt tokens and completion tokens."""
    cut_short: dict[str, tuple[int, int, int]]
    """The same, estimated from their size, for the calls whose replies it cut short."""
    uncounted_when_calm: list[int]
    """What was billed and not counted, in a last round of work with no faults."""


def gather(rig):
    uncounted = _work_without_faults(rig)
    export = rig.get("/v1/memory/export")
    rows = [json.loads(line) for line in export.split("\n")[1:-2]]
    return Evidence(
        accepted=rig.accepted,
        outcomes=rig.agents.outcomes,
        recalls=len(rig.agents.recalls),
        api_kills=rig.api_kills,
        forgotten=rig.forgotten,
        results=[each.model_dump() for each in rig.client().results()],
        stats=rig.client().stats().model_dump(),
        metrics=_metrics(rig),
        export=export,
        items=[row["item"] for row in rows if "item" in row],
        episodes=[row["episode"] for row in rows if "episode" in row],
        bills={role: billed(rig.folder, role) for role in ROLES},
        cut_short={role: billed(rig.folder, f"{role}.cut") for role in ROLES},
        uncounted_when_calm=uncounted,
    )


def counted(metrics, role):
    """The service's count of a role's calls, prompt tokens and completion tokens."""
    tokens = (metrics["model_tokens_total", kind, role] for kind in ("prompt", "completion"))
    return int(metrics["model_calls_total", role]), *map(int, tokens)


def _work_without_faults(rig):
    """Counts of earlier calls may still arrive during a round, and on a busy machine a call may
    time out and be billed. So there are several rounds. A real undercount spoils them all."""
    for _ in range(8):
        before = _uncounted(rig)
        rig.submit(32)
        for _ in WAYS:
            rig.agents.solve_one()
        rig.settle()
        for _ in range(10):  # The proxy counts a call just after it has answered.
            rises = [now - then for now, then in zip(_uncounted(rig), before, strict=True)]
            if not any(rises):
                return rises
            time.sleep(0.2)
    return rises


def _uncounted(rig):
    metrics = _metrics(rig)
    return [
        bill - count
        for role in ROLES
        for bill, count in zip(billed(rig.folder, role), counted(metrics, role), strict=True)
    ]


def _metrics(rig):
    text = rig.get("/metrics")
    return {
        (sample.name.removeprefix("seasoned_"), *_labels(sample)): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def _labels(sample):
    return [value for name, value in sorted(sample.labels.items()) if name != "memory_namespace"]
