"""A SQLite database, described briefly enough to go into every prompt."""

import sqlite3
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from seasoned.environments.database import connect

_SAMPLED_ROWS = 50
_SAMPLES = 2
_SAMPLE_CHARACTERS = 40


@dataclass(frozen=True)
class _Table:
    definition: str
    samples: str


def describe(path: Path, characters: int) -> str:
    """One line per table, and one of sample values. The samples go first if room is short."""
    with connect(path) as connection:
        (schema_version,) = connection.execute("PRAGMA schema_version").fetchone()
        return _describe(path, characters, (path.stat().st_mtime_ns, schema_version))


@lru_cache(maxsize=16)
def _describe(path: Path, characters: int, _version: tuple[int, int]) -> str:
    with connect(path) as connection:
        listed = connection.execute(
            "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') "
            "AND name NOT GLOB 'sqlite_*' ORDER BY name"
        ).fetchall()
        tables: list[_Table] = []
        room = characters
        for name, kind in listed:
            table = _read_table(connection, name, sampled=kind == "table")
            if table and len(table.definition) < room:
                tables.append(table)
                room -= len(table.definition) + 1
    lines = []
    for table in tables:
        lines.append(table.definition)
        if 0 < len(table.samples) < room:
            lines.append(table.samples)
            room -= len(table.samples) + 1
    if left_out := len(listed) - len(tables):
        lines.append(f"-- {left_out} more not shown: see sqlite_master")
    return "\n".join(lines)


def _read_table(connection: sqlite3.Connection, table: str, sampled: bool) -> _Table | None:
    """None for what no query could use either, such as a view of a table that is gone."""
    try:
        columns = connection.execute(
            "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1", (table,)
        ).fetchall()
        keys = connection.execute(
            'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', (table,)
        ).fetchall()
        samples = {name: _samples(connection, table, name) for name, _ in columns if sampled}
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        return None

    def spell(name: str) -> str:
        return name if _needs_no_quotes(connection, name) else _quote(name)

    references = {
        column: f" REFERENCES {spell(parent)}" + (f"({spell(key)})" if key else "")
        for column, parent, key in keys
    }
    definitions = (
        f"{spell(name)} {kind}".rstrip() + references.get(name, "") for name, kind in columns
    )
    examples = "; ".join(f"{spell(name)}: {values}" for name, values in samples.items() if values)
    return _Table(
        definition=f"CREATE TABLE {spell(table)} ({', '.join(definitions)});",
        samples=examples and f"-- e.g. {examples}",
    )


def _samples(connection: sqlite3.Connection, table: str, column: str) -> str:
    """Text only: a model can write a number without having seen one."""
    values = connection.execute(
        f"SELECT DISTINCT quote(value) FROM "
        f"(SELECT {_quote(column)} AS value FROM {_quote(table)} LIMIT {_SAMPLED_ROWS}) "
        f"WHERE typeof(value) = 'text' AND length(value) BETWEEN 1 AND {_SAMPLE_CHARACTERS}"
    )
    return ", ".join([value for (value,) in values if value.isprintable()][:_SAMPLES])


def _needs_no_quotes(connection: sqlite3.Connection, name: str) -> bool:
    """Asks SQLite, which knows its own keywords."""
    if not name.isidentifier():
        return False
    try:
        found = connection.execute(f"SELECT {name} FROM (SELECT 'x' AS {_quote(name)})")
    except sqlite3.OperationalError:
        return False
    return found.fetchall() == [("x",)]


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
