"""What `seasoned status` prints: a few lines on a namespace, or on one task."""

from seasoned.core.text import clip
from seasoned.report import wording
from seasoned.report.wording import counted, labelled
from seasoned_client.schemas.lift import Lift
from seasoned_client.schemas.service import Stats, TaskState

_TEXT = 300
_LIFTS = {"helped": "Memory helps", "hurt": "Memory hurts"}


def status_text(stats: Stats) -> str:
    memory = stats.memory
    kept = [(memory.cases, "case"), (memory.lessons, "lesson"), (memory.episodes, "episode")]
    return labelled(
        [
            ("Service", (_health(stats) or ["Working."]) + _past_trouble(stats)),
            ("Tasks", _tasks(stats)),
            ("Memory", [", ".join(counted(*each) for each in kept)]),
            ("Lift", _lift(stats.lift)),
            ("Cascade", wording.cascade_summary(stats.cascade) if stats.cascade else []),
        ]
    )


def task_text(task: TaskState) -> str:
    reward = "" if task.reward is None else f", reward {wording.number(task.reward)}"
    texts = {"Input": task.input, "Output": task.output, "Error": task.error}
    return labelled(
        [
            ("Task", [f"{task.id}: {task.status}{reward}"]),
            *((label, [clip(text, _TEXT)]) for label, text in texts.items() if text),
            ("Shown", [", ".join(task.shown)] if task.shown else []),
        ]
    )


def _health(stats: Stats) -> list[str]:
    lines = [f"Halted. {stats.halted}"] if stats.halted else []
    lines += [cause for cause in stats.degraded.values() if cause != stats.halted]
    if behind := [f"{part} by {counted(n, 'event')}" for part, n in stats.behind.items() if n > 0]:
        lines.append(f"Learning is behind: {', '.join(behind)}.")
    return lines


def _past_trouble(stats: Stats) -> list[str]:
    """These counts never go down, so they say nothing about the present."""
    lines = []
    if stats.shed:
        lines.append(f"Review skipped {counted(stats.shed, 'task')} to keep up.")
    if stats.bypassed:
        lines.append(f"{counted(stats.bypassed, 'call')} got no memory, as it was slow or down.")
    if stats.lost_writes:
        lines.append(f"The ledger has lost writes {counted(stats.lost_writes, 'time')}.")
    return lines


def _tasks(stats: Stats) -> list[str]:
    names = {"error": "in error"}
    counts = [f"{n:,} {names.get(status, status)}" for status, n in stats.tasks.items() if n]
    none = "None yet. Send some with `seasoned submit TASKS`."
    if stats.memory.episodes:
        none = "None submitted. Your own agents' calls count as episodes."
    lines = [", ".join(counts) or none]
    if stats.tasks.get("error"):
        lines.append("`seasoned results --errors` gives the causes.")
    return lines


def _lift(lift: Lift | None) -> list[str]:
    if lift is None:
        return ["Not measured yet: it needs tasks with memory, and some drawn to get none."]
    if lift.leading is not lift:
        return wording.lift_summary(lift)
    first = f"{_LIFTS.get(lift.verdict, 'Not enough evidence yet')}: "
    tasks = f"{counted(lift.with_memory.tasks, 'task')} with it and {lift.held_out.tasks:,} without"
    figure = f"{wording.lift_with_interval(lift)} points, from {tasks}."
    return [first + figure, *wording.lift_summary(lift)[1:]]
