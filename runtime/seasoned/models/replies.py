"""Getting the answer out of what a model wrote. Every step is linear in the text's length."""

import re

from pydantic_core import from_json

_LEADING_REASONING = re.compile(r"(?:(?!<think>).)*?</think>|\s*<think>.*?</think>", re.DOTALL)
_REASONING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_FENCE = re.compile(r"`{3,}")
# With code on the same line, only a well-known tag can be told from the code's first word.
_LANGUAGE_TAG = re.compile(
    r"[ \t]*+(?:(?!select\b|with\b)[a-z][\w+#.-]*+[ \t\r]*+\n"
    r"|(?:json|sql|sqlite|python|py|text)(?=[\s{\[]))",
    re.IGNORECASE,
)


def split_reasoning(text: str) -> tuple[str, bool]:
    """The reply without its `<think>` reasoning, and whether there was any.

    A chat template may have written the opening tag, and a token limit may cut off the closing one.
    """
    if "think>" not in text or _is_only_json(text):
        return text, False
    leading = _LEADING_REASONING.match(text)
    answer = text[leading.end() :] if leading else text
    if not _is_only_json(answer):
        answer = _REASONING.sub("", answer)
    return (text, False) if answer == text else (answer.strip(), True)


def unfence(text: str) -> str:
    """The content of the first fenced code block, or the whole text if there is none."""
    text = text.strip()
    opening = _FENCE.search(text)
    if opening is None or _is_json(text):
        return text
    rest = text[opening.end() :]
    if not rest:
        return text[: opening.start()].strip()
    if tag := _LANGUAGE_TAG.match(rest):
        rest = rest[tag.end() :]
    return rest[: _end_of_block(rest, opening.group())].strip()


def _end_of_block(rest: str, fence: str) -> int:
    # A fence in the middle of a line is usually inside a string, so it is the last resort.
    run = rf"(?<!`)`{{{len(fence)},}}+"
    closing = re.search(rf"^[ \t]*+{run}|{run}[ \t\r]*+$", rest, re.MULTILINE)
    if closing is None and not _is_json(rest):
        closing = re.search(run, rest)
    return closing.start() if closing else len(rest)


def _is_only_json(text: str) -> bool:
    """Whether it is JSON, bare or fenced, so that any tag in it is inside a string."""
    return _is_json(text.strip().strip("`").removeprefix("json"))


def _is_json(text: str) -> bool:
    try:
        from_json(text.encode(errors="replace"))
    except ValueError:
        return False
    return True
