"""An environment of your own, with Python functions as tools. From the folder above this one:

PYTHONPATH=. seasoned run examples/stockroom.jsonl --env examples.stockroom:Stockroom
"""

from seasoned import Environment, Prompt, Score


class Stockroom(Environment):
    """Each attempt gets a new instance, so its state can live on `self`."""

    async def prompt(self):
        self.stock = dict(self.task.data["stock"])  # The row's other columns are in `data`.
        system = "You run a stockroom. Use the tools to do as you are asked, then say Done."
        return Prompt(system=system, user=self.task.input)

    def tools(self):
        return [self.count, self.order]

    def count(self) -> dict[str, int]:
        """See how many of each item are in stock."""
        return self.stock

    async def order(self, item: str, amount: int) -> str:
        """Add this amount of an item to the stock."""
        if item not in self.stock:
            raise ValueError(f"the items are {', '.join(self.stock)}")  # The agent sees this.
        self.stock[item] += amount
        return f"There are now {self.stock[item]} {item}."

    async def score(self, reply):
        if self.stock == self.task.data["goal"]:
            return Score(reward=1.0)
        return Score(reward=0.0, feedback="The stock is not as requested.")
