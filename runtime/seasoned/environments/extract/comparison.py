"""Reads an answer's fields, and compares their values as a person would."""

import json
import math
import re
from contextlib import suppress
from decimal import MAX_PREC, Context
from typing import NamedTuple, cast

from pydantic import JsonValue
from pydantic_core import from_json

from seasoned.core import python_syntax
from seasoned.environments.amounts import Amount, read_amount
from seasoned.environments.extract.dates import read_moment
from seasoned.environments.matching import normalise
from seasoned.models.replies import unfence

Object = dict[str, JsonValue]

_EXACT = Context(prec=MAX_PREC)
_BOOLEANS = {"yes": "true", "no": "false"}
# Only forms that cannot be read with a decimal point: 1.234,50 or 12,5 or 1.234.567.
_DECIMAL_COMMA = re.compile(
    r"(?<![\d.,])(?:\d{1,3}(?:[. ]\d{3})+,\d+|\d+,\d\d?|\d{1,3}(?:\.\d{3}){2,})(?![\d.,])"
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def read_object(text: str) -> Object | None:
    """The JSON object in a text, or None. A table may hold it as Python prints a dict."""
    text = unfence(text)
    text = text[text.find("{") : text.rfind("}") + 1] if not text.startswith("[") else ""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        try:
            found = from_json(text)
        except ValueError:
            found = from_json(json.dumps(python_syntax.literal(text)))
        return found if isinstance(found, dict) else None
    return None


def is_blank(value: JsonValue) -> bool:
    if isinstance(value, dict | list):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def filled_fields(answer: Object, prefix: str = "") -> Object:
    """The fields that have a value. Those of an inner object are named as in `address.city`."""
    fields: Object = {}
    for name, value in answer.items():
        if isinstance(value, dict):
            fields |= filled_fields(value, f"{prefix}{name}.")
        elif not is_blank(value):
            fields[prefix + name] = value
    return fields


def compare(given: Object, expected: Object) -> dict[str, bool]:
    """For each field that is filled in either, whether the two agree."""
    ours, theirs = filled_fields(_listed(given, expected)), filled_fields(_listed(expected, given))
    return {
        name: name in ours and name in theirs and _read(ours[name]).matches(_read(theirs[name]))
        for name in theirs | ours
    }


def _listed(answer: Object, other: Object) -> Object:
    """A lone object is a list of one where the other answer has a list."""
    aligned = dict(answer)
    for name, value in answer.items():
        if isinstance(value, dict) and isinstance(theirs := other.get(name), dict):
            aligned[name] = _listed(value, theirs)
        elif isinstance(value, dict) and isinstance(theirs, list) and not is_blank(theirs):
            aligned[name] = [value]
    return aligned


def is_in_text(value: JsonValue, text: str) -> bool:
    """Whether the text has these words or this number, or each one of a list or an object."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return all(is_in_text(part, text) for part in parts if not is_blank(part))
    if isinstance(value, str):
        return bool(re.search(rf"(?<![a-z\d]){re.escape(_fold(value))}(?![a-z\d])", _fold(text)))
    wanted = _read(abs(cast(float, value))).key
    return not isinstance(value, bool) and any(
        _read(number[0]).key == wanted for number in _NUMBER.finditer(text)
    )


def read_number(text: str) -> Amount | None:
    """An amount, which may also have a decimal comma, or the parentheses of a negative."""
    text = _fold(text)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1].strip()}"
    return read_amount(
        _DECIMAL_COMMA.sub(
            lambda found: re.sub("[. ]", "", found[0]).replace(",", "."), normalise(text)
        )
    )


class _Reading(NamedTuple):
    key: str
    """The same for values that are equal apart from their details."""
    details: tuple[str, ...] = ()
    """Each number's unit and each date's order. One that is not given is empty, and matches any."""

    def matches(self, other: "_Reading") -> bool:
        return self.key == other.key and all(
            ours == theirs or not (ours and theirs)
            for ours, theirs in zip(self.details, other.details, strict=True)
        )


def _read(value: JsonValue) -> _Reading:
    if isinstance(value, dict):
        fields = sorted(filled_fields(value).items())
        return _joined(
            "object", [part for name, each in fields for part in (_text(name), _read(each))]
        )
    if isinstance(value, list):
        items = sorted(_read(item) for item in value if not is_blank(item))
        return items[0] if len(items) == 1 else _joined("list", items)
    # A float's last digits are noise, as in 0.1 + 0.2.
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    if amount := read_number(text):
        number = amount.number.normalize(_EXACT) or 0
        return _Reading(f"number {number}", (amount.unit or "",))
    text = normalise(text)
    if moment := read_moment(text):
        return _Reading(f"date {moment.key}", (moment.month, moment.first))
    return _text(_BOOLEANS.get(text, text))


def _text(text: str) -> _Reading:
    return _Reading(repr(text))


def _joined(kind: str, parts: list[_Reading]) -> _Reading:
    details = tuple(detail for part in parts for detail in part.details)
    return _Reading(f"{kind}({', '.join(part.key for part in parts)})", details)


def _fold(text: str) -> str:
    return " ".join(text.casefold().split())
