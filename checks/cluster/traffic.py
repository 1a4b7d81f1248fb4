"""Proxied calls that are never tried twice, counted by the phase in which they began."""

import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import httpx

PAUSE_SECONDS = 0.5
CALL_SECONDS = 15


class Traffic:
    def __init__(self, rig, callers, scoring):
        self._rig, self._callers, self._scoring = rig, callers, scoring
        self.phase, self.counts, self.scores = "before", defaultdict(Counter), {}
        self._seconds = defaultdict(list)
        # The numbers of the chaos run's agents start at 0.
        self._numbers, self._stopping = count(1_000_000), threading.Event()
        self._key = rig.client().make_key().key

    @contextmanager
    def flowing(self):
        with ThreadPoolExecutor(self._callers) as threads:
            jobs = [threads.submit(self._call) for _ in range(self._callers)]
            try:
                yield
            finally:
                self._stopping.set()
                threads.shutdown()
                print(self._summary())
        for job in jobs:
            job.result()

    def begin(self, phase):
        print(time.strftime("%X"), phase, flush=True)
        self.phase = phase

    def _summary(self):
        return "\n".join(
            f"{phase}: {dict(self.counts[phase])}, the slowest answer in {max(seconds):.1f} s"
            for phase in list(self.counts)
            for seconds in [self._seconds[phase] or [0]]
        )

    def _call(self):
        """Each request has a connection of its own, which a Service would route afresh."""
        headers = {"Authorization": f"Bearer {self._key}", "Connection": "close"}
        options = {"timeout": CALL_SECONDS, "trust_env": False, "verify": False}
        with httpx.Client(headers=headers, **options) as http:
            while not self._stopping.wait(PAUSE_SECONDS):
                counts = self.counts[phase := self.phase]
                counts["calls"] += 1
                try:
                    self._ask(http, phase)
                except httpx.HTTPStatusError as error:
                    counts[f"{error.response.status_code} {error.response.text[:120]}"] += 1
                except httpx.HTTPError as error:
                    counts[repr(error)] += 1

    def _ask(self, http, phase):
        number, counts, began = next(self._numbers), self.counts[phase], time.monotonic()
        body = {"model": "stub", "messages": [{"role": "user", "content": f"Is it call{number}?"}]}
        reply = http.post(f"{self._rig.url}/v1/chat/completions", json=body).raise_for_status()
        self._seconds[phase].append(time.monotonic() - began)
        counts["answered"] += 1
        counts["recorded"] += reply.headers["X-Seasoned-Recorded"] == "true"
        if self._scoring:
            score = {"id": reply.json()["id"], "reward": number % 3 / 2}
            receipt = http.post(f"{self._rig.url}/v1/feedback", json=score).raise_for_status()
            counts["scored"] += 1
            self.scores[receipt.json()["episode"]] = score["reward"]
