"""The comparison by math-verify. It is slow to import and unbounded, so call it by `offload`."""

import logging

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify

# It warns when its own alarms are off. They cannot interrupt arithmetic, so `offload` keeps time.
logging.getLogger("math_verify").setLevel(logging.ERROR)

_BOXED_FIRST = (LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig())


def is_right(reply: str, expected: str) -> bool:
    wanted = parse(f"$\\boxed{{{expected}}}$", _BOXED_FIRST, parsing_timeout=0)
    given = parse(reply, _BOXED_FIRST, parsing_timeout=0)
    return bool(verify(wanted, given, timeout_seconds=0))
