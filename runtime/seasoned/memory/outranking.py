"""A newer correction outranks an older case.

Admission already replaces a case when the very same question gets another answer. This is for the
same task in other words, once its right answer has changed.
"""

from collections.abc import Sequence

from seasoned.experience import Near
from seasoned.records import Case, digest


def still_standing(cases: Sequence[Near[Case]], margin: float) -> list[Near[Case]]:
    """The cases, less those whose answer has since been corrected on tasks about as near.

    Each such correction, net of newer cases with the same answer, may be `margin` less similar.
    """

    def outranked(old: Near[Case]) -> bool:
        answer, newer = digest(old.record.answer), [each for each in cases if each.born > old.born]
        against = [each.similarity for each in newer if each.record.corrects == answer]
        net = len(against) - sum(each.record.answer == old.record.answer for each in newer)
        return net > 0 and max(against) + net * margin >= old.similarity

    return [near for near in cases if not outranked(near)]
