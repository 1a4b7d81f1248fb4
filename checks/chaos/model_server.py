"""A model and embedding server that sometimes hangs, answers 429 or 500, or cuts its reply short.

    python -m checks.chaos.model_server PORT FOLDER [HOST]

A role's base URL is `/ROLE/v1`. The tokens that it is billed go to `FOLDER/ROLE.tokens`, which
outlasts a kill. Replies that it cuts short are not billed, and go to `FOLDER/ROLE.cut.tokens`.
While `FOLDER/calm` exists, every call is answered properly.
"""

import asyncio
import json
import logging
import re
import sys
import zlib
from pathlib import Path
from random import Random

from aiohttp import web

from benchmarks import stubs
from seasoned.core.text import estimate_tokens

FAULT_SHARE = 0.04
REPLY_SECONDS = 0.1
CUT_ANSWER = "y"
LARGEST_CALL = (1, 188, 13)
"""In calls, prompt tokens and completion tokens. See `tokens_for`."""


def mark_of(text):
    """Each task and each outside call ends in a word of its own. Guidance comes before that."""
    return ["", *re.findall(r"\b(?:task|call)\d+\b", text)][-1]


def answer_to(mark):
    return ("yes", "no")[zlib.crc32(mark.encode()) >> 8 & 1]


def tokens_for(mark):
    """Prompt and completion tokens. They vary, so that those of the wrong call do not pass."""
    number = zlib.crc32(mark.encode())
    return 100 + number % 89, 1 + number % 13


def billed(folder, role):
    """All the calls, prompt tokens and completion tokens that a role has been billed."""
    file = folder / f"{role}.tokens"
    rows = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
    return len(rows), sum(int(row[0]) for row in rows), sum(int(row[1]) for row in rows)


class Server:
    def __init__(self, folder):
        self._folder, self._random = folder, Random(0)

    async def complete(self, request):
        body = await request.json()
        await asyncio.sleep(REPLY_SECONDS)
        fault = self._fault()
        if fault in (429, 500):
            return web.json_response({"error": {"message": "No."}}, status=fault)
        if fault == "hang":
            await asyncio.sleep(60)
            return web.Response(status=504)
        mark = mark_of(str(body["messages"][-1]["content"]))
        text = stubs.reply(body)["content"] if body.get("response_format") else answer_to(mark)
        text, finish = (CUT_ANSWER, "abort") if fault == "abort" else (text, "stop")
        kind, reply = _encoded(text, finish, tokens_for(mark), body.get("stream"))
        role = request.match_info["role"]
        if fault == "cut":
            self._bill(f"{role}.cut", estimate_tokens(json.dumps(body)), estimate_tokens(text))
            return await _cut_short(request, kind, reply)
        self._bill(role, *tokens_for(mark))
        return web.Response(body=reply, content_type=kind)

    async def embed(self, request):
        texts = (await request.json())["input"]
        rows = [
            {"index": index, "embedding": stubs.embed(text)[:64].tolist()}
            for index, text in enumerate(texts)
        ]
        return web.json_response({"data": rows})

    async def models(self, _):
        return web.json_response({"data": [{"id": "stub", "max_model_len": 32_768}]})

    def _bill(self, name, prompt_tokens, completion_tokens):
        with (self._folder / f"{name}.tokens").open("a") as file:
            file.write(f"{prompt_tokens} {completion_tokens}\n")

    def _fault(self):
        if self._random.random() < FAULT_SHARE and not (self._folder / "calm").exists():
            return self._random.choice(["hang", 429, 500, "cut", "abort"])
        return None


def _encoded(text, finish, tokens, stream):
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    if not stream:
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        reply = {"id": "stub", "choices": [choice], "usage": usage}
        return "application/json", json.dumps(reply).encode()
    chunks = [{"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in text]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    chunks.append({"choices": [], "usage": usage})
    events = [*(json.dumps({"id": "stub"} | chunk) for chunk in chunks), "[DONE]"]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in events).encode()


async def _cut_short(request, kind, reply):
    response = web.StreamResponse(headers={"Content-Type": kind, "Content-Length": str(len(reply))})
    await response.prepare(request)
    await response.write(reply[: len(reply) // 3])
    request.transport.close()
    return response


def serve(port, folder, host="127.0.0.1"):
    logging.getLogger("aiohttp.server").disabled = True  # Clients get killed.
    server, app = Server(folder), web.Application(client_max_size=2**24)
    app.router.add_post("/{role}/v1/chat/completions", server.complete)
    app.router.add_post("/{role}/v1/embeddings", server.embed)
    app.router.add_get("/{role}/v1/models", server.models)
    web.run_app(app, host=host, port=port, print=None, access_log=None, backlog=4096)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
