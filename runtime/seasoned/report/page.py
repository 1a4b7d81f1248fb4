"""The report of a run, as one HTML file."""

from html import escape
from pathlib import Path

from seasoned.experience import Experience
from seasoned.lanes import Manifest
from seasoned.ledger.base import Ledger
from seasoned.report import wording
from seasoned.report.summary import Summary, summarise


async def write_report(
    ledger: Ledger, experience: Experience, manifest: Manifest, path: Path
) -> Summary:
    """Write the page to `path`, making its folder, and return the summary with `report` set."""
    summary = await summarise(ledger, experience, manifest)
    path.parent.mkdir(parents=True, exist_ok=True)
    verdict = escape(f"{wording.headline(summary)}. {wording.evidence(summary)}")
    path.write_text(f"<!doctype html><title>Seasoned</title><p>{verdict}</p>", encoding="utf-8")
    return summary.model_copy(update={"report": str(path)})
