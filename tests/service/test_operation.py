"""Outages, scaling and metrics."""

import asyncio
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from seasoned.core.errors import OutageError
from seasoned.service.autoscaler import Autoscaler
from seasoned.storage.namespaces import NamespaceRegistry
from tests.service.conftest import supervise
from tests.support.bench import tasks_of
from tests.support.openai_server import OpenAIServer
from tests.support.waiting import until


async def metrics(rig):
    families = text_string_to_metric_families((await rig.call("GET", "/metrics")).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_while_redis_is_down_callers_get_503_and_then_work_resumes(serve, redis_server):
    async def gated(request):
        await back.wait()
        return request.messages[-1].content

    back = asyncio.Event()
    rig = await serve(gated, redis_url=redis_server.url, concurrency=2, retry_seconds=0.05)
    await rig.submit(*"abcd")
    await until(lambda: rig.bench.executor.requests)
    redis_server.kill()
    back.set()
    await asyncio.gather(
        rig.call("GET", "/healthz"),
        rig.call("GET", "/readyz", 503),
        rig.call("GET", "/v1/tasks/a", 503),
        rig.submit("e", status=503),
    )
    assert (await metrics(rig))["seasoned_up", "ledger"] == 0
    redis_server.start()
    assert await rig.settle() == {"succeeded": 4}
    assert (await rig.stats())["memory"]["episodes"] == 4
    await rig.call("GET", "/readyz")


async def test_a_supervisor_that_is_cut_off_from_the_ledger_says_so(serve, monkeypatch):
    async def cut_off(_):
        raise OutageError("The ledger cannot be used.")

    async def halted():
        return (await rig.stats())["halted"]

    async def recovered():
        return not await halted()

    rig = await serve()
    with monkeypatch.context() as patch:
        patch.setattr(Autoscaler, "plan", cut_off)
        await rig.submit("a")
        await until(halted)
        assert "The ledger cannot be used" in await halted()
    await until(recovered)


async def test_while_the_store_is_down_no_task_uses_up_its_tries(serve, monkeypatch):
    async def down(*arguments):
        raise OutageError("The store is down.")

    async def halted():
        return "The store is down" in (await rig.supervisor.health()).halts.get("default", "")

    async def handed_back():
        return (await metrics(rig))["seasoned_queue_depth", "default"] == 1

    rig = await serve(ledger={"failures": 1})
    await rig.submit("a")
    await rig.settle()
    with monkeypatch.context() as patch:
        for method in ("stamp", "search", "count"):
            patch.setattr(rig.bench.store, method, down)
        await rig.call("GET", "/readyz", 503)
        await rig.call("GET", "/v1/stats", 503)
        await rig.submit("b", status=503)
        await rig.bench.ledger.submit("default", tasks_of(("c", "c")))
        await rig.supervisor.wake("default")
        await until(halted)
        await until(handed_back)
        figures = await metrics(rig)
        assert (figures["seasoned_up", "store"], figures["seasoned_up", "ledger"]) == (0, 1)
        assert figures["seasoned_queue_age_seconds", "default"] > 0
    assert await rig.settle() == {"succeeded": 2}


async def test_workers_follow_the_queue_up_at_once_and_down_after_a_while(make_bench):
    bench, now = make_bench(concurrency=4, service={"max_workers": 3, "min_workers": 0}), 0.0
    autoscaler = Autoscaler(bench.settings, bench.ledger, bench.store, lambda: now)
    await NamespaceRegistry(bench.ledger).add("default", 1)
    tasks, workers = tasks_of(*((str(n), "") for n in range(99))), []
    for queued, now in ((0, 0), (5, 10), (99, 20), (1, 30), (1, 81), (0, 90), (0, 142)):  # noqa: B007
        await bench.ledger.withdraw("default", [task.id for task in tasks])
        await bench.ledger.submit("default", tasks[:queued])
        workers.append((plan := await autoscaler.plan()).workers)
    assert workers == [0, 2, 3, 3, 1, 1, 0]
    assert not plan.active


async def test_metrics_equal_a_recount_and_are_all_documented(serve):
    rig = await serve(concurrency=1)
    await rig.submit("a", "b", {"input": "a", "expected": "corrected"}, {"input": "free"})
    await rig.settle()
    figures, usage = await metrics(rig), (await rig.bench.ledger.charge("default", {}))["executor"]
    expected = {
        ("seasoned_tasks", "default", "succeeded"): 2,
        ("seasoned_tasks", "default", "failed"): 1,
        ("seasoned_reward_sum", "default"): 2,
        ("seasoned_reward_count", "default"): 3,
        ("seasoned_stage_seconds_count", "default", "read"): 4,
        ("seasoned_stage_seconds_bucket", "600.0", "default", "score"): 4,
        ("seasoned_model_calls_total", "default", "executor"): 4,
        ("seasoned_model_tokens_total", "prompt", "default", "executor"): usage.prompt_tokens,
        ("seasoned_memory_items", "case", "default"): 2,
        ("seasoned_consolidator_lag_events", "review", "default"): 0,
        ("seasoned_adapter_info", "none", "default"): 1,
        ("seasoned_queue_age_seconds", "default"): 0,
        ("seasoned_up", "workers"): 1,
    }
    assert {key: figures[key] for key in expected} == expected
    admitted, pruned = (
        figures[f"seasoned_{name}_total", "case", "default"] for name in ("admissions", "prunes")
    )
    assert admitted - pruned == 2
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    served = {re.sub("_(sum|count|bucket)$", "", name) for name, *_ in figures}
    assert served == set(re.findall(r"^\| `(seasoned_(?!cascade|learner)\w+)`", manual, re.M))


async def test_metrics_name_the_learner_that_failed_and_a_bucket_that_refuses(serve, monkeypatch):
    async def fitted():
        return ("seasoned_learner_failed", "head", "default") in await metrics(rig)

    with OpenAIServer() as no_bucket:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", no_bucket.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "only-on-loopback")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        rig = await serve(adapter_url="s3://absent/adapters", learners="head")
        await rig.submit(
            *({"input": f"{'ab'[n % 2]} {n}", "expected": "ab"[n % 2]} for n in range(16))
        )
        await until(fitted)
        figures = await metrics(rig)
    assert figures["seasoned_learner_failed", "head", "default"] == 1
    assert figures["seasoned_learner_fitted_tasks", "head", "default"] == 16
    assert (figures["seasoned_up", "bucket"], figures["seasoned_up", "store"]) == (0, 1)


async def test_two_clusters_on_one_ledger_run_and_learn_each_task_once(serve):
    new = await serve(concurrency=2)
    new.bench.configure(service={"drain_seconds": 30})
    old = supervise(new.bench)

    async def halfway():
        return (await new.stats())["tasks"]["succeeded"] >= 20

    await new.submit(*(f"task {n}" for n in range(60)))
    await old.wake("default")
    await until(halfway)
    assert old.plan.active
    await old.drain()
    assert await new.settle() == {"succeeded": 60}
    assert len(new.bench.executor.requests) == 60
    assert (await metrics(new))["seasoned_reward_count", "default"] == 60
