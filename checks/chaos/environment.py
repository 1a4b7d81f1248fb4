"""The chaos run's tasks. A few also need the model on Ray Serve."""

import asyncio

from seasoned import Environment, Prompt, Score
from seasoned.core.records import Message
from seasoned.models.base import Request
from seasoned.storage.ledger.sqlite_queue import SqliteQueue

GREETING = Request(messages=(Message(role="user", content="Hello."),), max_tokens=1)


def question(random, mark):
    return f"topic{random.randrange(40)} area{random.randrange(9)} {mark}"


class YesOrNo(Environment):
    async def prompt(self):
        if self.task.metadata.get("served"):
            await self.models.complete("parammem", GREETING)
        return Prompt(system="", user=self.task.input)

    async def score(self, reply):
        return Score(reward=float(reply == "yes"), correction="yes")


class Slow(YesOrNo):
    """Its workers hold leases all the time, at little cost."""

    async def score(self, reply):
        await asyncio.sleep(3)
        return await super().score(reply)


class Unfenced(YesOrNo):
    """In every worker that runs it, SQLite's ledger takes a commit under any lease."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        SqliteQueue.commit, SqliteQueue.renew = _commit_anyway, _renew_anyway


_commit, _renew = SqliteQueue.commit, SqliteQueue.renew


def _commit_anyway(queue, commit):
    queue._holds = lambda _: True
    return _commit(queue, commit)


def _renew_anyway(queue, claim, seconds):
    return _renew(queue, claim, seconds) or True
