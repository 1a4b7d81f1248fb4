"""A run's answers in words, for the terminal and the page: did memory help, and at what cost."""

from seasoned.models.metering import total
from seasoned.report.held_out import HeldOut
from seasoned.report.sources import COPIED, EXECUTOR, Source
from seasoned.report.summary import RunFacts, Summary
from seasoned.report.wording import (
    accuracy,
    counted,
    field_name,
    lift_summary,
    lift_with_interval,
    money,
    points,
)
from seasoned.runner.taskfile.workload import repeated_tasks_notice
from seasoned_client.schemas.lift import SpanLift

_HEADLINES = {
    "helped": "Memory helped",
    "hurt": "Memory hurt",
    "not enough evidence": "Not enough evidence that memory made a difference",
    "not measured": "The effect of memory was not measured",
}
_STATES = {
    "running": "It is still going, or was killed",
    "killed": "It was killed",
    "interrupted": "It was interrupted",
    "capped": "It reached its cap on spending or tokens",
    "halted": "A fault stopped it",
}
_SOURCES = {
    COPIED: "A copied case",
    "head": "The head, a trained classifier",
    "template": "Templates from solved cases",
    "adapter": "The adapter, a fine-tune",
    "student": "The student, a small model",
    "correction": "A person's correction",
}


def headline(summary: Summary) -> str:
    if not summary.finished:
        return "This run is not finished"
    return _HEADLINES[summary.verdict] if summary.run.used_memory else "This run used no memory"


def progress(summary: Summary) -> str:
    """How far an unfinished run got."""
    done = [f"{summary.tasks - summary.unfinished:,} of {counted(summary.tasks, 'task')} done"]
    if planned := summary.run.held_out_tasks:
        paired = summary.eval.paired if summary.eval else 0
        done.append(f"{paired:,} of {counted(planned, 'held-out task')} scored in both arms")
    return (
        f"{_STATES[summary.run.state]}, with {' and '.join(done)}. "
        "Run the same command again to finish it."
    )


def evidence(summary: Summary) -> str:
    """The figures behind the headline, or how to get them."""
    measured = _measured(summary)
    if not summary.finished:
        so_far = f" So far, {measured[0].lower()}{measured[1:]}" if measured else ""
        return progress(summary) + so_far
    if not summary.run.used_memory:
        return "Its scores are the model's own, and count in no lift."
    if measured:
        return measured + _how_to_narrow(summary)
    if summary.run.erased:
        return "Its held-out results were erased, by `forget` or for their age."
    if summary.errors == summary.tasks:
        return "Every task ended in error. Mend the cause, and run the same command again."
    if summary.eval is None:
        return (
            "To measure it, run the same command with --eval FILE, a file of tasks that are not in "
            "the stream, or start again with --eval-split 0.2. They are scored once with memory "
            "frozen and once with none."
        )
    return (
        "No held-out task was scored both with memory and without. Run the same command again, "
        "with eval_baseline on, and check that they have expected answers."
    )


def _measured(summary: Summary) -> str:
    if summary.deciding_lift is None:
        return ""
    if summary.eval and summary.eval.reward_lift:
        return _held_out_evidence(summary, summary.eval)
    return _live_evidence(summary.lift) if summary.lift else ""


def _how_to_narrow(summary: Summary) -> str:
    if summary.verdict != "not enough evidence":
        return ""
    if summary.eval and summary.eval.reward_lift:
        return " More held-out tasks would narrow the interval."
    return " A longer stream narrows the interval, and --eval FILE does so sooner."


def _held_out_evidence(summary: Summary, held_out: HeldOut) -> str:
    lift = held_out.reward_lift
    assert lift is not None
    measure = "success rate"
    tasks = f"{held_out.gained:,} succeeded only with memory, and {held_out.lost:,} only without"
    if summary.partial_credit:
        measure = "mean reward"
        tasks = f"{held_out.better:,} scored higher with memory, and {held_out.worse:,} lower"
    retried = has_retries(summary)
    text = (
        f"On {counted(held_out.paired, 'held-out task')}, memory changed the {measure}"
        f"{' after retries' if retried else ''} by {points(lift.estimate)} points "
        f"(95% interval {points(lift.low)} to {points(lift.high)}): {tasks}."
    )
    if retried:
        first = lift_with_interval(held_out.first_attempt_lift)
        text += f" At the first attempt, the change is {first}."
    if summary.finished and (left_out := held_out.tasks - held_out.paired):
        text += (
            f" This leaves out {counted(left_out, 'task')} not scored in both arms "
            f"({counted(held_out.errors, 'error')} with memory, "
            f"{held_out.baseline_errors:,} without)."
        )
    return f"{text} {repeated_tasks_notice(held_out.repeated)}" if held_out.repeated else text


