"""An environment with one tool, which the stub calls twice before it answers."""

from seasoned import Environment, Prompt, Score

SYSTEM = "Look things up, and then answer yes or no."


class Lookups(Environment):
    async def prompt(self):
        return Prompt(system=SYSTEM, user=self.task.input)

    def tools(self):
        return [self.look_up]

    async def look_up(self, key: str) -> str:
        """What is filed under a key."""
        return f"{key} is filed under {self.task.id}."

    async def score(self, reply):
        return Score(reward=float(reply == self.task.expected), correction=self.task.expected)
