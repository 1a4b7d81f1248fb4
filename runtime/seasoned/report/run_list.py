"""The list of a namespace's runs. Each line is stored, so that listing reads no task."""

from collections.abc import Sequence
from typing import Self

from seasoned.core.documents import RunState
from seasoned.core.records import Record
from seasoned.core.text import clip, plain
from seasoned.experience.search import Experience
from seasoned.models.metering import total
from seasoned.report.results import RunResults
from seasoned.report.summary import Summary, Verdict, summarise_results
from seasoned.report.wording import date, money, percent, points
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.runs import FIGURES, Runs


class RunLine(Record):
    number: int
    file: str
    state: RunState
    started: float | None
    memory: str
    used_memory: bool = True
    tasks: int
    mean_reward: float | None
    verdict: Verdict
    lift: float | None
    llm_calls: int
    """Of the whole run, as is `cost`."""
    cost: float | None

    @classmethod
    def of(cls, summary: Summary) -> Self:
        run, lift = summary.run, summary.deciding_lift
        return cls(
            number=run.number,
            file=run.file,
            state=run.state,
            started=run.started,
            memory=run.profile["memory"],
            used_memory=run.used_memory,
            tasks=summary.tasks,
            mean_reward=summary.mean_reward,
            verdict=summary.verdict,
            lift=lift.estimate if lift else None,
            llm_calls=total(summary.usage).calls,
            cost=summary.cost,
        )


class RunList(Record):
    """What `seasoned report --list --json` prints."""

    runs: list[RunLine]


async def store_line(runs: Runs, summary: Summary) -> None:
    if summary.run.state != "running":
        await runs.put_part(summary.run.number, FIGURES, RunLine.of(summary).model_dump_json())


async def list_runs(ledger: Ledger, experience: Experience, most: int | None = None) -> RunList:
    """The newest first."""
    runs, lines = Runs(ledger, experience.namespace), []
    await runs.read()  # It says so if there is none.
    for number in sorted((entry.number for entry in await runs.entries()), reverse=True)[:most]:
        if stored := await runs.part(number, FIGURES):
            lines.append(RunLine.model_validate_json(stored))
            continue
        results = await RunResults.read(
            ledger, experience.namespace, run := await runs.read(number)
        )
        await store_line(runs, summary := await summarise_results(ledger, experience, run, results))
        lines.append(RunLine.of(summary))
    return RunList(runs=lines)


def runs_text(lines: Sequence[RunLine]) -> str:
    header = ["Run", "Started", "File", "Memory", "Tasks", "Reward", "Calls", "Cost", "Verdict"]
    rows = [header, *map(_cells, lines)]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _cells(line: RunLine) -> list[str]:
    clear = line.verdict in ("helped", "hurt")
    verdict = line.verdict + (f", {points(line.lift)}" if clear and line.lift else "")
    if not line.used_memory:
        verdict = "used no memory"
    return [
        str(line.number),
        date(line.started),
        *(clip(plain(" ".join(text.split())), 32) for text in (line.file, line.memory)),
        f"{line.tasks:,}",
        percent(line.mean_reward),
        f"{line.llm_calls:,}",
        "" if line.cost is None else money(line.cost),
        verdict if line.state == "finished" else f"not finished ({line.state})",
    ]
