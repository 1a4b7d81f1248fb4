"""Runs a comparison and writes its files, whether it ends, halts or is cancelled."""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress

from seasoned.core.errors import HaltError, SeasonedError
from seasoned.core.records import digest
from seasoned.report.comparison import write_files
from seasoned.report.display import ProgressDisplay
from seasoned.report.page import write_results
from seasoned.runner.compare.arms import Arm, Comparison
from seasoned.runner.compare.findings import ArmFindings, Findings, read_findings
from seasoned.runner.compare.runner import ComparisonRunner
from seasoned.runner.evaluation import tasks_digest
from seasoned.runner.session import Session


async def compare_and_report(
    opening: AbstractAsyncContextManager[Session], comparison: Comparison
) -> tuple[Findings, HaltError | None]:
    """A halt is returned beside the findings."""
    async with opening as session:
        comparison, halt = await comparison.prepared(session.prepare), None
        await _write(session, comparison)  # So that a kill leaves no other comparison's page.
        try:
            with ProgressDisplay() as display:
                await ComparisonRunner(session, display).run(comparison)
        except asyncio.CancelledError:
            with suppress(SeasonedError):
                await _write(session, comparison)
            raise
        except HaltError as error:
            halt = error
        try:
            return await _write(session, comparison, with_reports=True), halt
        except SeasonedError as error:
            raise halt or error from None


async def _write(session: Session, comparison: Comparison, with_reports: bool = False) -> Findings:
    findings, arms = await read_findings(session.ledger, comparison), comparison.arms.values()
    if with_reports:
        both = zip(arms, findings.arms, strict=True)
        linked = [await _with_reports(session, arm, found) for arm, found in both]
        findings = findings.model_copy(update={"arms": tuple(linked)})
    # Adding an arm or a seed goes on with the same comparison, so only the tasks name it.
    files = next(iter(arms)).any_run.workload.files
    own = digest(*(tasks_digest(file.tasks.listed()) for file in files))[:8]
    settings = comparison.settings
    return write_files(findings, settings.home / "comparisons", settings.namespace, own)


async def _with_reports(session: Session, arm: Arm, found: ArmFindings) -> ArmFindings:
    reports = {}
    for seed, run in arm.runs.items():
        if seed not in found.unfinished_seeds:
            resources = await session.resources(run.settings)
            summary = await write_results(run.settings, session.ledger, resources.experience, None)
            reports[seed] = summary.report
    return found.model_copy(update={"reports": reports})
