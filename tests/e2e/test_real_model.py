import pytest

from tests.support.cli import Command, read_lines, write_lines

CAPITALS = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo"}


@pytest.mark.ray
@pytest.mark.model
def test_a_stream_on_ray_serve_with_the_real_model_and_embedder(tmp_path):
    rows = [
        {"input": question.format(country), "expected": city}
        for question in ("What is the capital of {}?", "Name the capital of {}.")
        for country, city in CAPITALS.items()
    ]
    write_lines(tmp_path / "tasks.jsonl", rows)
    flags = (
        *("--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--env", "choice", "--concurrency", 2),
        *("--set", "summarizer.model=./not-a-model", "--set", "max_lag=0"),
        *("--memory", "srdp", "--set", "holdout=0"),
    )
    with Command("run", "tasks.jsonl", *flags, "--out", "out.jsonl", "--json", cwd=tmp_path) as run:
        run.until(lambda: "Learning" in run.stderr, 280)
        # The executor and parammem share a replica. The summarizer's is never asked to load.
        assert len(run.titled("ServeReplica")) == 2
        assert not run.titled("ProxyActor")
        summary = run.wait(0).json
        assert not run.descendants()
    lines = read_lines(tmp_path / "out.jsonl")
    assert {line["output"] for line in lines} <= set(CAPITALS.values())
    # How many a model this small gets right depends on the processor's arithmetic.
    asked = zip(lines, rows, strict=True)
    assert summary["succeeded"] == sum(line["output"] == row["expected"] for line, row in asked)
    assert summary["llm_calls"] == summary["memory"]["episodes"] == 8
    assert lines[-1]["shown"]
