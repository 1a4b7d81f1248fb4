"""What still fails, grouped by kind, with what to do about each.

A failed task has several possible kinds, from the most exact to the most general. It is given the
first that it shares with enough others. A task with wrong fields is in the kind of each field.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from seasoned.core.records import Record, Result
from seasoned.core.text import clip
from seasoned.experience.provenance.withdrawal import FORGOTTEN
from seasoned.report.results import RunResults
from seasoned.report.sources import COPIED, EXECUTOR, source_of

_SHORT_ANSWER = 80
_SAYS_NOTHING = re.compile(r"That \w+ is wrong\b")
_PARTICULARS = re.compile(
    r"""
    (?<!\w)(['"]) [^'"\s]* (?:\ [^'"\s]+){0,2} \1  # A quoted name. A longer quote is a message.
    | \b(?![45]\d\d\b) \w*\d\w* (?:[,.]\d+)*       # An id or a number, but no HTTP error status.
    """,
    re.VERBOSE,
)
_STOPS = {
    "empty": ("The reply was empty", "If the model reasons first, raise max_reasoning_tokens."),
    "steps": ("Ran out of steps", "Look for a loop, or raise max_steps."),
    "tokens": ("Ran out of tokens", "Raise max_episode_tokens."),
    "time": ("Ran out of time", "Raise max_episode_seconds."),
    "context": ("Outgrew the context window", "Shorten tool results, or use a larger window."),
}


class FailureKind(Record):
    label: str
    advice: str
    held_out: int
    """Held-out tasks that failed in this way with memory."""
    stream: int
    recent: int
    """Of those in the stream, the ones in its last quarter."""


@dataclass
class FailureGroup:
    label: str
    advice: str
    held_out: list[str] = field(default_factory=list)
    stream: list[str] = field(default_factory=list)
    """Tasks' ids."""
    recent: int = 0

    @property
    def kind(self) -> FailureKind:
        return FailureKind(
            label=self.label,
            advice=self.advice,
            held_out=len(self.held_out),
            stream=len(self.stream),
            recent=self.recent,
        )


class _Kind(NamedTuple):
    label: str
    advice: str
    fewest: int = 1
    """How many tasks must share it."""


