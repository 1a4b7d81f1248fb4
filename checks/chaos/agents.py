"""Outside agents, which use the proxy, recall and feedback while the faults strike.

They try each request again until it is answered, and keep what the service acknowledged.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from random import Random

import httpx

from checks.chaos.environment import question
from checks.chaos.model_server import answer_to

WAYS = ("recall", "proxy", "stream", "named")
THREADS = 2
PAUSE_SECONDS = 0.2
PATIENCE_SECONDS = 300
FIRST_SCORE = 0.5
"""What a score that will be revised starts as."""


@dataclass
class Outcome:
    """One question, from the first request to the last score."""

    way: str
    mark: str
    messages: list[dict]
    recorded: bool = True
    """False if the proxy said that it had not recorded the last call."""
    episode: str | None = None
    """From the receipt for its score. In a conversation, that is the last turn."""
    scores: tuple[float, ...] = ()
    refusal: str = ""
    """Why a score was not taken."""


class Agents:
    def __init__(self, rig):
        self._rig, self._numbers = rig, count()
        self.http = rig.enter_context(httpx.Client(timeout=60, trust_env=False, verify=False))
        self.outcomes, self.recalls, self._working = [], [], []
        self._patience = PATIENCE_SECONDS

    @contextmanager
    def running(self, pause=PAUSE_SECONDS):
        stopping = threading.Event()

        def work():
            while not stopping.wait(pause):
                self.solve_one()

        with ThreadPoolExecutor(THREADS) as threads:
            self._working = [threads.submit(work) for _ in range(THREADS)]
            try:
                yield
            except BaseException:
                self._patience = 0  # The run has failed, so their requests may never be answered.
                raise
            finally:
                stopping.set()
        self.check()

    def check(self):
        """Raise whatever has stopped an agent."""
        for each in filter(lambda each: each.done(), self._working):
            each.result()

    def solve_one(self):
        number = next(self._numbers)
        way, mark = WAYS[number % len(WAYS)], f"call{number}"
        outcome = Outcome(way, mark, [{"role": "user", "content": question(Random(number), mark)}])
        reward = float(answer_to(mark) == "yes")
        scores = (FIRST_SCORE, reward) if number % 5 == 0 else (reward,)
        if way == "recall":
            id = self._recall_and_record(outcome, scores[0])
        else:
            self._converse(outcome)
            outcome.messages.append({"role": "user", "content": f"Are you sure about {mark}?"})
            id = self._converse(outcome)
        for score in scores[len(outcome.scores) :]:
            reply = self._post("feedback", {"id": id, **_score(score)}, (404, 409))
            if not reply.is_success:
                outcome.refusal = reply.text
                break
            outcome.episode, outcome.scores = reply.json()["episode"], (*outcome.scores, score)
        self.outcomes.append(outcome)

    def ask_once(self):
        """Whether a proxied call is answered at the first try."""
        body = {"model": "stub", "messages": [{"role": "user", "content": "Anyone there?"}]}
        with suppress(httpx.TransportError):
            return self._send("chat/completions", body).is_success
        return False

    def _recall_and_record(self, outcome, score):
        input = outcome.messages[0]["content"]
        recalled = self._post("recall", {"input": input}, tries=self.recalls).json()
        outcome.messages.append({"role": "assistant", "content": answer_to(outcome.mark)})
        body = {"input": input, "messages": outcome.messages, "recall_id": recalled["id"]}
        reply = self._post("episodes", body | _score(score), (404,))
        if reply.status_code == 404:  # The recall was lost, so its feedback will be refused too.
            return recalled["id"]
        outcome.episode, outcome.scores = reply.json()["episode"], (score,)
        return reply.json()["id"]

    def _converse(self, outcome):
        """Get the next reply, and return its id."""
        body = {"model": "stub", "messages": outcome.messages}
        if outcome.way == "stream":
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        headers = {"X-Seasoned-Episode": outcome.mark} if outcome.way == "named" else {}
        while True:
            reply = self._post("chat/completions", body, headers=headers)
            id, text, finish = _read(reply)
            if finish == "stop":
                break
            time.sleep(PAUSE_SECONDS)
        outcome.messages.append({"role": "assistant", "content": text})
        outcome.recorded = _says_recorded(reply)
        return id

    def _send(self, path, body, headers=None):
        headers = self._rig.headers | (headers or {})
        return self.http.post(f"{self._rig.url}/v1/{path}", json=body, headers=headers)

    def _post(self, path, body, final=(), tries=None, headers=None):
        began, cause = time.monotonic(), None
        while time.monotonic() - began < self._patience:
            if tries is not None:
                tries.append(body)
            try:
                reply = self._send(path, body, headers)
            except httpx.TransportError as error:
                cause = repr(error)
            else:
                if reply.is_success or reply.status_code in final:
                    return reply
                cause = f"{reply.status_code} {reply.text}"
                assert reply.status_code == 429 or reply.is_server_error, f"{path}: {cause}"
                # The model server's 500 passes through the proxy. Any other is the service's fault.
                assert reply.status_code != 500 or '"No."' in reply.text, f"{path}: {cause}"
            time.sleep(0.5)
        raise AssertionError(f"{path} was never answered: {cause}")


def _score(reward):
    return {"reward": reward, **({"correction": "yes"} if reward == 0 else {})}


def _says_recorded(reply):
    if "json" in reply.headers["Content-Type"]:
        return json.loads(reply.headers["X-Seasoned-Recorded"])
    return ": X-Seasoned-Recorded: false" not in reply.text


def _read(reply):
    """A completion's id, text and finish reason."""
    if "json" in reply.headers["Content-Type"]:
        [choice] = reply.json()["choices"]
        return reply.json()["id"], choice["message"]["content"], choice["finish_reason"]
    id, text, finish = None, "", None
    for line in reply.text.splitlines():
        with suppress(ValueError):  # The last line is no JSON, and any may have been cut.
            chunk = json.loads(line.removeprefix("data:"))
            for choice in chunk.get("choices", ()):
                id, finish = chunk["id"], choice.get("finish_reason") or finish
                text += choice["delta"].get("content") or ""
    return id, text, finish
