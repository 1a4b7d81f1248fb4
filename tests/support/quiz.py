"""A stream that only memory can solve, and a model that answers by copying its examples."""

import threading
from itertools import pairwise

from tests.support.cli import write_lines

CODES = {"amber": "17", "birch": "42", "cedar": "58", "delta": "63"}


def write_quiz(path, count, first=0):
    vaults = list(CODES)
    rows = [
        {"id": f"t{n}", "input": f"code of vault {vault} {vault} try {n}", "expected": CODES[vault]}
        for n in range(first, first + count)
        for vault in [vaults[n % len(vaults)]]
    ]
    return write_lines(path, rows)


def copycat(body):
    if "response_format" in body:  # The summarizer's, whose replies are then unreadable.
        return "no idea"
    *shown, task = [message["content"] for message in body["messages"]]
    vault = next(vault for vault in CODES if vault in task)
    answers = (answer for asked, answer in pairwise(shown) if vault in asked)
    return next(answers, "no idea")


class Gate:
    """A script that answers `free` requests, and holds the rest until it is opened."""

    def __init__(self, free, script=copycat):
        self._free, self._script = free, script
        self._opened, self._lock = threading.Event(), threading.Lock()
        self.held = 0

    def __call__(self, body):
        with self._lock:
            self._free -= 1
            if waits := self._free < 0:
                self.held += 1
        if waits:
            self._opened.wait(280)
        return self._script(body)

    def open(self):
        self._opened.set()


def served_by(server):
    """The flags that send every model call to a test server."""
    return "--base-url", server.url, "--embed-base-url", server.url, "--embed-model", "words"
