"""Shares the namespaces that have work among the consolidators.

A share only says who asks for a namespace's lease. The lease still decides who leads it.
"""

from collections.abc import Mapping, Sequence, Set
from typing import TypeVar

Holder = TypeVar("Holder")


def share(
    namespaces: Set[str], holders: Sequence[Holder], before: Mapping[Holder, Sequence[str]]
) -> dict[Holder, list[str]]:
    """Shares that differ by one at most, each with the namespace that it has had longest first.

    A move interrupts a review or a fit, so as few move as can be, and those are the newest.
    """
    shares = {each: [n for n in before.get(each, ()) if n in namespaces] for each in holders}
    if not (lists := list(shares.values())):
        return shares
    for name in sorted(namespaces - {name for names in lists for name in names}):
        min(lists, key=len).append(name)
    while len(most := max(lists, key=len)) > len(fewest := min(lists, key=len)) + 1:
        fewest.append(most.pop())
    return shares
