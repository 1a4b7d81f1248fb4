"""The built-in embedder. It runs on one thread of its own, and joins calls that wait together."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from seasoned.errors import HaltError, OutageError
from seasoned.models.encoder import Encoder
from seasoned.store.base import Vector


class OnnxEmbedder:
    def __init__(self, name: str) -> None:
        self.name = name
        self._encoder: Encoder | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="embedder")
        self._waiting: list[tuple[Sequence[str], asyncio.Future[Vector]]] = []
        self._serving: asyncio.Task[None] | None = None

    async def embed(self, texts: Sequence[str]) -> Vector:
        if not texts:
            return (await self.embed([""]))[:0]
        answer: asyncio.Future[Vector] = asyncio.get_running_loop().create_future()
        self._waiting.append((texts, answer))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return await answer

    async def close(self) -> None:
        self._thread.shutdown(wait=False)

    async def _serve(self) -> None:
        while self._waiting:
            calls = [(texts, answer) for texts, answer in self._waiting if not answer.cancelled()]
            self._waiting = []
            if calls:
                await self._answer(calls)

    async def _answer(self, calls: list[tuple[Sequence[str], asyncio.Future[Vector]]]) -> None:
        joined = [text for texts, _ in calls for text in texts]
        try:
            vectors = await asyncio.wrap_future(self._thread.submit(self._encode, joined))
        except Exception as error:  # onnxruntime and tokenizers raise nothing narrower.
            outage = OutageError(f"The embedder {self.name} failed: {error}")
            for _, answer in calls:
                if not answer.cancelled():
                    answer.set_exception(error if isinstance(error, HaltError) else outage)
            return
        ends = np.cumsum([len(texts) for texts, _ in calls])
        for (_, answer), rows in zip(calls, np.split(vectors, ends[:-1]), strict=True):
            if not answer.cancelled():
                answer.set_result(rows.copy())  # A view would keep the whole batch alive.

    def _encode(self, texts: Sequence[str]) -> Vector:
        self._encoder = self._encoder or Encoder.load(self.name)
        return self._encoder.encode(texts)
