"""A newer correction outranks an older case.

Admission already replaces a case when the very same question gets another answer. This is for the
same task in other words, once its right answer has changed.
"""

from collections import defaultdict
from collections.abc import Sequence

from seasoned.core.records import Case, digest
from seasoned.experience.search import Near


def without_outdated(
    cases: Sequence[Near[Case]], margin: float, agent: str | None = None
) -> list[Near[Case]]:
    """The cases, less those whose answer has since been corrected on tasks about as near.

    Only corrections after the answer's newest case count. One may be a neighbour's own quirk, and
    several are a change, so n of them may be `margin` times n squared less similar.
    One agent's corrections count only against its own cases, unless it is the `agent` that asks.
    """
    if not any(near.record.corrects for near in cases):
        return list(cases)
    digests = {answer: digest(answer) for answer in {near.record.answer for near in cases}}
    answers = {near.id: digests[near.record.answer] for near in cases}
    last_right: dict[str, int] = {}
    for near in sorted(cases, key=lambda near: near.born):
        last_right[answers[near.id]] = near.born
    against: dict[str, list[Near[Case]]] = defaultdict(list)
    for near in cases:
        if (wrong := near.record.corrects) and near.born > last_right.get(wrong, near.born):
            against[wrong].append(near)

    def outranked(old: Near[Case]) -> bool:
        owners = "", agent, old.record.agent
        since = [n.by_request for n in against[answers[old.id]] if n.record.agent in owners]
        return bool(since) and max(since) + margin * len(since) ** 2 >= old.by_request

    return [near for near in cases if not outranked(near)]
