"""Parsing Python from several threads.

On early releases of Python 3.11, two threads in `ast.parse` can raise SystemError (CPython issue
106905), so they take turns.
"""

import ast
import threading
from typing import Any

_parsing = threading.RLock()


def statements(source: str) -> list[ast.stmt]:
    with _parsing:
        return ast.parse(source).body


def expression(source: str, file: str = "<unknown>") -> ast.expr:
    with _parsing:
        return ast.parse(source, file, "eval").body


def literal(source: str) -> Any:
    with _parsing:
        return ast.literal_eval(source)
