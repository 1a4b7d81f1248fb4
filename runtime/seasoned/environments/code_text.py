"""Reading Python as text: the code in a reply, and the examples in a docstring. Nothing is run."""

import ast
import re
from itertools import pairwise

from seasoned.core import python_syntax
from seasoned.models.replies import unfence

_BLOCK = re.compile(r"^[ \t]*+```[\w+]*+[ \t]*+\n(.*?)(?:^[ \t]*+```|```[ \t]*+$|\Z)", re.M | re.S)
_DEFINITION = re.compile(r"^[ \t]*+(?:async def|def|class) (\w*)", re.MULTILINE)
_IMPORTS = re.compile(r"(?:(?:import|from) .*+\n*+)++")
_GIVES = re.compile(r"\s*(?:#\s*)?(?:=+>|->|\u279e|==?|(?:should )?returns?)\s*")
_LONGEST_EXAMPLE = 500
_UNPARSABLE = (SyntaxError, ValueError, TypeError, MemoryError, RecursionError)


def extract_code(reply: str) -> str:
    """The first fenced block that defines something, or a later one that defines it anew.

    Other blocks tend to show its use, unless they hold only its imports.
    """
    reply = reply.replace("\r\n", "\n")
    blocks: list[str] = _BLOCK.findall(reply) or [unfence(reply) if "```" in reply else reply]
    defined = [set(_DEFINITION.findall(block)) for block in blocks]
    first = next(filter(None, defined), set())
    chosen = max((at for at, names in enumerate(defined) if names & first), default=0)
    imports = [block.strip() for block in blocks[:chosen] if _IMPORTS.fullmatch(block.strip())]
    return "\n".join([*imports, blocks[chosen].lstrip("\n").rstrip()])


def docstring_examples(source: str, function: str) -> list[str]:
    """As asserts: calls with literal arguments that are followed by a literal result.

    The result is on the next line, as in a doctest, or after a sign such as `==` or `->`.
    """
    start = re.compile(rf"(?<![\w(]){re.escape(function)}\(")
    asserts = []
    for line, following in pairwise([*source.splitlines(), ""]):
        found = start.search(line) if len(line) <= _LONGEST_EXAMPLE else None
        if not found or not (call := _leading_call(line[found.start() :])):
            continue
        rest = line[found.start() + len(call) :]
        if sign := _GIVES.match(rest):
            result = _literal(rest[sign.end() :])
        else:
            result = _literal(following) if ">>>" in line and not rest.strip() else None
        if result:
            asserts.append(f"assert {call} == {result}")
    return asserts


def reporting_result(test: str) -> str:
    """`assert a == b`, rewritten so that its failure says what `a` was. Other code is unchanged."""
    try:
        statements = python_syntax.statements(test)
    except _UNPARSABLE:
        return test
    match statements:
        case [ast.Assert(test=ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]))]:
            return (
                f"_found = ({ast.unparse(left)})\n"
                f"assert _found == ({ast.unparse(right)}), 'the result was ' + repr(_found)"
            )
    return test


def without_docstrings(source: str) -> str:
    try:
        statements = python_syntax.statements(source)
    except _UNPARSABLE:
        return source
    lines = source.split("\n")
    for node in reversed(statements):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) and node.body[1:]:
            docstring, following = node.body[:2]
            if node.lineno < docstring.lineno <= (docstring.end_lineno or 0) < following.lineno:
                del lines[docstring.lineno - 1 : docstring.end_lineno]
    return "\n".join(lines).strip()


def _leading_call(text: str) -> str | None:
    for closing in re.finditer(r"\)", text):
        try:
            call = python_syntax.expression(text[: closing.end()])
            if isinstance(call, ast.Call):
                for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
                    ast.literal_eval(argument)
                return text[: closing.end()]
        except _UNPARSABLE:
            continue
    return None


def _literal(text: str) -> str | None:
    text = text.strip().removesuffix(".")
    try:
        return repr(python_syntax.literal({"true": "True", "false": "False"}.get(text, text)))
    except _UNPARSABLE:
        return None
