import re
from collections import Counter

import pytest

from seasoned import InputError
from seasoned.core.settings import Settings
from seasoned.environments.databases.sqlite import database
from seasoned.environments.sql import Sql
from seasoned.runner.demo import write_demo
from seasoned.runner.taskfile import load_workload

# For each family: the part of its query that is a house rule, and what one would guess instead.
GUESSES = {
    "vip": (" AND points >= 700", ["", " AND points >= 500", " AND points >= 1000"]),
    "on-hold": ("standing = 4", ["standing = 0", "standing = 1", "standing = 'on hold'"]),
    "voucher": (" / 20.0", ["", " / 10.0", " / 100.0"]),
    "running-low": ("< 12", ["< 5", "< 10", "<= 10", "< 15", "= 0"]),
    "premium": (">= 4000", [">= 100", ">= 1000", ">= 5000"]),
    "price": (" / 100.0", [""]),
    "cheapest": (" / 100.0", [""]),
    "units": (" * 6", ["", " * 12"]),
    "refunded": ("status = 7", ["status = 0", "status = 3", "status = 'refunded'"]),
    "unpaid": ("status = 6", ["status = 0", "status != 1", "status = 'unpaid'"]),
    "on-the-way": ("status = 3", ["status = 1", "status = 2", "status = 'shipped'"]),
    "bulk": (">= 15", ["> 1", ">= 10", "> 10", ">= 20", ">= 100"]),
}


@pytest.fixture(params=[0, 1, 2])
def workload(request, tmp_path):
    return load_workload(*write_demo(tmp_path / "new" / "demo", Settings(seed=request.param)))


def test_a_seed_fixes_every_byte(tmp_path):
    def contents(seed):
        tasks, settings = write_demo(tmp_path, Settings(seed=seed))
        return [path.read_bytes() for path in (tasks, settings.eval, settings.db)]

    first = contents(0)
    assert all(one != other for one, other in zip(first, contents(1), strict=True))
    assert contents(0) == first


def test_the_stream_covers_every_family_and_says_that_it_is_generated(workload):
    assert Counter(task.metadata["family"] for task in workload.tasks) == dict.fromkeys(GUESSES, 10)
    assert {task.metadata["family"] for task in workload.eval_tasks} == set(GUESSES)
    tasks = [*workload.tasks, *workload.eval_tasks]
    assert {task.metadata["source"] for task in tasks} == {"generated"}
    assert len({task.id for task in tasks}) == len({task.input for task in tasks}) == 160


def test_a_held_out_query_cannot_be_copied_from_the_stream_but_can_be_adapted(workload):
    queries = {task.expected for task in workload.tasks}
    shapes = {re.sub("'.*'", "", query) for query in queries}
    for task in workload.eval_tasks:
        assert task.expected not in queries
        assert re.sub("'.*'", "", task.expected) in shapes
        assert task.expected.split("'")[1] in task.input


def test_every_query_returns_rows_and_guessing_its_rule_returns_others(workload):
    with database.connect(workload.settings.db) as shop:
        for task in (*workload.tasks, *workload.eval_tasks):
            rows = set(shop.execute(task.expected))
            assert rows and (None,) not in rows
            rule, guesses = GUESSES[task.metadata["family"]]
            for guess in guesses:
                assert set(shop.execute(task.expected.replace(rule, guess))) != rows, (task, guess)


async def test_the_prompt_gives_no_rule_away(workload):
    environment = Sql(workload.tasks[0], workload.settings, "", None)
    schema = [line for line in (await environment.prompt()).system.splitlines() if "name" in line]
    assert schema and not re.search(r"\d", "".join(schema))
    assert not any(re.search(r"\d", task.input) for task in workload.tasks)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write the demo"):
        write_demo(tmp_path / "file", Settings())
