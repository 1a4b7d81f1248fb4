"""Reads a column that may list several right answers."""

import json
from contextlib import suppress

from pydantic import JsonValue

from seasoned.core import python_syntax
from seasoned.core.settings import Settings
from seasoned.runner.taskfile.columns import fold
from seasoned.runner.taskfile.json_rows import DECODER, check_value

HINT = (
    "the answer is a list, which is read as one JSON value. If any one of its items is right, set "
    "alternatives=true. If not, alternatives=false silences this"
)


def lists_alternatives(settings: Settings) -> bool:
    """By default only in a column named `ideal`, which is what OpenAI's evals mean by it."""
    by_name = fold(settings.expected_field) == "ideal"
    return by_name if settings.alternatives is None else settings.alternatives


def as_list(value: JsonValue) -> list[JsonValue] | None:
    """The list in a column. A table holds it as JSON, or as pandas prints a Python list."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            try:
                found = DECODER.decode(value)
            except ValueError:
                found = json.loads(json.dumps(python_syntax.literal(value.strip())))
            check_value(found, depth=1)
            value = found
    return value if isinstance(value, list) else None
