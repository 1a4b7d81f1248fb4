import re

import pytest

from seasoned.core.records import Scores, Usage
from seasoned.report.markup import render
from seasoned.report.status import status_text, task_text
from seasoned.stats.lift.holdout import assign
from seasoned.stats.lift.log import LiftLog
from seasoned_client.schemas.cascade import CascadeFigures, Saved
from seasoned_client.schemas.service import MemoryStats, Stats, TaskState

MEMORY = MemoryStats(episodes=1200, cases=1, lessons=0, version=7)


def test_a_namespace_takes_a_few_lines():
    log = LiftLog(holdout=0.5)
    for number in range(300):
        draw = assign(str(number), 0.5, 0, log.forecast)
        log.add(draw, Scores(reward=float(not draw.held_out)), Usage())
    stats = Stats(
        tasks={"failed": 0, "succeeded": 1200}, memory=MEMORY, lift=log.lift(), halted=None
    )
    *lines, lift = status_text(stats).splitlines()
    assert lines == [
        "Service   Working.",
        "Tasks     1,200 succeeded",
        "Memory    1 case, 0 lessons, 1,200 episodes",
    ]
    assert lift.startswith("Lift      Memory helps: +99.")


def test_whatever_is_down_or_behind_comes_first():
    stats = Stats(
        tasks={"queued": 3, "error": 2},
        memory=MEMORY,
        lift=None,
        halted="The key is wrong.",
        degraded={"executor": "The key is wrong.", "embedder": "The embedder is down."},
        behind={"admission": 0, "review": 40},
    )
    assert status_text(stats).splitlines()[:5] == [
        "Service   Halted. The key is wrong.",
        "          The embedder is down.",
        "          Learning is behind: review by 40 events.",
        "Tasks     3 queued, 2 in error",
        "          `seasoned results --errors` gives the causes.",
    ]


def test_a_tasks_text_cannot_pass_for_a_line_or_command_the_terminal():
    fields = {"output": None, "reward": 1 / 3, "shown": [], "error": None}
    task = TaskState(id="t", input="a\nError \x1b[2J", status="failed", **fields)
    assert task_text(task) == "Task      t: failed, reward 0.333\nInput     a Error \\x1b[2J"


def test_proxied_traffic_is_not_taken_for_an_unused_service():
    stats = Stats(tasks={"succeeded": 0}, memory=MEMORY, lift=None, halted=None)
    assert "Tasks     None submitted." in status_text(stats)


@pytest.mark.parametrize(
    ("calls", "seconds", "money", "tiles", "words"),
    [
        (0, 0.2, 0.0, [], "nothing yet."),
        (0, -16, 0.0, ["Waiting added"], "nothing yet, and cost 16 s of waiting."),
        (9, 16, -2, ["Extra cost", "Waiting saved"], "9 calls and 16 s of waiting, and cost 2.00 "),
        (9, 16, 2, ["Money saved", "Waiting saved"], "9 calls, 16 s of waiting and 2.00 at your"),
    ],
)
def test_a_cascades_loss_is_not_called_a_saving(calls, seconds, money, tiles, words):
    saved = Saved(calls=calls, tokens=0, seconds=seconds, money=money, learning_cost=0, note=None)
    counts = dict.fromkeys(("share", "audits", "disagreed", "unsettled", "budget", "corrected"), 0)
    unset = {"agreement": None, "alert": None, "shadow": False, "tiers": {}, "recent_share": 0}
    cascade = CascadeFigures(target=0.95, tasks=50, served=calls, saved=saved, **counts, **unset)
    stats = Stats(tasks={}, memory=MEMORY, lift=None, halted=None, cascade=cascade)
    assert f"That saved {words}" in status_text(stats)
    card = render("cascade.html", cascade=cascade)
    assert re.findall("<dt>(.*?)</dt>", card)[1:] == tiles and "<dd>-" not in card


def test_past_trouble_does_not_hide_that_the_service_works():
    stats = Stats(tasks={}, memory=MEMORY, lift=None, halted=None, bypassed=2)
    assert status_text(stats).splitlines()[:2] == [
        "Service   Working.",
        "          2 calls got no memory, as it was slow or down.",
    ]


@pytest.mark.parametrize(("low", "rate"), [(0.98, "98.0%"), (0.9, "98.0% (90.0% to 98.0%)")])
def test_an_exact_agreement_has_no_interval(low, rate):
    figures = CascadeFigures(
        **dict.fromkeys(("audits", "disagreed", "unsettled", "budget", "corrected"), 0),
        target=0.9,
        shadow=True,
        tasks=100,
        share=0.5,
        recent_share=0.8,
        tiers={},
        served=50,
        agreement={"estimate": 0.98, "low": low, "high": 0.98},
        saved=Saved(**dict.fromkeys(Saved.model_fields) | {"calls": 50}),
        alert=None,
    )
    stats = Stats(tasks={}, memory=MEMORY, lift=None, halted=None, cascade=figures)
    assert f"Of 50 answers, {rate} would have agreed" in status_text(stats)
