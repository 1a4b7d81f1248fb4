"""Infers a schema from right answers. It holds their fields' names and types, and no value."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import fmean

from pydantic import JsonValue

from seasoned.environments.extract.comparison import Object, filled_fields, is_blank, is_in_text
from seasoned.environments.extract.schema import check_field_count

_COPIED_SHARE = 0.9
_MOST_ORDERS = 500
_MOST_SEARCHED = 200
"""Values of one field that are looked for in their tasks."""
_SHORTEST_LIMIT, _LONGEST_LIMIT, _FEWEST_ITEMS = 128, 1024, 32


@dataclass
class _Seen:
    """All that a schema needs of the values in one place, so that they need not be kept."""

    count: int = 0
    kinds: set[type] = field(default_factory=set)
    longest_text: int = 0
    """These two are of the values that are neither lists nor objects."""
    items: "_Seen | None" = None
    longest_list: int = 0
    fields: dict[str, "_Seen"] = field(default_factory=dict)
    orders: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """How many objects had their fields in each order."""

    def add(self, value: JsonValue) -> None:
        self.count += 1
        if isinstance(value, dict):
            self.orders[tuple(value)] += 1
            for name, inner in value.items():
                seen = self.fields[name] = self.fields.get(name) or _Seen()
                if not is_blank(inner):
                    seen.add(inner)
            check_field_count(len(self.fields))
        elif isinstance(value, list):
            self.items = self.items or _Seen()
            self.longest_list = max(self.longest_list, len(value))
            for item in value:
                if not is_blank(item):
                    self.items.add(item)
        else:
            self.kinds.add(type(value))
            self.longest_text = max(self.longest_text, len(str(value)))

    def joined(self, other: "_Seen") -> "_Seen":
        """As if the other's values had been added after these."""
        fields = self.fields | other.fields
        for name in self.fields.keys() & other.fields.keys():
            fields[name] = self.fields[name].joined(other.fields[name])
        both = self.items and other.items and self.items.joined(other.items)
        return _Seen(
            self.count + other.count,
            self.kinds | other.kinds,
            max(self.longest_text, other.longest_text),
            both or self.items or other.items,
            max(self.longest_list, other.longest_list),
            fields,
            self.orders + other.orders,
        )


def infer_schema(answers: Iterable[Object]) -> Object:
    seen = _Seen()
    for answer in answers:
        seen.add(answer)
    return _object_shape(seen)


def copied_fields(examples: Iterable[tuple[str, Object]]) -> list[str]:
    """The fields whose values nearly always stand in the task, unlike a label's."""
    found: dict[str, list[bool]] = defaultdict(list)
    for text, answer in examples:
        for name, value in filled_fields(answer).items():
            if len(found[name]) < _MOST_SEARCHED:
                found[name].append(is_in_text(value, text))
    return sorted(name for name, each in found.items() if fmean(each) >= _COPIED_SHARE)


def _usual_order(names: list[str], orders: Counter[tuple[str, ...]]) -> list[str]:
    """Decoding cannot go back to a field, so they go in the order that answers tend to have."""
    before: Counter[tuple[str, str]] = Counter()
    for order, count in orders.most_common(_MOST_ORDERS):
        before.update(dict.fromkeys(combinations(order, 2), count))
    follows = {name: sum(before[other, name] for other in names) for name in names}
    leads = {name: sum(before[name, other] for other in names) for name in names}
    ordered = []
    while follows:
        ordered.append(first := min(follows, key=lambda n: follows[n] / (leads[n] + 1)))
        del follows[first]
        for name in follows:
            follows[name] -= before[first, name]
            leads[name] -= before[name, first]
    return ordered


def _object_shape(seen: _Seen) -> Object:
    check_field_count(len(seen.fields))
    names = _usual_order(list(seen.fields), seen.orders)
    required = [name for name in names if seen.fields[name].count == seen.orders.total()]
    return {
        "type": "object",
        "properties": {name: _shape(seen.fields[name], name in required) for name in names},
        "required": [*required],
        "additionalProperties": False,
    }


def _shape(seen: _Seen, required: bool = False) -> Object:
    if seen.items:  # A lone value among lists equals a list of one.
        items = seen.items.joined(replace(seen, items=None, longest_list=0))
        most = _limit(seen.longest_list, _FEWEST_ITEMS)
        return {"type": "array", "items": _shape(items), "maxItems": most}
    if seen.orders:
        shape = _object_shape(seen)
        return {"anyOf": [shape, _plain_shape(seen, False)]} if seen.kinds else shape
    return _plain_shape(seen, required)


def _plain_shape(seen: _Seen, required: bool) -> Object:
    if seen.kinds == {bool} or (seen.kinds and seen.kinds <= {int, float}):
        kind = "boolean" if bool in seen.kinds else "number"
        # A later task may lack it. Text can then be left empty, and a number cannot.
        return {"type": [kind, "null"] if required else kind}
    # The limit ends a small model's endless repetition. Some servers refuse a large one.
    limit = _limit(seen.longest_text, _SHORTEST_LIMIT)
    return {"type": "string"} | ({"maxLength": limit} if limit <= _LONGEST_LIMIT else {})


def _limit(longest: int, least: int) -> int:
    """Well above the longest seen, and round, so that it seldom changes as a file grows."""
    return max(least, 1 << (4 * longest).bit_length())
