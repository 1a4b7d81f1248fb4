"""The tasks and outside agents that a rig sends to its service, and how it waits for them."""

from contextlib import ExitStack

from benchmarks import harness
from checks.chaos.agents import Agents
from checks.chaos.environment import question
from tests.support.cli import wait_for


class Workload(ExitStack):
    """A subclass starts the service, and gives its `url` and its `client()`."""

    def __init__(self, folder, random):
        super().__init__()
        self.folder, self._random, self.key = folder, random, None
        self.forgotten, self.accepted, self.api_kills = {}, [], 0
        self.agents = Agents(self)

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def get(self, path):
        return self.agents.http.get(self.url + path, headers=self.headers).raise_for_status().text

    def submit(self, count, **fields):
        ids = range(len(self.accepted), len(self.accepted) + count)
        given = ({"id": str(n), "input": question(self._random, f"task{n}")} for n in ids)
        self.accepted += self.client().submit(task | fields for task in given)

    def unfinished(self):
        counts = self.client().stats().tasks
        return max(0, counts["queued"] + counts["running"])  # A second commit counts down again.

    def until(self, condition, seconds=400):
        return wait_for(lambda: self.agents.check() or condition(), seconds, pause=0.3)

    def settle(self):
        """Wait until all is finished and learned from, and no part is still reported as down."""
        self.until(lambda: not self.unfinished())
        self.until(lambda: harness.caught_up(self.url), 200 + len(self.accepted) / 8)
        self.until(lambda: not ((stats := self.client().stats()).halted or stats.degraded), 120)

    def calm_models(self):
        (self.folder / "calm").touch()
