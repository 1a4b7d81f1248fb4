"""Reading, running and exporting do not hold the file in memory, and show progress."""

import json
import sys
import tracemalloc
from pathlib import Path
from unittest.mock import AsyncMock

import pytest

from seasoned.core.records import Result
from seasoned.core.settings import Settings
from seasoned.loops.schedule import Schedule
from seasoned.report.episodes import Limits
from seasoned.report.page import write_report
from seasoned.runner.feeder import Feeder
from seasoned.runner.importing.reading import read_batches
from seasoned.runner.stream import Stream
from seasoned.runner.taskfile import load_workload
from seasoned.runner.taskfile.source import Source
from seasoned.storage.ledger.base import Commit
from seasoned.storage.runs import Runs
from tests.support.bench import Quiet
from tests.support.cli import seasoned, write_lines

ROOT = Path(__file__).parents[2]
TEXT, ROWS = "word" * 10_000, 1_000
BYTES = len(TEXT) * ROWS


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def write_large(path):
    rows = ({"input": f"{n} {TEXT}", "expected": "a"} for n in range(ROWS))
    if path.suffix == ".csv":
        path.write_text("input,expected\n" + "".join(f"{row['input']},a\n" for row in rows))
    else:
        path.write_text(json.dumps(list(rows)))
    return path


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_an_import_holds_a_small_part_of_its_file(tmp_path, name):
    batches = read_batches(Source(write_large(tmp_path / name)), Settings(), pytest.fail)
    count, peak = peak_bytes(lambda: sum(len(batch.tasks) for batch in batches))
    assert count == ROWS
    assert peak < BYTES / 2


def test_a_task_file_is_not_held_while_it_is_split_and_shuffled(tmp_path):
    path, settings = write_large(tmp_path / "t.json"), Settings(shuffle=True, eval_split=0.2)
    workload, peak = peak_bytes(lambda: load_workload(path, settings))
    assert len(workload.task_ids) + len(workload.eval_tasks) == ROWS
    assert peak < BYTES / 2


async def test_a_finished_stream_is_resumed_and_reported_without_being_held(
    tmp_path, make_bench, monkeypatch
):
    bench, rows = make_bench(), 200
    tasks = ({"input": f"{n} {TEXT}", "expected": f"a{n % 7}"} for n in range(rows))
    workload = load_workload(write_lines(tmp_path / "t.jsonl", tasks), bench.settings)
    await bench.ledger.submit("default", list(workload.tasks))
    claims = await bench.ledger.claim("default", rows, 60)
    await bench.ledger.commit("default", [Commit(c, answered_a1(c.task), ()) for c in claims])
    del claims

    async def resume_and_report():
        await Stream(bench.resources(), await bench.session.pool(), Quiet()).run(workload)
        run = await Runs(bench.ledger, "default").read()
        limits, page = Limits(tasks=2), tmp_path / "page.html"
        summary = await write_report(bench.ledger, bench.experience, run, page, limits)
        return summary.model_dump(exclude={"run", "seconds"})

    monkeypatch.setattr(Schedule, "due", AsyncMock(return_value=False))
    monkeypatch.setattr(Feeder, "_lag", AsyncMock(return_value=0))
    in_memory = await resume_and_report()
    for module in "runner.feeder", "runner.stream", "report.totals":
        monkeypatch.setattr(f"seasoned.{module}._PAGE", 8)
    monkeypatch.setattr("seasoned.report.results._MOST_IN_MEMORY", 8)
    tracemalloc.start()
    try:
        on_disk, peak = await resume_and_report(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert on_disk == in_memory and (on_disk["succeeded"], on_disk["failed"]) == (29, 171)
    assert peak < rows * len(TEXT) / 2


def answered_a1(task):
    right = task.expected == "a1"
    scored = {"status": "succeeded" if right else "failed", "reward": right, "first_reward": right}
    given = {"id": task.id, "input": task.input, "expected": task.answers}
    return Result(**given, **scored, output="a1", stop="answered")


def test_a_fault_far_into_a_file_is_placed(tmp_path):
    good = json.dumps({"input": TEXT, "expected": "a"})
    (path := tmp_path / "t.jsonl").write_text(f"{good}\n" * 80 + good * 80 + '{"input" 1}\n' + good)
    rejected = []
    assert (
        sum(len(each.tasks) for each in read_batches(Source(path), Settings(), rejected.append))
        == 161
    )
    [cause] = rejected
    assert "line 81" in cause and f"column {80 * len(good) + 10})" in cause


def test_a_tasks_runs_are_gathered_from_anywhere_in_the_file(tmp_path):
    rows = [
        {"id": n, "task_id": n % 2, "input": "q", "messages": [], "reward": 1} for n in range(1, 5)
    ]
    [batch] = read_batches(Source(write_lines(tmp_path / "r", rows)), Settings(), pytest.fail)
    assert [[run.id for run in runs] for runs in batch.tasks] == [["1", "3"], ["2", "4"]]


def test_progress_reaches_a_log(tmp_path):
    code = (
        "from seasoned.core import logs; logs.PROGRESS_SECONDS = 0; "
        "from seasoned_deploy.cli import main; main()"
    )

    def said(*arguments):
        embedder = "--embed-model", "tests.support.embedder:WordEmbedder"
        program = sys.executable, "-c", code
        options = {"program": program, "cwd": ROOT}
        return seasoned("memory", *arguments, "--home", tmp_path, *embedder, **options).stderr

    rows = [{"input": f"q{n}", "expected": "a"} for n in range(3)]
    imported = said("import", write_lines(tmp_path / "t.jsonl", rows))
    assert "Reading" in imported and "Importing: 3 of 3 records" in imported
    assert "Exporting: 6 of 6 records" in said("export", tmp_path / "e.jsonl")
    assert "Importing: 6 records" in said("import", tmp_path / "e.jsonl")
    assert "Reindexing: 6 entries" in said("reindex")
