import asyncio
import json
import logging
import os
import signal

import pytest

from seasoned.core.errors import InputError
from seasoned.core.logs import JsonLines
from seasoned.core.settings import Settings
from seasoned.service.checks import check_service
from seasoned.storage import namespaces
from seasoned.storage.namespaces import NamespaceRegistry
from tests.support.openai_server import OpenAIServer
from tests.support.waiting import until

ADMIN_ONLY = [
    *(
        ("GET", "/v1/namespaces"),
        ("DELETE", "/v1/namespaces/a"),
    ),
    *(("GET", "/v1/keys"), ("POST", "/v1/keys"), ("DELETE", "/v1/keys/x")),
]


async def test_every_route_but_the_probes_needs_a_key(serve):
    rig = await serve()
    paths = (await rig.call("GET", "/openapi.json"))["paths"]
    del rig.http.headers["Authorization"]
    for path, methods in paths.items():
        for method in methods:
            for key in (None, "wrong"):
                is_probe = path in ("/healthz", "/readyz", "/metrics")
                await rig.call(method, path, 200 if is_probe else 401, key=key, content=b"{")
    assert len(paths) > 10


async def test_a_namespaces_key_opens_that_namespace_alone_until_it_is_revoked(serve):
    rig = await serve()
    made = await rig.call("POST", "/v1/keys", 201, namespace="a")
    key = made["key"]
    await rig.submit("theirs", namespace="b")
    await rig.submit("ours", key=key)
    await rig.call("GET", "/v1/tasks/ours", namespace="a", key=key)
    await rig.call("GET", "/v1/tasks/theirs", 404, key=key)
    await rig.call("GET", "/v1/tasks/theirs", 403, namespace="b", key=key)
    for method, path in ADMIN_ONLY:
        await rig.call(method, path, 403, key=key)
    assert key not in json.dumps(await rig.bench.ledger.documents("~service", ["keys"]))
    assert [each["id"] for each in (await rig.call("GET", "/v1/keys", namespace="a"))["keys"]] == [
        made["id"]
    ]
    await rig.call("DELETE", f"/v1/keys/{made['id']}", 204)
    await rig.call("GET", "/v1/stats", 401, key=key)


async def test_without_the_ledger_a_key_in_use_opens_only_the_proxy_and_not_for_long(
    serve, redis_server, monkeypatch
):
    async def chat(key, status):
        body = {"model": "any", "messages": [{"role": "user", "content": "Hello."}]}
        await rig.call("POST", "/v1/chat/completions", status, key=key["key"], json=body)

    with OpenAIServer() as model:
        service = {"recall_seconds": 0.1}
        rig = await serve(redis_url=redis_server.url, base_url=model.url, service=service)
        used, revoked, unused = [await rig.call("POST", "/v1/keys", 201) for _ in range(3)]
        await asyncio.gather(chat(used, 200), chat(revoked, 200))
        await rig.call("DELETE", f"/v1/keys/{revoked['id']}", 204)
        os.kill(redis_server.pid, signal.SIGSTOP)  # As silent as behind a network partition.
        await chat(used, 200)
        redis_server.kill()
        memory = rig.call("GET", "/v1/memory", 503, key=used["key"])
        await asyncio.gather(chat(used, 200), chat(revoked, 503), chat(unused, 503), memory)
        monkeypatch.setattr(namespaces, "KEY_TRUSTED_SECONDS", 0)
        await chat(used, 503)
        redis_server.start()


@pytest.mark.parametrize("name", ["~service", "a/eval", "a}", "x" * 101])
async def test_a_namespace_cannot_name_an_inner_queue(serve, name):
    await (await serve()).submit("a", namespace=name, status=422)


async def test_without_a_key_only_this_machines_own_programs_are_served(serve):
    rig = await serve(key="")
    await rig.submit("a")
    await rig.submit("b", status=403, headers={"Host": "rebound.example"})
    await rig.submit("b", status=403, headers={"Origin": "https://page.example"})
    assert await rig.settle() == {"succeeded": 1}


@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs a key"),
        ({"envs": {"sql": {}}}, "service.envs.sql: The sql environment needs a SQLite file"),
        ({"envs": {"mine": {"memory": "none"}}}, "memory is the whole service's"),
        ({"envs": {"mine": {}}}, "Unknown env 'mine'"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(service, cause):
    with pytest.raises(InputError, match=cause):
        check_service(Settings(service=service), admin_key="")


async def test_namespaces_are_bounded(serve):
    rig = await serve(service={"max_namespaces": 1})
    await rig.submit("a")
    assert "max_namespaces" in str(await rig.submit("a", namespace="more", status=409))


async def test_deleting_a_namespace_leaves_the_other_untouched(serve):
    rig = await serve(lease_seconds=4)  # The sweep waits out one lease.
    for name in ("a", "a.b"):
        await rig.submit("one", "two", namespace=name)
        await rig.settle(name)
        (rig.bench.settings.home / "adapters" / name / "v1").mkdir(parents=True)
    key = (await rig.call("POST", "/v1/keys", 201, namespace="a"))["key"]
    kept = await rig.stats("a.b"), await rig.call("GET", "/v1/results", namespace="a.b")

    await rig.call("DELETE", "/v1/namespaces/a", 204)
    assert await rig.stats("a") == await rig.stats("never-used")
    await rig.submit("one", namespace="a", status=409)
    await rig.call("GET", "/v1/stats", 401, key=key)

    async def swept():
        return not (await NamespaceRegistry(rig.bench.ledger).namespaces()).deleted

    await until(swept)
    assert await rig.bench.ledger.queues() == ["a.b", "~service", "~sweep"]
    assert [path.name for path in (rig.bench.settings.home / "adapters").iterdir()] == ["a.b"]
    assert kept == (await rig.stats("a.b"), await rig.call("GET", "/v1/results", namespace="a.b"))
    await rig.submit("one", namespace="a")
    assert await rig.settle("a") == {"succeeded": 1}
    resumed = await rig.call("GET", f"/v1/results?after={kept[1]['next']}", namespace="a")
    assert len(resumed["results"]) == 1
    assert (await rig.stats("a"))["memory"]["cases"] == 1
    await rig.call("DELETE", "/v1/namespaces/never-used", 404)


async def test_a_log_line_names_its_task_and_no_secret_is_logged_or_stored(
    serve, caplog, monkeypatch
):
    def leaky(request):
        raise RuntimeError("sent\nsk-CANARY")

    monkeypatch.setenv("OPENAI_API_KEY", "sk-CANARY")
    caplog.handler.setFormatter(JsonLines(Settings()))
    caplog.set_level(logging.WARNING)
    rig = await serve(leaky, ledger={"failures": 1})
    await rig.submit("t1", namespace="team")
    await rig.settle("team")
    [line] = map(json.loads, caplog.text.splitlines())
    assert (line["namespace"], line["task_id"], line["level"]) == ("team", "t1", "WARNING")
    assert "CANARY" not in caplog.text
    stored = await rig.call("GET", "/v1/tasks/t1", namespace="team")
    assert stored["error"] == "RuntimeError: sent\n[secret]"