def _live_evidence(lift: SpanLift) -> str:
    if lift.leading is not lift:
        return " ".join(lift_summary(lift))
    return (
        f"Against {counted(lift.held_out.tasks, 'task')} of this run drawn to get none, memory "
        f"changed the first attempt's reward by {points(lift.estimate)} points (95% interval "
        f"{points(lift.low)} to {points(lift.high)})."
    )


def has_retries(summary: Summary) -> bool:
    """Format 1 did not record the attempts, so there the rewards have to show it."""
    rewards = [(summary.first_attempt_mean_reward, summary.mean_reward)]
    if held_out := summary.eval:
        rewards += [
            (held_out.first_attempt_mean_reward, held_out.mean_reward),
            (held_out.baseline_first_attempt_mean_reward, held_out.baseline_mean_reward),
        ]
    differ = any(abs((first or 0) - (last or 0)) > 1e-9 for first, last in rewards)
    return summary.run.attempts > 1 or differ


def spending(summary: Summary) -> str:
    """What the run cost, and what memory saves or adds on a task."""
    return " ".join(filter(None, (_cost(summary), _skipped(summary), _per_task(summary))))


def _cost(summary: Summary) -> str:
    used = total(summary.usage)
    calls = f"{counted(used.calls, 'model call')} with {counted(used.tokens, 'token')}"
    if not used.calls:
        own = ", and does not count what your solve function calls" if _solved(summary.run) else ""
        text = f"Seasoned called no model{own}."
    elif summary.cost is None:
        text = f"The run made {calls}. To see the money, set input_price and output_price."
    else:
        text = f"The run made {calls}, which cost {money(summary.cost)} in your prices' currency."
    if inherited := summary.run.inherited:
        text += f" Another run had already done {inherited:,} of its tasks, and has their cost."
    return text


def _skipped(summary: Summary) -> str:
    held_out = summary.eval
    if held_out and (skipped := held_out.without_a_call):
        if skipped == held_out.tasks:
            return "With memory, no model was called for any held-out task."
        return f"With memory, {skipped:,} of {held_out.tasks:,} held-out tasks called no model."
    if skipped := summary.without_a_call:
        return f"Memory answered {skipped:,} of {counted(summary.tasks, 'task')} with no model."
    return ""


def _per_task(summary: Summary) -> str:
    held_out, live = summary.eval, summary.lift
    if not (summary.run.used_memory and total(summary.usage).tokens):
        return ""
    if held_out and (ours := held_out.per_task) and (theirs := held_out.baseline_per_task):
        text = (
            f"A held-out task took {ours.tokens:,.0f} tokens with memory, and "
            f"{theirs.tokens:,.0f} without"
        )
        extra = (ours.cost or 0.0) - (theirs.cost or 0.0)
    elif live and live.tokens and (tokens := round(live.tokens.estimate)):
        more = "more" if tokens > 0 else "fewer"
        text = f"With memory, a task took about {abs(tokens):,} {more} tokens"
        extra = live.money.estimate if live.money else 0.0
    else:
        return ""
    if extra:
        text += f", so 1,000 tasks cost {money(1000 * abs(extra))} "
        text += "more" if extra > 0 else "less"
    return f"{text}."


def source_name(source: Source, run: RunFacts) -> str:
    if source.name != EXECUTOR:
        return _SOURCES.get(source.name, source.name)
    executor = "Your solve function" if _solved(run) else "The executor"
    return f"{executor}, {'shown memory' if source.shown_memory else 'alone'}"


def _solved(run: RunFacts) -> bool:
    return run.profile.get("model") == "solve"


def scored(summary: Summary) -> str:
    """For partial credit, where a task that fell short has not simply failed."""
    return f"{summary.succeeded + summary.failed:,} scored ({summary.succeeded:,} as a success)"


def field_table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each field, the commonest first."""
    parts = {"Stream": summary.fields}
    if held_out := summary.eval:
        parts |= {"Held out, memory": held_out.fields, "Held out, none": held_out.baseline_fields}
    parts = {label: fields for label, fields in parts.items() if fields}
    names = dict.fromkeys(name for fields in parts.values() for name in fields)
    rows = [
        [field_name(name), *(accuracy(fields.get(name)) for fields in parts.values())]
        for name in names
    ]
    return ["Field", *parts], rows
