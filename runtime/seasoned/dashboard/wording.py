"""Records and figures as the dashboard words them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

from pydantic import JsonValue

from seasoned.core.records import Episode
from seasoned.core.text import plain
from seasoned.experience.answers import json_in
from seasoned.experience.entries import Stored
from seasoned.report.wording import money
from seasoned_client.schemas.lift import Difference

_DEEPEST = 6


def address(view: str, query: Mapping[str, object] | None = None, **changes: object) -> str:
    """A link to a view. It leaves out empty values, and keeps the page's namespace."""
    given = {name: value for name, value in {**(query or {}), **changes}.items() if value}
    return f"#/{view}?{urlencode(given)}" if given else f"#/{view}"


def iso_time(seconds: float) -> str:
    seconds = min(max(seconds, 0), 2**37)  # An imported file may hold a time that no calendar has.
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def kind(record: Stored) -> str:
    return "episode" if isinstance(record, Episode) else record.kind


def status(record: Stored) -> str:
    """One word: how an episode ended, or what keeps a record from being used."""
    if not (isinstance(record, Episode) and record.state == "logged"):
        return record.state
    return "unscored" if record.reward is None else "succeeded" if record.succeeded else "failed"


def answerer(episode: Episode) -> str:
    """What gave the reply in place of the executor, if anything did."""
    if episode.routed and episode.routed.tier != "executor":
        return episode.routed.tier
    served = (each.learner for each in episode.reads[0].proposed if each.served)
    return next(served, "a case" if episode.stop == "reused" else "")


def token_change(tokens: Difference) -> str:
    verb, size, low, high = _change(tokens)
    if low <= 0:
        return (
            "Memory makes no clear difference to a task's tokens "
            f"({tokens.low:+,.0f} to {tokens.high:+,.0f})."
        )
    return f"Memory {verb} {size:,.0f} tokens a task ({low:,.0f} to {high:,.0f})."


def money_change(cost: Difference) -> str:
    """For a thousand tasks, since one costs too little to read. Empty if there is no clear one."""
    verb, size, low, high = _change(cost)
    if low <= 0:
        return ""
    return (
        f"At the executor's prices, it {verb} {money(1000 * size)} ({money(1000 * low)} to "
        f"{money(1000 * high)}) for every 1,000 tasks."
    )


def _change(cost: Difference) -> tuple[str, float, float, float]:
    if cost.estimate < 0:
        return "saves", -cost.estimate, -cost.high, -cost.low
    return "adds", cost.estimate, cost.low, cost.high


def structured(text: str) -> JsonValue:
    """The JSON object or array in a tool's arguments or result, with every value as text.

    None for any other text, and for one that is nested too deeply to lay out.
    """

    def printable(value: JsonValue, depth: int) -> JsonValue:
        if depth > _DEEPEST:
            raise RecursionError
        if value and isinstance(value, dict):
            return {plain(key): printable(each, depth + 1) for key, each in value.items()}
        if value and isinstance(value, list):
            return [printable(each, depth + 1) for each in value]
        return plain(value) if isinstance(value, str) else str(value).lower()

    # Numbers keep their digits, since 3.10 and 3.1 may be different ids.
    value = json_in(text, parse_int=str, parse_float=str, parse_constant=str)
    try:
        return printable(value, 0) if value and isinstance(value, dict | list) else None
    except RecursionError:
        return None
