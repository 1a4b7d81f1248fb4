"""Where an answer can hold a value, and how a value is written there so that it stays a value."""

import ast
import json
import re
import shlex
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from sqlglot.tokenizer_core import TokenType

from seasoned.core import python_syntax
from seasoned.environments.databases.queries import tokens_of

Quoting = Literal["number", "json", "python", "sql'", 'sql"', "shell", "shell'", 'shell"', "text"]

_NUMBER = r"(?<![\w.])-?\d+(?:\.\d+)?(?![\w.])"
_ESCAPED_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_JSON = re.compile(rf"(?P<key>(?:{_ESCAPED_STRING})\s*:)|{_ESCAPED_STRING}|{_NUMBER}", re.DOTALL)
_SQL_NUMBER = re.compile(_NUMBER)
_SQL_STRINGS = {
    TokenType.STRING,
    TokenType.NATIONAL_STRING,
    TokenType.BYTE_STRING,
    TokenType.HEX_STRING,
}
_SQL_QUOTED = {*_SQL_STRINGS, TokenType.IDENTIFIER, TokenType.HEREDOC_STRING}
_FENCED = re.compile(r"\s*```\w*\n((?:(?!```).)*)```\s*", re.DOTALL)
_SQL_START = re.compile(r"\s*(select|with|insert\s+into|update|delete\s+from)\s", re.IGNORECASE)
_SHELL = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|(?:[^'"\\]|\\.)+""", re.DOTALL)
_COMMAND = re.compile(r"[a-z./][\w./-]* (?:.* )?(?:--?[a-zA-Z]|\| )")
_HARMLESS = re.compile(r"\w[\w.@:/+,=-]*(?: \w[\w.@:/+,=-]*)*")

# Python's parser would print what it dislikes in an answer.
_ANSWER_FILE = "<answer>"
warnings.filterwarnings("ignore", module=_ANSWER_FILE)


class Region(NamedTuple):
    """The inside of a literal, or a stretch of a command or of plain text."""

    start: int
    end: int
    quoting: Quoting


def regions(answer: str) -> Iterator[Region]:
    if fenced := _FENCED.fullmatch(answer):
        offset = fenced.start(1)
        for start, end, quoting in regions(fenced[1]):
            yield Region(offset + start, offset + end, quoting)
    elif _is_json(answer):
        yield from _literals(_JSON, answer, {'"': "json"})
    elif _SQL_START.match(answer):
        yield from _sql_literals(answer)
    elif _is_call(answer):
        yield from _literals(_JSON, answer, {'"': "json", "'": "python"})
    elif _COMMAND.match(answer):
        yield from _literals(_SHELL, answer, {"'": "shell'", '"': 'shell"'}, "shell")
    else:
        yield Region(0, len(answer), "text")


def written(value: str, quoting: Quoting) -> str | None:
    """The value as it must stand in such a region. None if it cannot stand there safely."""
    if not value.isprintable():
        return None
    match quoting:
        case "number":
            return value if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", value) else None
        case "json":
            return json.dumps(value, ensure_ascii=False)[1:-1]
        case "python":
            return value.replace("\\", "\\\\").replace("'", "\\'")
        case "sql'" | 'sql"':  # Dialects disagree on what a backslash means.
            return None if "\\" in value else value.replace(quoting[-1], quoting[-1] * 2)
        case "text":  # It may be a language that we do not know.
            return value if _HARMLESS.fullmatch(value) else None
    if value.startswith("-"):  # A program would take it for an option.
        return None
    if quoting == "shell":
        return shlex.quote(value)
    return (
        value.replace("'", "'\\''")
        if quoting == "shell'"
        else re.sub(r'[\\"$`]', r"\\\g<0>", value)
    )


@lru_cache(maxsize=4096)  # Each fit reads much the same answers.
def _sql_literals(answer: str) -> tuple[Region, ...]:
    """The dialect is not known. Only PostgreSQL's has E'' and $$, and only it lacks backticks."""
    found, tokens = [], tokens_of(answer, "postgres")
    if any("`" in token.text for token in tokens if token.token_type not in _SQL_QUOTED):
        tokens = tokens_of(answer, "sqlite")
    for token in tokens:
        start, end = token.start, token.end + 1
        if token.token_type in _SQL_STRINGS and answer[token.end] == "'":
            found.append(Region(answer.index("'", start) + 1, end - 1, "sql'"))
        elif token.token_type == TokenType.IDENTIFIER and answer[start] == '"':
            found.append(Region(start + 1, end - 1, 'sql"'))
        elif token.token_type == TokenType.HEREDOC_STRING:
            tag = answer.index("$", start + 1) + 1 - start
            found.append(Region(start + tag, end - tag, "text"))
        elif token.token_type == TokenType.NUMBER and (
            number := _SQL_NUMBER.match(answer, start - 1) or _SQL_NUMBER.match(answer, start)
        ):
            found.append(Region(*number.span(), "number"))
    return tuple(found)


def _literals(
    pattern: re.Pattern[str], answer: str, quotes: dict[str, Quoting], bare: Quoting = "number"
) -> Iterator[Region]:
    for found in pattern.finditer(answer):
        if found.lastgroup == "key":
            continue
        if quoting := quotes.get(found[0][0]):
            # Python's raw and formatted strings and the shell's $'...' have rules of their own.
            before = answer[max(found.start() - 1, 0) : found.start()]
            special = before.isalpha() if pattern is _JSON else before == "$"
            yield Region(found.start() + 1, found.end() - 1, "text" if special else quoting)
        else:
            yield Region(*found.span(), bare)


def _is_json(answer: str) -> bool:
    try:
        return isinstance(json.loads(answer), dict | list)
    except (ValueError, RecursionError):
        return False


def _is_call(answer: str) -> bool:
    """A tool call as Python writes it, or a list of them."""
    try:
        body = python_syntax.expression(answer, _ANSWER_FILE)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return isinstance(body, ast.Call | ast.List | ast.Dict)
