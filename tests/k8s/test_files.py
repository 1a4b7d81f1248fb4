"""The files in k8s/ agree with the rest of the project. checks/kubernetes has the real tools."""

import json
import re
from pathlib import Path

import pytest
import yaml

from k8s.values_schema import SCHEMA, schema

ROOT = Path(__file__).parents[2]
FILES = ROOT / "k8s/chart/files"


def test_the_values_schema_follows_the_settings():
    assert json.loads(SCHEMA.read_text()) == schema(), "run `make chart-schema`"


@pytest.mark.parametrize("lock", ["constraints.txt", "constraints-gpu.txt"])
def test_the_chart_names_the_ray_in_the_images(lock):
    version = yaml.safe_load((ROOT / "k8s/chart/values.yaml").read_text())["image"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / lock).read_text().splitlines()


@pytest.mark.parametrize("file", ["alerts.yaml", "dashboard.json"])
def test_every_series_is_a_documented_one(file):
    documented = re.findall(r"`(seasoned_\w+)`", (ROOT / "docs/metrics.md").read_text())
    named = re.findall(r"\b(seasoned_\w+?)(?:_sum|_count|_bucket)?\b", (FILES / file).read_text())
    assert named
    assert set(named) <= set(documented)


def test_every_alert_is_tested_and_documented():
    def alerts(path):
        return set(re.findall(r"\bSeasoned[A-Z]\w+", (ROOT / path).read_text()))

    ours = alerts(FILES / "alerts.yaml")
    assert ours == alerts("k8s/alerts.test.yaml") == alerts("docs/kubernetes.md")
