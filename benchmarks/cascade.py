"""What the cascade saves on public data. Its executor is a stand-in that knows the answers.

python -m benchmarks.cascade proxy      Banking77 through the proxy
python -m benchmarks.cascade latency    a served call's, in the --home that `proxy` left
python -m benchmarks.cascade curve      the same stream at other targets, replayed without HTTP
python -m benchmarks.cascade geoquery   templates, and the default small model as the student

The service runs in this process. The stream's texts are embedded beforehand, in batches.
"""

import argparse
import asyncio
import csv
import json
import os
import socket
import sys
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import numpy as np
import uvicorn
import uvloop
from aiohttp import web

import seasoned
from benchmarks import harness
from seasoned.core.records import Message, digest
from seasoned.core.settings import CPU_MODEL, Settings
from seasoned.experience.episodes import build
from seasoned.experience.presentation import unframed
from seasoned.gateway.proxy import Proxy
from seasoned.gateway.relay import HttpRelay
from seasoned.loops.actor_pool import LocalLauncher
from seasoned.models.connect import ROLES, open_embedder, remote_model
from seasoned.runner.home import open_storage
from seasoned.runner.replay import Replay
from seasoned.service.context import NamespaceContext
from seasoned.service.supervisor import Supervisor
from seasoned.service.tasks import TaskService
from seasoned_deploy.service.api import make_api

SYSTEM = "Say which of the bank's topics the customer's message is about."
LAST, TIMED = 3000, 75


def banking(name):
    with harness.data(f"banking77/{name}.csv").open(newline="", encoding="utf-8") as file:
        return [(row["text"].strip(), row["category"]) for row in csv.DictReader(file)]


def stream(options):
    """The messages, shuffled, and the executor's answer to each. `noise` of those are wrong."""
    rows, random = banking("train"), Random(options.seed)
    random.shuffle(rows)
    labels = sorted({label for _, label in rows})
    answers = {
        text: random.choice([each for each in labels if each != label])
        if random.random() < options.noise
        else label
        for text, label in rows
    }
    return [text for text, _ in rows][: options.limit], answers


class Remembering:
    """The real embedder, which is asked about each text once."""

    def __init__(self, settings):
        self._real, self._vectors = open_embedder(settings), {}
        self.name, self.close = self._real.name, self._real.close

    async def embed(self, texts):
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, await self._real.embed(new), strict=True))
        return np.array([self._vectors[text] for text in texts])

    async def prepare(self, texts, folder):
        """With a folder, the vectors are kept there for the next run."""
        texts = sorted(set(texts))
        file = folder and folder / f"{digest(self.name, *texts)}.npy"
        if file and file.exists():
            self._vectors.update(zip(texts, np.load(file), strict=True))
        vectors = await self.embed(texts)
        if file:
            np.save(file, vectors)


@asynccontextmanager
async def stand_in(answers):
    async def complete(request):
        messages = (await request.json())["messages"]
        answer = answers[unframed(messages[-1]["content"]).strip()]
        choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice]})

    async def models(_):
        return web.json_response({"data": [{"id": "stand-in", "max_model_len": 32_768}]})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/models", models)])
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def service(settings, embedder):
    async with AsyncExitStack() as stack:
        opened = await stack.enter_async_context(open_storage(settings, creating=True))
        models = {role: remote_model(settings, role) for role in ROLES}

        async def resources(settings):
            return replace(opened, settings=settings, embedder=embedder, models=models)

        supervisor = Supervisor(settings, opened.ledger, opened.store, LocalLauncher(resources))
        context = NamespaceContext(
            TaskService(settings, opened.ledger, supervisor), embedder, models
        )
        proxy = Proxy(context, HttpRelay(settings))
        for part in (proxy.relay, *models.values()):
            stack.push_async_callback(part.close)
        stack.push_async_callback(supervisor.drain)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(make_api(proxy, None), lifespan="off", log_config=None)
        serving = asyncio.create_task((server := uvicorn.Server(config)).serve([listener]))
        stack.push_async_callback(asyncio.wait_for, serving, 30)
        stack.callback(setattr, server, "should_exit", True)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def progress(outcomes):
    if len(outcomes) % 500 == 0:
        served = [each for each in outcomes[-500:] if each is not None]
        done = f"{len(outcomes)}: served {len(served)} of 500, {served.count(False)} wrong"
        print(f"{done}, {time.process_time():.0f} CPU seconds", file=sys.stderr)


def report(name, options, target, outcomes, figures):
    """An outcome is None where the executor answered, and else whether the answer was its own."""
    served, last = ([e for e in part if e is not None] for part in (outcomes, outcomes[-LAST:]))
    running = np.cumsum(served) / np.arange(1, len(served) + 1)
    harness.report(
        f"cascade {name}",
        target=target,
        noise=options.noise,
        tasks=len(outcomes),
        served=len(served),
        wrong=served.count(False),
        served_of_last=len(last),
        wrong_of_last=last.count(False),
        lowest_agreement_so_far=float(running.min()) if served else None,
        **{key: figures[key] for key in ("agreement", "audits", "disagreed", "alert")},
    )


