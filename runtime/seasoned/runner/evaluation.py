"""The paired evaluation: the same held-out tasks with memory frozen, and with none.

Each arm is a queue, named by a digest of all that can affect its results. So running the same
evaluation again finds its results, and any other evaluation starts afresh.
"""

from collections.abc import Sequence

from pydantic import JsonValue

from seasoned.core.documents import Evaluation, Queue
from seasoned.core.records import Record, Task, digest, digest_of_many
from seasoned.runner.taskfile import Workload
from seasoned.storage.view import View

INCIDENTAL = {
    *("home", "redis_url", "qdrant_url", "ray_address", "ledger", "workers", "lease_seconds"),
    *("retry_seconds", "request_timeout", "request_retries", "max_spend", "max_total_tokens"),
    *("input_price", "output_price", "limit", "eval", "adapter_url", "url", "service"),
    *("eval_baseline", "eval_split", "encoding", "sheet", "eval_sheet"),
}
"""Settings that cannot change a result. Stored names depend on it, so add only new settings."""
_OF_LEARNING = {
    *("concurrency", "max_lag", "holdout", "approve_lessons", "retention_days", "unscored_days"),
    "exploration",
}
_OF_MEMORY = {
    *("memory", "memory_options", "learners", "feedback", "read", "max_cases", "max_episodes"),
    "adapter",
}


def plan_evaluation(workload: Workload, view: View, code: str = "") -> Evaluation:
    """Name the two queues. `code` stands for the caller's own functions, if there are any."""
    settings, tasks = workload.settings, workload.eval_tasks

    def name(left_out: set[str], depends_on: JsonValue) -> str:
        chosen = changed_settings(settings, INCIDENTAL | _OF_LEARNING | left_out)
        return digest(tasks_digest(tasks), chosen, depends_on)

    def queue(left_out: set[str], depends_on: JsonValue) -> str:
        return f"{settings.namespace}/eval/{name(left_out, depends_on)}"

    learned: list[JsonValue] = [view.consolidated, *view.serving.adapters.values()]
    # A function can change while its source does not, so it never gets an earlier run's baseline.
    own: list[JsonValue] = [*learned, code] if code else []
    return Evaluation(
        file=workload.eval_source,
        task_ids=tuple(task.id for task in tasks),
        repeated=workload.repeated(),
        position=view.consolidated,
        terms=name(set(), code),
        memory_lane=queue(set(), own or learned),
        baseline_lane=queue(_OF_MEMORY, [*own, "baseline"] if own else None),
    )


def arms_to_run(evaluation: Evaluation, namespace: str) -> dict[str, Queue]:
    """The queues by label. In a comparison, the baseline is run once, in a namespace of its own."""
    ours, baseline = evaluation.memory_lane, evaluation.baseline_lane
    if ours == baseline or not baseline.startswith(f"{namespace}/eval/"):
        return {"Held out": Queue(name=ours, frozen=True)}
    return {
        "Held out, with memory": Queue(name=ours, frozen=True),
        "Held out, no memory": Queue(name=baseline, frozen=True, bare=True),
    }


def changed_settings(record: Record, left_out: set[str]) -> JsonValue:
    """Defaults are left out, so that a release which adds a setting still finds earlier runs."""
    return record.model_dump(mode="json", exclude=left_out, exclude_defaults=True)


def tasks_digest(tasks: Sequence[Task]) -> str:
    return digest_of_many(f"{task.id} {task.fingerprint}" for task in tasks)
