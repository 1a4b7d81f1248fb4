"""What people are shown when most rewards are missing."""

import pytest

from seasoned.core.documents import LIFT
from seasoned.core.records import Assignment, Scores, Usage
from seasoned.report.status import status_text
from seasoned.stats.lift.log import LiftLog
from seasoned_client.schemas.service import Stats
from tests.gateway.conftest import record
from tests.report.conftest import page_of, report_path, run, summary_of  # noqa: F401
from tests.report.recording import NAMESPACE

INTERVAL = "+60.0 (+{low:.1f} to +{high:.1f})"


async def store_sparse_lift(ledger, namespace):
    """Ratings of 90% with memory and 30% without, on a twentieth and a tenth of the tasks."""
    log = LiftLog(holdout=0.5)
    for held_out, good, unrated in ((False, 90, 1900), (True, 30, 900)):
        assignment = Assignment(held_out=held_out, holdout=0.5, seed=0, forecast=(0.5, 0.5))
        for rating in [1] * good + [0] * (100 - good) + [None] * unrated:
            scores = Scores(reward=rating, judged=rating)
            log.overall.add(assignment, scores, Usage())
    await ledger.put_document(namespace, LIFT, log.model_dump_json())
    rated = log.lift().rated
    return INTERVAL.format(low=100 * rated.low, high=100 * rated.high)


async def test_the_service_leads_with_the_rated_lift_and_keeps_the_worst_case(serve):
    rig = await serve()
    await record(rig, "a question", "an answer")
    await rig.settle()
    interval = await store_sparse_lift(rig.bench.ledger, "default")
    lift = (await rig.stats())["lift"]
    assert (lift["verdict"], lift["rated"]["verdict"]) == ("not enough evidence", "helped")
    assert lift["low"] < -0.8 < 0.9 < lift["high"]
    assert lift["judged"]["estimate"] == pytest.approx(0.6)

    assert f"{interval} points, from 100 ratings" in status_text(Stats(**await rig.stats()))

    page = (await rig.call("GET", "/v1/dashboard/overview")).text
    for text in ("Memory helps", interval, "this assumes", "5.0% with memory, and 10.0% without"):
        assert text in page
    assert "It agrees 100.0% with 200 ratings (kappa 1.00)" in page
    assert page.index("Rated tasks") < page.index("Worst case for unrated tasks")

    metrics = (await rig.call("GET", "/metrics")).text
    for span, figure in (("leading", lift["rated"]), ("all", lift), ("judged", lift["judged"])):
        assert f'span="{span}",value="low"}} {figure["low"]}' in metrics
    assert 'seasoned_ratings_uneven{memory_namespace="default"} 1.0' in metrics
    assert 'seasoned_judge_agreement{measure="kappa",memory_namespace="default"} 1.0' in metrics


async def test_so_does_the_report(run, summary_of, page_of):  # noqa: F811
    await run.task(NAMESPACE, None)
    interval = await store_sparse_lift(run.ledger, NAMESPACE)
    summary, page = await summary_of(), await page_of()
    assert summary.verdict == "not measured"  # The ratings are not of this run's tasks.
    assert f"<th>Rated</th><td>{interval}</td><td>helped</td>" in page
    assert "The arms are rated at different rates" in page
    assert "The judge scored 200 tasks" in page