@asynccontextmanager
async def proxied(options, answers):
    """Gives `ask`, the embedder, and the addresses of the service and of the executor."""
    async with AsyncExitStack() as stack:
        executor = await stack.enter_async_context(stand_in(answers))
        settings = Settings(
            home=options.home or stack.enter_context(TemporaryDirectory()),
            base_url=f"{executor}/v1",
            embed_model=options.embed_model,
            cascade=options.targets[0],
            holdout=0,
            seed=options.seed,
            service={"recall_seconds": 60, "drain_seconds": 0},
        )
        embedder = Remembering(settings)
        url = await stack.enter_async_context(service(settings, embedder))
        http = await stack.enter_async_context(aiohttp.ClientSession())

        async def ask(url, text):
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
            body = {"model": "stand-in", "messages": messages}
            async with http.post(f"{url}/v1/chat/completions", json=body) as reply:
                answer = (await reply.json())["choices"][0]["message"]["content"]
            return reply.headers.get("X-Seasoned-Tier"), answer

        yield ask, embedder, url, executor


async def through_proxy(options):
    texts, answers = stream(options)
    async with proxied(options, answers) as (ask, embedder, url, _):
        await embedder.prepare(answers, options.vectors)
        outcomes = []
        for text in texts:
            tier, answer = await ask(url, text)
            outcomes.append(None if tier == "executor" else answer == answers[text])
            progress(outcomes)
        stats = (await asyncio.to_thread(harness.get, f"{url}/v1/stats")).json()
        report("proxy", options, options.targets[0], outcomes, stats["cascade"])


async def latency(options):
    """On new messages. Every other one is embedded first, to part the embedder's time."""
    unseen, times = banking("test"), defaultdict(list)
    Random(options.seed).shuffle(unseen)

    async def timed(call):
        began = np.array([time.perf_counter(), time.process_time()])
        return await call, 1000 * ([time.perf_counter(), time.process_time()] - began)

    async with proxied(options, dict(unseen)) as (ask, embedder, url, executor):
        for number, (text, _) in enumerate(unseen[: 2 * TIMED]):
            await asyncio.sleep(0.05)  # The consolidator shares this process, unlike a real one.
            times["bare"].append((await timed(ask(executor, text)))[1])
            if known := number % 2:
                times["embedding"].append((await timed(embedder.embed([text])))[1])
            (tier, _), taken = await timed(ask(url, text))
            times["head_less_embedding" if known else "head"] += [taken] * (tier == "head")
    for column, clock in enumerate(("elapsed", "processor")):
        medians = {name: median(row[column] for row in rows) for name, rows in times.items()}
        harness.report(f"cascade p50 ms, {clock}", load=os.getloadavg()[0], **medians)


async def curve(options):
    texts, answers = stream(options)
    settings = Settings(embed_model=options.embed_model, seed=options.seed)
    embedder = Remembering(settings)
    await embedder.prepare(answers, options.vectors)
    for target in options.targets:
        async with Replay.open(settings.model_copy(update={"cascade": target}), embedder) as replay:
            outcomes = []
            for number, text in enumerate(texts):
                said = {"system": SYSTEM, "user": text, "assistant": answers[text]}
                messages = [Message(role=role, content=content) for role, content in said.items()]
                routed = await replay.add(
                    build(str(number), "imported", text, messages, {}, settings)
                )
                outcomes.append(routed.agreed if routed.trusted and not routed.audited else None)
                progress(outcomes)
            report("replay", options, target, outcomes, (await replay.figures()).model_dump())


async def geoquery(options):
    """In shadow mode, so that the environment compares every answer with the executor's."""
    files = (harness.data(f"geoquery/{name}.jsonl") for name in ("stream", "heldout"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    async with stand_in({row["input"].strip(): row["expected"] for row in rows}) as executor:
        for target in options.targets:
            with TemporaryDirectory() as home:
                summary = await seasoned.arun(
                    [{"id": row["id"], "input": row["input"]} for row in rows[: options.limit]],
                    home=home,
                    env="sql",
                    db=harness.data("geoquery/geo.sqlite"),
                    executor={"base_url": f"{executor}/v1"},
                    student={"model": options.student} if options.student else {},
                    embed_model=options.embed_model,
                    cascade=target,
                    shadow=True,
                    memory="none",
                    service={"recall_seconds": 60},  # The student gets five times as long.
                    holdout=0,
                    concurrency=options.concurrency,
                    seed=options.seed,
                )
            harness.report("cascade geoquery", **summary.cascade.model_dump(exclude={"saved"}))


if __name__ == "__main__":
    parts = {"proxy": through_proxy, "latency": latency, "curve": curve, "geoquery": geoquery}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--targets", type=float, nargs="+", default=[0.95])
    parser.add_argument("--noise", type=float, default=0.0, help="The executor's share of errors.")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--concurrency", type=int, default=8, help="For geoquery.")
    parser.add_argument("--embed-model", default="auto")
    parser.add_argument("--student", default=CPU_MODEL, help="Empty for none.")
    parser.add_argument("--vectors", type=Path, help="A folder that keeps the embeddings.")
    parser.add_argument("--home", type=Path, help="For `proxy` to fill, and `latency` to use.")
    options = parser.parse_args()
    uvloop.run(parts[options.part](options))  # The loop that Ray gives the service.
