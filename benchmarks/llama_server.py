"""The local engine against llama.cpp's `llama-server`, on the default model and GeoQuery.

A run with a stub executor supplies the prompts, memory included. Each engine then answers the same
prompts greedily, with the same threads and as many in flight as a run has. Loading is not timed.
`llama-server` is measured with 16-bit weights, and with 8-bit ones.

python -m benchmarks.llama_server [TASKS]    needs what `make check-llama` installs
"""

import asyncio
import os
import sys
import time
from pathlib import Path

import seasoned
from benchmarks import harness
from benchmarks.geoquery_speed import WARM_UP, prompts_of_run
from checks.llama.servers import serving
from seasoned.core.settings import CPU_MODEL, Settings
from seasoned.models.connect import remote_model
from seasoned.models.local.model import LocalModel, usable_cores
from tests.support.programs import program

GGUF = Path(os.environ.get("SEASONED_TEST_GGUF", "build/llama/granite.gguf")).resolve()
FILES = {"BF16": GGUF.with_stem(f"{GGUF.stem}-bf16"), "Q8_0": GGUF}
IN_FLIGHT, WINDOW = Settings().concurrency, 2048


async def measure(model, environments, requests):
    slots = asyncio.Semaphore(IN_FLIGHT)

    async def answer(request):
        async with slots:
            return await model.complete(request)

    try:
        await model.complete(WARM_UP)
        began = time.perf_counter()
        replies = await asyncio.gather(*map(answer, requests))
        seconds = time.perf_counter() - began
    finally:
        await model.close()
    pairs = zip(environments, replies, strict=True)
    scores = [await environment.score(reply.message.content) for environment, reply in pairs]
    return {
        "per_second": len(requests) / seconds,
        "right": sum(score.reward == 1 for score in scores),
        "prompt_tokens": sum(reply.usage.prompt_tokens for reply in replies),
        "reply_tokens": sum(reply.usage.completion_tokens for reply in replies),
    }


async def measure_llama(weights, environments, requests):
    if not (file := FILES[weights]).exists():
        from checks.llama.convert import convert

        file.parent.mkdir(parents=True, exist_ok=True)
        convert(file, weights)
    url = f"http://127.0.0.1:{(port := harness.free_port())}"
    command = [program("llama-server"), "--model", file, "--offline", "--no-webui"]
    command += ["--host", "127.0.0.1", "--port", port, "--threads", usable_cores()]
    command += ["--parallel", IN_FLIGHT, "--ctx-size", IN_FLIGHT * WINDOW]
    with serving(command, f"{url}/health", harness.WORK / "llama-server.log"):
        model = remote_model(Settings(base_url=f"{url}/v1", request_timeout=600), "executor")
        return await measure(model, environments, requests)


async def compare(settings, file):
    _, environments, requests = await prompts_of_run(settings, file)
    environments, requests = environments[::-1], requests[::-1]  # In the order of the stream.
    ours = await measure(LocalModel(CPU_MODEL, "cpu"), environments, requests)
    harness.report("local", tasks=len(requests), threads=usable_cores(), **ours)
    for weights in FILES:
        theirs = await measure_llama(weights, environments, requests)
        ratio = ours["per_second"] / theirs["per_second"]
        harness.report(f"llama-server {weights}", **theirs, local_is_times_as_fast=ratio)


if __name__ == "__main__":
    file, db = harness.data("geoquery/stream.jsonl"), harness.data("geoquery/geo.sqlite")
    chosen = {"home": harness.fresh("llama"), "env": "sql", "db": db, "memory": "srdp"}
    chosen["limit"] = int(sys.argv[1]) if sys.argv[1:] else 48
    with harness.stub(0) as url:
        seasoned.run(file, **chosen, base_url=f"{url}/v1", holdout=0, learners=[])
    asyncio.run(compare(Settings(**chosen), file))
