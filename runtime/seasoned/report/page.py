"""The report of a run: one HTML file that loads nothing else."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from markupsafe import Markup

from seasoned.core.documents import Manifest
from seasoned.core.errors import InputError
from seasoned.core.records import Task
from seasoned.core.settings import Settings
from seasoned.experience.search import Experience
from seasoned.models.metering import total
from seasoned.report import plots, verdict
from seasoned.report.episodes import Limits, list_tasks
from seasoned.report.failures import group_failures, recent_tasks
from seasoned.report.markup import assets, content_policy, render
from seasoned.report.results import RunResults, cost_of, result_lines
from seasoned.report.run_list import store_line
from seasoned.report.summary import Summary, lift_tasks, summary_of
from seasoned.runner.home import replacing
from seasoned.runner.standing import Standing
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.purge import report_path
from seasoned.storage.runs import Runs


async def write_results(
    settings: Settings,
    ledger: Ledger,
    experience: Experience,
    out: Path | None,
    tasks: Mapping[str, Task] | None = None,
    number: int | None = None,
) -> Summary:
    """Write a run's page and `--out`. By default, the latest run's."""
    runs = Runs(ledger, settings.namespace)
    run, latest = await runs.read(number), (await runs.entries())[-1]
    results = await RunResults.read(ledger, settings.namespace, run)
    try:
        if out:
            with out.open("w", encoding="utf-8") as file:
                file.writelines(result_lines(run, results, tasks))
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or 'the results'} ({error.strerror}), but nothing is "
            "lost: `seasoned report` writes them again."
        ) from None
    summary, page = await _page(ledger, experience, run, results, Limits())
    await store_line(runs, summary)
    await asyncio.to_thread(replace_file, path := report_path(settings, run.number), page)
    if run.number == latest.number:
        await asyncio.to_thread(replace_file, report_path(settings), page)
    return summary.model_copy(update={"report": str(path)})


async def write_report(
    ledger: Ledger,
    experience: Experience,
    manifest: Manifest,
    path: Path,
    limits: Limits | None = None,
) -> Summary:
    """Write the page to `path`, making its folder, and return the summary with `report` set."""
    results = await RunResults.read(ledger, experience.namespace, manifest)
    summary, page = await _page(ledger, experience, manifest, results, limits or Limits())
    await asyncio.to_thread(replace_file, path, page)
    return summary.model_copy(update={"report": str(path)})


async def write_placeholder(settings: Settings, run: Manifest) -> None:
    """Say that the run has begun, so that a kill leaves no earlier page standing for it."""
    page = render_document("begun.html", namespace=settings.namespace, manifest=run)
    with suppress(InputError):  # The run goes on, and its own report names the cause.
        for path in (report_path(settings, run.number), report_path(settings)):
            await asyncio.to_thread(replace_file, path, page)


def render_document(template: str, script: str = "", **values: object) -> Markup:
    """A whole page, from a template that extends document.html."""
    style = assets("charts.css", "report.css", "document.css")
    policy = content_policy(style, script)
    return render(template, style=style, script=script, policy=policy, **values)


async def _page(
    ledger: Ledger, experience: Experience, run: Manifest, results: RunResults, limits: Limits
) -> tuple[Summary, Markup]:
    standing = await Standing.of(ledger, experience, run)
    failures = group_failures(results, run.used_memory)
    summary = await summary_of(ledger, experience.namespace, run, results, standing, failures)
    own, everyones = summary.lift, summary.namespace_lift
    others_too = everyones and lift_tasks(everyones) > (lift_tasks(own) if own else 0)
    return summary, render_document(
        "report.html",
        script=assets("filter.js"),
        namespace=experience.namespace,
        manifest=run,
        summary=summary,
        verdict=verdict,
        retried=verdict.has_retries(summary),
        failures=failures,
        recent=recent_tasks(len(results.stream)),
        curve=plots.curve(results, summary),
        held_out_plots=plots.held_out_plots(summary),
        namespace_lift=everyones if others_too and run.used_memory else None,
        total=total(summary.usage),
        costs={role: cost_of({role: usage}, run) for role, usage in summary.usage.items()},
        state=standing.method,
        modes=_modes(standing.method),
        tasks=await list_tasks(ledger, experience, run, results, failures[: limits.kinds], limits),
        limits=limits,
    )


def _modes(state: Mapping[str, float | None]) -> dict[str, tuple[float, float | None]]:
    """For `auto`, each mode's share of the tasks and its recent mean reward."""
    modes = {}
    for path, share in state.items():
        if path.startswith("shares.modes.") and path.endswith(".share"):
            mode = path.removesuffix(".share")
            tasks, reward = state.get(f"{mode}.tasks"), state.get(f"{mode}.reward") or 0.0
            modes[mode.rpartition(".")[2]] = share or 0.0, reward / tasks if tasks else None
    return modes


def replace_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from error
