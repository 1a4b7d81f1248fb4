from seasoned.core.records import Assignment, Result
from seasoned.report.failures import group_failures
from seasoned.report.results import RunResults

DRAWN = Assignment(held_out=True, holdout=0.1, seed=0, forecast=(0.5, 0.5))


def kinds(*stream, held_out=()):
    def results(rows):
        usual = {"input": "", "status": "failed", "stop": "answered"}
        return {str(n): Result(id=str(n), **usual | row) for n, row in enumerate(rows)}

    groups = group_failures(RunResults(results(stream), results(held_out), {}), used_memory=True)
    return {group.label: len(group.stream) + len(group.held_out) for group in groups}


def test_a_failure_is_of_the_most_exact_kind_that_it_shares():
    assert kinds(
        *[{"expected": ["card"], "output": "loan", "feedback": "That label is wrong."}] * 2,
        *({"expected": ["fee"], "output": f"guess {n}"} for n in range(3)),
        *({"feedback": f"It returned {n} rows of 't{n}'.\nMore."} for n in range(2)),
        *({"status": "error", "error": f"Task 't{n}' took {n} s."} for n in range(2)),
        {"status": "error", "error": "HTTP 400"},
        *({"expected": [label], "output": "no idea"} for label in "aabc"),
        {"stop": "steps"},
        {"fields": {"date": False, "total": False, "vendor": True}},
        {"answered_by": "head", "stop": "reused"},
        {"shown": ["c1"]},
        {"assignment": DRAWN},
        {"status": "succeeded"},
    ) == {
        "Expected “card”, answered “loan”": 2,
        "Expected “fee”, answered otherwise": 3,
        "It returned … rows of ….": 2,
        "Error: Task … took … s.": 2,
        "Error: HTTP 400": 1,
        "Answered “no idea”, which is never right": 4,
        "Ran out of steps": 1,
        "The field “date” is wrong": 1,
        "The field “total” is wrong": 1,
        "Other wrong answers from head": 1,
        "Other wrong answers, with memory shown": 1,
    }


def test_errors_that_differ_in_their_status_or_message_stay_apart():
    causes = [f"HTTP 429 for req_{n}x after 1,20{n} tokens" for n in range(2)]
    causes += ["HTTP 503 for req_2x after 9 tokens"]
    causes += [f"{{'message': 'The {part} was not found'}}" for part in ("model", "file")]
    assert kinds(*({"status": "error", "error": cause} for cause in causes)) == {
        "Error: HTTP 429 for … after … tokens": 2,
        **{f"Error: {cause}": 1 for cause in causes[2:]},
    }


def test_what_memory_has_since_mended_comes_last():
    stream = *[{"stop": "empty"}] * 6, {"status": "succeeded"}, {"stop": "time"}
    found = kinds(*stream, held_out=[{"stop": "steps"}] * 2)
    assert list(found) == ["Ran out of steps", "Ran out of time", "The reply was empty"]
