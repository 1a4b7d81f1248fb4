"""Figures in words, so that the terminal and the page say the same thing."""

from collections.abc import Sequence
from datetime import datetime

from seasoned.core.text import clip, plain
from seasoned.stats.intervals import Interval
from seasoned.stats.rewards import FieldAccuracy
from seasoned_client.schemas.cascade import CascadeFigures, Saved, ServedAgreement
from seasoned_client.schemas.lift import ArmFigures, Difference, JudgedLift, RatedLift, SpanLift

Rows = Sequence[tuple[str, Sequence[str]]]
"""Each label with its lines. One that has none is left out."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.1%}"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def accuracy(field: FieldAccuracy | None) -> str:
    return f"{percent(field.accuracy)} of {field.filled:,}" if field else ""


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines, with its first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    ]


def labelled(rows: Rows) -> str:
    return plain(
        "\n".join(
            f"{'' if number else label:<10}{' '.join(line.splitlines())}"
            for label, lines in rows
            for number, line in enumerate(lines)
        )
    )


def field_name(name: str) -> str:
    """On one line and short, since a task file or a model wrote it."""
    return clip(plain(" ".join(name.split())), 60)


def rate_with_interval(rate: Interval | ServedAgreement | None) -> str:
    if rate is None:
        return "no task scored"
    return f"{percent(rate.estimate)} ({percent(rate.low)} to {percent(rate.high)})"


def lift_with_interval(lift: Interval | Difference | None) -> str:
    if lift is None:
        return "n/a"
    return f"{points(lift.estimate)} ({points(lift.low)} to {points(lift.high)})"


def live_lift(lift: SpanLift) -> str:
    lead = lift.leading
    doubt = ": not enough evidence" if lead.verdict == "not enough evidence" else ""
    return lift_with_interval(lead) + ("" if lead is lift else " among rated tasks") + doubt


def leading_lift(lift: SpanLift) -> str:
    """The figure to read first, and what it rests on."""
    if not isinstance(lead := lift.leading, RatedLift):
        return f"{lift_with_interval(lead)} points over all tasks: {lead.verdict}."
    ratings = f"{counted(lead.with_memory, 'rating')} with memory and {lead.held_out:,} without"
    if not (lead.with_memory and lead.held_out):
        return f"not known yet. It needs feedback on both groups, and has {ratings}."
    return (
        f"{lift_with_interval(lead)} points, from {ratings}: {lead.verdict}. Most tasks have no "
        "reward, so this assumes that good and bad replies are rated equally often."
    )


def lift_summary(lift: SpanLift) -> list[str]:
    """The leading figure, any warnings about ratings, and what the judge adds."""
    lines = [f"The lift is {leading_lift(lift)}", *lift.warnings]
    if judged := lift.judged:
        lines += [f"With the judge, it is {lift_with_interval(judged)}.", agreement(judged)]
    return lines


def agreement(judged: JudgedLift) -> str:
    text = f"The judge scored {counted(judged.with_memory + judged.held_out, 'task')}."
    if judged.uncorrected is not None:
        text += f" By its scores alone, the lift is {points(judged.uncorrected)}."
    if (both := judged.agreement) is None:
        return f"{text} None of them is rated yet, so its errors are unknown."
    kappa = "" if both.kappa is None else f" (kappa {both.kappa:.2f})"
    biases = {"with memory": both.bias_with_memory, "without": both.bias_held_out}
    off = " and ".join(f"{points(by)} {arm}" for arm, by in biases.items() if by is not None)
    return (
        f"{text} It agrees {percent(both.share)} with {counted(both.pairs, 'rating')}{kappa}, "
        f"and its mean is off by {off}."
    )


def cost_with_interval(cost: Difference | None) -> str:
    if cost is None:
        return "too few tasks"
    digits = 0 if cost.high - cost.low >= 10 else 2
    return f"{cost.estimate:+,.{digits}f} ({cost.low:+,.{digits}f} to {cost.high:+,.{digits}f})"


def arms(lift: SpanLift) -> str:
    def arm(figures: ArmFigures, label: str) -> str:
        unknown = f"{counted(figures.errors, 'error')}, {figures.missing:,} unscored"
        return f"{figures.tasks:,} {label} ({unknown})"

    return f"{arm(lift.with_memory, 'with memory')}, {arm(lift.held_out, 'without')}"


def cascade_summary(cascade: CascadeFigures) -> list[str]:
    did, saved = "would have " if cascade.shadow else "", cascade.saved
    tiers = ", ".join(f"{plain(tier)} {percent(share)}" for tier, share in cascade.tiers.items())
    moved = abs(cascade.recent_share - cascade.share) >= 0.05
    lines = [
        f"{percent(cascade.share)} of {counted(cascade.tasks, 'task')} {did}skipped the executor."
        + (f" Lately it is {percent(cascade.recent_share)}." if moved else "")
        + (f" Answered by: {tiers}." if tiers else "")
    ]
    promise = f"promise of {percent(cascade.target)} agreement"
    if agreement := cascade.agreement:
        about = "" if cascade.shadow else "an estimated "
        exact = cascade.shadow and agreement.low == agreement.high
        rate = percent(agreement.estimate) if exact else rate_with_interval(agreement)
        lines += [
            f"Of {counted(cascade.served, 'answer')}, {about}{rate} "
            f"{did}agreed with it. {cascade.disagreed:,} of {counted(cascade.audits, 'audit')} "
            "disagreed.",
            f"The {promise} is for those answers and the audits together.",
        ]
    else:
        audits = counted(cascade.audits, "audit")
        lines.append(f"It will answer once audits support its {promise}. It has had {audits}.")
    if cascade.corrected:
        lines.append(f"People corrected {counted(cascade.corrected, 'answer')}, counted apart.")
    return [*lines, _savings(saved, did), *filter(None, (saved.note, cascade.alert))]


def _savings(saved: Saved, did: str) -> str:
    """The waiting and the money are net, so either may be a loss."""
    gains, losses = [counted(saved.calls, "call")] if saved.calls else [], list[str]()
    if seconds := round(saved.seconds or 0):
        (gains if seconds > 0 else losses).append(f"{duration(abs(seconds))} of waiting")
    if amount := saved.money:
        (gains if amount > 0 else losses).append(f"{money(abs(amount))} at your prices")
    text = f"That {did}saved {listed(gains) or 'nothing yet'}"
    text += f", and {did}cost {listed(losses)}" if losses else ""
    return f"{text}, net of audits and learning." if gains else f"{text}."


def money_with_interval(cost: Difference) -> str:
    """For a thousand tasks, since one costs too little to read."""
    estimate, low, high = (1000 * each for each in (cost.estimate, cost.low, cost.high))
    return f"{estimate:+,.3g} ({low:+,.3g} to {high:+,.3g}) for 1,000 tasks"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def money(amount: float) -> str:
    """Without a currency, since prices are given without one."""
    if 0 < amount < 0.0001:
        return "under 0.0001"
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.4f}"


def date(seconds: float | None) -> str:
    """In this machine's time zone, which it names."""
    if seconds is None:
        return "no date kept"
    when = datetime.fromtimestamp(seconds).astimezone()
    return f"{when.day} {when:%b %Y, %H:%M %Z}"
