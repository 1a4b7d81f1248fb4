"""The charts of a run's page."""

from array import array

from markupsafe import Markup

from seasoned.report import charts
from seasoned.report.charts import Row, Series
from seasoned.report.results import RunResults
from seasoned.report.summary import Summary
from seasoned.report.verdict import has_retries
from seasoned.report.wording import rate_with_interval
from seasoned.stats.intervals import Interval
from seasoned.stats.lift.curve import learning_curve, window_for


def curve(results: RunResults, summary: Summary) -> Markup | None:
    firsts, finals, retried = array("d"), array("d"), False
    for result in results.stream.values():
        if (first := result.scores.reward) is not None:
            firsts.append(first)
            finals.append(result.reward or 0.0)
            retried |= result.reward != result.first_reward
    if not firsts:
        return None
    window = window_for(len(firsts))
    series = [Series("First attempt, with 95% interval", learning_curve(firsts, window))]
    if retried:
        series.append(Series("After retries", learning_curve(finals, window), band=False))
    if summary.eval and (first := summary.eval.baseline_first_attempt_mean_reward) is not None:
        level = dict.fromkeys((0, len(firsts)), Interval(estimate=first, low=first, high=first))
        series.append(Series("No memory, held out", level, band=False, reference=True))
    x = charts.count_axis("Scored tasks, in the order of the stream", len(firsts))
    measure = "Mean reward" if summary.partial_credit else "Success"
    y = charts.rate_axis(f"{measure} over the last {window:,} tasks")
    return charts.line_chart("Learning curve", series, x, y)


def held_out_plots(summary: Summary) -> list[Markup]:
    if (held_out := summary.eval) is None:
        return []
    ours, baseline = held_out.reward_interval, held_out.baseline_reward_interval
    rates = [
        Row("With memory", ours, rate_with_interval(ours)),
        Row("No memory", baseline, rate_with_interval(baseline), reference=True),
    ]
    name, axis = (
        ("reward", "Mean reward") if summary.partial_credit else ("success", "Success rate")
    )
    lifts = {f"Lift in {name}": held_out.reward_lift}
    if has_retries(summary):
        axis += ", after retries"
        lifts = {
            "After retries": held_out.reward_lift,
            "First attempt": held_out.first_attempt_lift,
        }
    plots = [charts.interval_plot(f"Held-out {name}", rates, charts.rate_axis(axis))]
    if held_out.reward_lift:
        label = "Points gained with memory, on the same tasks"
        plots.append(charts.lift_plot("Lift", label, lifts))
    return plots
