"""The proxy with memory against LiteLLM's proxy with none, in front of a stub that answers at once.

python -m benchmarks.gateways [litellm] [minilm] [default] [stub]

The others name Seasoned's embedder. Each proxy has one process for HTTP and checks a key. Seasoned
starts from 1,000 cases, and every request is new, so each is embedded, searched for and recorded.
"""

import asyncio
import json
import secrets
import sys
import time
from collections import Counter
from contextlib import contextmanager
from statistics import median

import aiohttp

from benchmarks import harness, peers
from seasoned.gateway.schemas import MEMORY_HEADER, RECORDED_HEADER
from tests.support.cli import Command, wait_for

CASES, CLIENTS, WARMING, ONE_AT_A_TIME, LOADED_SECONDS = 1000, 32, 50, 200, 8
EMBEDDERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "default": "auto",
    "stub": harness.STUB_EMBEDDER[1],
}
SYSTEM = "You answer the questions of a bank's customers."
KEY = f"sk-{secrets.token_hex(16)}"

# LiteLLM would otherwise fetch each of these from the internet.
LOCAL = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"


@contextmanager
def litellm(model_url):
    """One model and a master key. It logs only errors, and has no database, callbacks or cache."""
    program = peers.installed("litellm", harness.WORK).with_name("litellm")
    folder, port = harness.fresh("litellm-config"), harness.free_port()
    model = {"model": "openai/stub", "api_base": f"{model_url}/v1", "api_key": "none"}
    config = {"model_list": [{"model_name": "stub", "litellm_params": model}]}
    (folder / "config.yaml").write_text(json.dumps(config))
    env = {f"LITELLM_LOCAL_{name}": "True" for name in LOCAL.split()}
    env |= {"LITELLM_MASTER_KEY": KEY, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    env |= {"HF_HUB_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    flags = "--config", "config.yaml", "--host", "127.0.0.1", "--port", port
    with Command(*flags, cwd=folder, env=env, program=[program], watch_seconds=5) as command:
        command.url = f"http://127.0.0.1:{port}"
        command.until(lambda: harness.answers(f"{command.url}/health/liveliness"))
        yield command


def seasoned(model_url, embedder):
    flags = "--embed-model", EMBEDDERS[embedder]
    return harness.service(harness.filled("gateways", CASES, *flags), model_url, *flags, key=KEY)


class Clients:
    def __init__(self, url):
        self._url = f"{url}/v1/chat/completions"
        self._texts = iter(harness.texts(100_000, "queries"))
        self.outcomes = Counter()
        """How many replies said what of memory. One that did without it would be quicker."""

    def p50(self):
        async def each_in_turn(http):
            return [await self._call(http) for _ in range(WARMING + ONE_AT_A_TIME)]

        [times] = self._run(each_in_turn, 1)
        return median(times[WARMING:])

    def calls_under_load(self):
        """How many calls were made, once every client has had its last answer."""
        deadline = time.monotonic() + LOADED_SECONDS

        async def until_the_deadline(http):
            calls = 0
            while time.monotonic() < deadline:
                await self._call(http)
                calls += 1
            return calls

        return sum(self._run(until_the_deadline, CLIENTS))

    def _run(self, client, count):
        async def run():
            async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as http:
                return await asyncio.gather(*(client(http) for _ in range(count)))

        return asyncio.run(run())

    async def _call(self, http):
        """Its milliseconds."""
        user = {"role": "user", "content": next(self._texts)}
        body = {"model": "stub", "messages": [{"role": "system", "content": SYSTEM}, user]}
        began = time.perf_counter()
        async with http.post(self._url, json=body) as reply:
            assert reply.status == 200, await reply.text()
            await reply.read()
        if memory := reply.headers.get(MEMORY_HEADER):
            self.outcomes[memory if reply.headers[RECORDED_HEADER] == "true" else "lost"] += 1
        return 1000 * (time.perf_counter() - began)


def measure(proxy, model_url):
    """For Seasoned, `drained` and the processor time include indexing every recorded call."""
    clients = Clients(proxy.url)
    added = clients.p50() - Clients(model_url).p50()
    before, began = harness.by_role(proxy, harness.cpu_seconds), time.perf_counter()
    calls = clients.calls_under_load()
    figures = {"added_milliseconds": added, "per_second": calls / (time.perf_counter() - began)}
    if clients.outcomes:
        wait_for(lambda: harness.caught_up(proxy.url))
        figures |= {"drained": calls / (time.perf_counter() - began), "memory": clients.outcomes}
    spent = harness.by_role(proxy, harness.cpu_seconds) - before
    return figures | {"cpu_milliseconds": {role: 1000 * spent[role] / calls for role in spent}}


if __name__ == "__main__":
    theirs = None
    with harness.stub(0) as url:
        for name in sys.argv[1:] or ("litellm", "minilm", "default"):
            with litellm(url) if name == "litellm" else seasoned(url, name) as proxy:
                figures = measure(proxy, url)
            if name == "litellm":
                theirs = figures
            elif theirs:
                compared = "added_milliseconds", "per_second"
                figures["ratios"] = {key: figures[key] / theirs[key] for key in compared}
            harness.report(name, **figures)
