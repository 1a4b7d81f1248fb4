"""What stands in for models, so that a benchmark measures the runtime alone.

python -m benchmarks.stubs PORT SECONDS    serves a chat model that answers after that long
"""

import asyncio
import json
import logging
import re
import sys
import time
import zlib
from functools import lru_cache

import numpy as np

DIMENSIONS = 384
TOOL_CALLS = 2


@lru_cache(maxsize=20_000)
def _word(word):
    return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(DIMENSIONS, np.float32)


def embed(text):
    """The sum of a fixed random vector for each word, so texts are as near as what they share."""
    vector = np.sum([_word(word) for word in re.findall(r"\w+", text[:1000].lower()) or [""]], 0)
    return vector / np.linalg.norm(vector)


class Embedder:
    name = "benchmarks.stubs:Embedder"

    async def embed(self, texts):
        return np.array([embed(text) for text in texts], np.float32).reshape(-1, DIMENSIONS)

    async def close(self):
        pass


def reply(body):
    """Calls its tool twice, if it has one. It solves about half the tasks, whatever it is shown."""
    messages, shape = body["messages"], body.get("response_format")
    mark = zlib.crc32(str(messages[-1]["content"])[-200:].encode())
    if shape:
        words = " ".join(f"w{mark * n % 9973}" for n in range(1, 9))
        lesson = {"when": words, "advice": words, "keywords": []}
        return {"content": json.dumps({"lessons": [lesson], "guidance": words, "score": 10})}
    if body.get("tools") and sum(each["role"] == "tool" for each in messages) < TOOL_CALLS:
        function = {"name": "look_up", "arguments": json.dumps({"key": str(mark)})}
        call = {"id": f"c{len(messages)}", "type": "function", "function": function}
        return {"content": None, "tool_calls": [call]}
    return {"content": ("yes", "no")[mark >> 8 & 1]}


def serve(port, seconds, interfere=None):
    """`GET /log` gives when the first call came and when each task ended, and starts afresh."""
    from aiohttp import web

    log = {"first": None, "ended": [], "calls": 0}

    async def complete(request):
        log["first"], log["calls"] = log["first"] or time.time(), log["calls"] + 1
        body = await request.json()
        await asyncio.sleep(seconds)
        message = reply(body) | {"role": "assistant"}
        if not (message.get("tool_calls") or body.get("response_format")):
            log["ended"].append(time.time())
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        answer = {"id": "stub", "choices": [choice], "usage": usage}
        return await interfere(request, answer) if interfere else web.json_response(answer)

    async def models(_):
        return web.json_response({"data": [{"id": "stub", "max_model_len": 32_768}]})

    async def ended(_):
        return web.json_response(len(log["ended"]))

    async def read_log(_):
        read = web.json_response(log)
        log.update(first=None, ended=[], calls=0)
        return read

    logging.getLogger("aiohttp.server").disabled = True  # Clients get killed.
    app = web.Application(client_max_size=2**24)
    routes = [web.get("/v1/models", models), web.get("/log", read_log), web.get("/ended", ended)]
    app.add_routes([web.post("/v1/chat/completions", complete), *routes])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None, backlog=4096)


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]))
