"""Finds the SQL query in a model's reply."""

import re

from seasoned.models.replies import unfence

_OPENING = (
    r"(?:SELECT\b(?! (?i:statement|query|clause)\b(?!,| (?i:from)\b))"
    r"|WITH\s+(?:RECURSIVE\s+)?\S+\s*(?:\([^()]*\)\s*)?AS\b"
    r"|INSERT INTO|DELETE FROM|CREATE TABLE)"
)
# "Select" and "with" are English too, so SQL's usual spellings are looked for first.
_STARTS = (
    re.compile(rf"(?<!\()\b{_OPENING}|^[ \t]*(?=select|with)(?i:{_OPENING})", re.MULTILINE),
    re.compile(rf"\b{_OPENING}", re.IGNORECASE),
)
_PROSE = re.compile(r"\n[ \t\r]*\n(?=[A-Z](?:[a-z]+:?)? [a-z]|[A-Z][a-z]+:|[*#]{2})|```")
# Up to the first semicolon that is outside quotes and comments.
_STATEMENT = re.compile(
    r"""(?:'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|--[^\n]*|/\*.*?(?:\*/|\Z)|[^;])*+;""", re.DOTALL
)


def extract_query(reply: str, otherwise: str | None = None) -> str:
    """The first statement. Failing that, `otherwise`, or the reply for SQLite to refuse."""
    text = unfence(reply).strip()
    start = next((found.start() for pattern in _STARTS if (found := pattern.search(text))), None)
    if start is None:
        return otherwise or text
    query = text[start:]
    if text[:start].endswith("`"):
        query = query.partition("`")[0]
    query = _PROSE.split(query, maxsplit=1)[0]
    statement = _STATEMENT.match(query)
    return (statement[0] if statement else query).strip()
