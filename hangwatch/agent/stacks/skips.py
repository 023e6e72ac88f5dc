"""Works out from a file's source which lines a caught exception has made a rank leave out."""

import ast
from typing import NamedTuple

from hangwatch.agent.stacks.outlook import parsed

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Skip(NamedTuple):
    clause: int  # the line of the `except` that took it
    lines: tuple[int, int]
    returns: bool


def skip_in(source: bytes, first_clause: int, tried: int, raised: str) -> Skip | None:
    """Returns None if the clause raises again, or the source cannot be read.

    `tried` is the line of the `try` block that was running, and `raised` the exception's type.
    """
    try:
        path = _path_to(parsed(source), first_clause)
    except RecursionError:
        return None
    block = path[-1] if path else None
    if not isinstance(block, ast.Try):
        return None
    named = (each for each in block.handlers if each.type and raised in ast.unparse(each.type))
    clause = next(named, block.handlers[-1])
    leaves = clause.body[-1]
    if isinstance(leaves, ast.Raise):
        return None
    end: ast.AST = (block.orelse or block.body)[-1]
    if isinstance(leaves, ast.Continue | ast.Break | ast.Return):
        kinds = _FUNCTIONS if isinstance(leaves, ast.Return) else _LOOPS
        end = next((node for node in reversed(path) if isinstance(node, kinds)), end)
        if isinstance(leaves, ast.Break):  # its later turns would have begun at the top
            tried = getattr(end, "lineno", tried)
    return Skip(
        clause.lineno, (tried, getattr(end, "end_lineno", 0)), isinstance(leaves, ast.Return)
    )


def _path_to(node: ast.AST, line: int) -> list[ast.AST]:
    """Returns the statements around the `try` whose first clause is on that line, and then it."""
    if isinstance(node, ast.Try) and node.handlers:
        first = node.handlers[0]
        if line == (first.type or first).lineno:
            return [node]
    for child in ast.iter_child_nodes(node):
        spans = getattr(child, "lineno", 0) <= line <= getattr(child, "end_lineno", line)
        if spans and (path := _path_to(child, line)):
            return [node, *path]
    return []