def recent_tasks(tasks: int) -> int:
    return -(-tasks // 4)


def group_failures(results: RunResults, used_memory: bool) -> list[FailureGroup]:
    """Those that still fail most come first, since memory may have mended the earlier ones."""
    first_recent = len(results.stream) - recent_tasks(len(results.stream))
    stock = _stock_answers(chain(results.stream.values(), results.with_memory.values()))

    def failed() -> Iterator[tuple[int, Result, Iterator[_Kind]]]:
        held_out = ((-1, each) for each in results.with_memory.values())
        placed = chain(enumerate(results.stream.values()), held_out)
        return ((at, r, _kinds(r, used_memory, stock)) for at, r in placed if _counts(r))

    shared = _repeats(array("q", (hash(kind) for _, _, kinds in failed() for kind in kinds)))
    groups: dict[_Kind, FailureGroup] = {}
    for at, result, kinds in failed():
        chosen = next(kind for kind in kinds if shared.get(hash(kind), 1) >= kind.fewest)
        for kind in _wrong_fields(result) or [chosen]:
            group = groups.setdefault(kind, FailureGroup(kind.label, kind.advice))
            (group.held_out if at < 0 else group.stream).append(result.id)
            group.recent += at >= first_recent
    return sorted(groups.values(), key=lambda g: (-len(g.held_out) - g.recent, -len(g.stream)))


def _counts(result: Result) -> bool:
    """A wrong answer that was drawn to get no memory says nothing of what memory lacks."""
    drawn = result.assignment and result.assignment.held_out and result.assignment.holdout < 1
    failed = result.status == "error" or (result.status == "failed" and not drawn)
    return failed and result.input != FORGOTTEN


def _repeats(hashes: Sequence[int]) -> dict[int, int]:
    """Counts those that occur more than once. A long stream has too many texts to keep them."""
    values, counts = np.unique(hashes, return_counts=True)
    return dict(zip(values[counts > 1].tolist(), counts[counts > 1].tolist(), strict=True))


def _stock_answers(results: Iterable[Result]) -> set[int]:
    """Hashes of answers like "I don't know": never right, and given for several right ones."""
    outputs, confusions, right = array("q"), array("q"), array("q")
    for result in results:
        right.extend(map(hash, result.expected))
        if result.status == "failed":
            outputs.append(hash(result.output))
            confusions.append(hash((result.output, result.expected)))
    distinct = np.asarray(outputs)[np.unique(confusions, return_index=True)[1]]
    replaced = _repeats(array("q", distinct))
    return {output for output, count in replaced.items() if count > 2}.difference(right)


def _wrong_fields(result: Result) -> list[_Kind]:
    if result.stop in _STOPS or not any(result.fields.values()):  # Then the whole reply is wrong.
        return []
    return [
        _Kind(f"The field {_quoted(name)} is wrong", "Describe it in the schema, or add examples.")
        for name, right in result.fields.items()
        if not right
    ]


def _kinds(result: Result, used_memory: bool, stock: set[int]) -> Iterator[_Kind]:
    """The last always fits."""
    if result.status == "error":
        cause, again = result.error or "no cause was kept", "Mend it, and run the command again."
        yield _Kind(f"Error: {_line(cause)}", again, 2)
        yield _Kind(f"Error: {cause_pattern(cause)}", again, 2)
        yield _Kind(f"Error: {_line(cause)}", again)
        return
    if result.stop in _STOPS:
        yield _Kind(*_STOPS[result.stop])
    expected, answer = _short(result.expected[0] if result.expected else ""), _short(result.output)
    if answer and hash(result.output) in stock:
        advice = "It may be what the model says when it does not know. Add examples like these."
        yield _Kind(f"Answered {answer}, which is never right", advice)
    if expected and answer:
        advice = "Add examples or a lesson that tell the two apart, and check their labels."
        yield _Kind(f"Expected {expected}, answered {answer}", advice, 2)
    if result.feedback and not _SAYS_NOTHING.match(result.feedback):
        advice = "Open a few to see what they share, and add a lesson about it."
        yield _Kind(_line(result.feedback), advice, 2)
        yield _Kind(cause_pattern(result.feedback), advice, 2)
    if expected:
        yield _Kind(f"Expected {expected}, answered otherwise", "Add examples of this answer.", 3)
    if answer:
        yield _Kind(f"Answered {answer}, wrongly", "Add examples of when it is not right.", 3)
    yield _by_source(result, used_memory)


def _by_source(result: Result, used_memory: bool) -> _Kind:
    if (source := source_of(result)) == COPIED:
        return _Kind("A copied answer did not fit", "Add the right answers to tasks like these.")
    if source != EXECUTOR:
        return _Kind(f"Other wrong answers from {source}", "Add examples. It is fitted again.")
    if not used_memory:
        return _Kind("Other wrong answers", "Run without --memory none to learn from them.")
    if result.shown:
        advice = "See whether what was shown misled it. Roll that back, or add a lesson."
        return _Kind("Other wrong answers, with memory shown", advice)
    return _Kind("Other wrong answers, with no memory shown", "Add solved tasks like these.")


def _short(answer: str | None) -> str:
    """Quoted, or empty if it is too long to be a label."""
    return _quoted(answer) if answer and len(answer) <= _SHORT_ANSWER else ""


def _quoted(text: str) -> str:
    return f"“{clip(' '.join(text.split()), _SHORT_ANSWER)}”"


def _line(text: str) -> str:
    return clip(text.strip().partition("\n")[0], 200)


@lru_cache(maxsize=1024)
def cause_pattern(text: str) -> str:
    """Its first line, without the names, ids and numbers that differ from task to task."""
    return _PARTICULARS.sub("…", _line(text))
