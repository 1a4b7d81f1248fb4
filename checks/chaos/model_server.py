"""A model server that sometimes hangs, answers 429 or 500, or cuts its reply short."""

import asyncio
import json
import sys
from random import Random

from aiohttp import web

from benchmarks.stubs import serve

FAULT_SHARE = 0.04

_random = Random(0)


async def interfere(request, answer):
    fault = _random.random() < FAULT_SHARE and _random.choice(["hang", 429, 500, "cut", "abort"])
    if fault == "hang":
        await asyncio.sleep(60)
    elif fault in (429, 500):
        return web.json_response({"error": {"message": "No."}}, status=fault)
    elif fault == "abort":
        answer["choices"] = [{"message": {"content": "y"}, "finish_reason": "abort"}]
    elif fault == "cut":
        body = json.dumps(answer).encode()
        response = web.StreamResponse(headers={"Content-Length": str(len(body))})
        await response.prepare(request)
        await response.write(body[: len(body) // 2])
        request.transport.close()
        return response
    return web.json_response(answer)


if __name__ == "__main__":
    serve(int(sys.argv[1]), float(sys.argv[2]), interfere)
