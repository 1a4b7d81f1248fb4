from xml.etree import ElementTree

import pytest

from seasoned.report.charts import (
    Row,
    Series,
    count_axis,
    difference_axis,
    interval_plot,
    line_chart,
    rate_axis,
)
from seasoned.stats.intervals import Interval

LOW = Interval(estimate=0.2, low=0.1, high=0.4)
HIGH = Interval(estimate=0.9, low=0.75, high=1)


def test_lines_and_bands_lie_where_their_values_say():
    series = [Series("<b>&", {5: LOW, 10: HIGH}), Series("other", {0: HIGH}, band=False)]
    chart = ElementTree.fromstring(line_chart("t", series, count_axis("x", 10), rate_axis("y")))
    assert {line.get("class"): line.get("points") for line in chart.iter("polyline")} == {
        "series-0": "50,80 100,10 100,10",
        "series-1": "0,10 0,10",
    }
    assert [band.get("points") for band in chart.iter("polygon")] == ["50,60 100,0 100,25 50,90"]
    assert [label.text for label in chart.iter("span")] == ["<b>&", "other"]


def test_an_interval_is_a_dot_on_a_bar_and_a_missing_one_is_nothing():
    rows = [Row("a", LOW, "20%"), Row("b", None, "n/a")]
    plot = ElementTree.fromstring(interval_plot("t", rows, rate_axis("x")))
    [bar], [dot] = plot.findall(".//line[@class='bar']"), plot.iter("circle")
    assert (bar.get("x1"), dot.get("cx"), bar.get("x2")) == ("10.0%", "20.0%", "40.0%")


@pytest.mark.parametrize(
    ("axis", "labels"),
    [
        (count_axis("", 1), "0 1"),
        (count_axis("", 300), "0 100 200 300"),
        (rate_axis(""), "0% 20% 40% 60% 80% 100%"),
        (difference_axis("", [LOW]), "0 +10 +20 +30 +40"),
    ],
)
def test_ticks_are_round(axis, labels):
    assert [label for _, label in axis.ticks()] == labels.split()
