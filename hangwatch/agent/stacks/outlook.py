"""Reads from a function's source what a thread at one of its lines holds, and has yet to do."""

import ast
import threading
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Outlook(NamedTuple):
    entering: list[ast.expr]  # what the line itself may be waiting to enter
    held: list[ast.expr]  # what it is inside a `with` of, or has acquired and will release
    current: list[ast.Call]  # the calls on the line itself
    ahead: list[ast.AST]  # all that it may still run
    condition: list[ast.AST]  # that of the innermost `while` around the line


_PARSING = threading.Lock()  # neither `ast.parse` nor the filter of warnings is safe in threads


@lru_cache(maxsize=8)
def parsed(source: bytes) -> ast.Module:
    try:
        with _PARSING, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def functions_named(module: ast.Module, name: str) -> list[Function]:
    return [node for node in ast.walk(module) if isinstance(node, Function) and node.name == name]


def body_of(scope: ast.AST) -> Iterator[ast.AST]:
    """Yields the nodes that run as part of it, which those of an inner function do not."""
    queue = list(ast.iter_child_nodes(scope))
    for node in queue:
        yield node
        if not isinstance(node, _SCOPES):
            queue += ast.iter_child_nodes(node)


def _innermost_body(module: ast.Module, line: int) -> list[ast.AST]:
    nodes = list(body_of(module))
    while inner := [n for n in nodes if isinstance(n, _SCOPES) and _spans(n, line)]:
        nodes = list(body_of(inner[0]))
    return nodes


def loop_around(module: ast.Module, line: int) -> list[ast.AST]:
    """Returns the nodes of the innermost loop that has the line, if any has."""
    nodes = _innermost_body(module, line)
    loops = [node for node in nodes if isinstance(node, _LOOPS) and _spans(node, line)]
    return [node for loop in loops[-1:] for node in body_of(loop)]


def outlook_at(module: ast.Module, line: int) -> Outlook:
    nodes = _innermost_body(module, line)
    around = [node for node in nodes if _spans(node, line)]
    first = min([line, *(node.lineno for node in around if isinstance(node, _LOOPS))])
    # What it awaits now is further in on its stack, or else is a task in its own right.
    awaited = (part for node in around if isinstance(node, ast.Await) for part in ast.walk(node))
    begun = {part for part in awaited if isinstance(part, ast.Call)}
    ahead = [node for node in nodes if getattr(node, "lineno", 0) >= first and node not in begun]
    tests = [node.test for node in around if isinstance(node, ast.While)]
    found = Outlook([], [], [], ahead, [part for test in tests[-1:] for part in ast.walk(test)])
    for node in around:
        if isinstance(node, ast.Call):
            found.current.append(node)
        elif isinstance(node, ast.With | ast.AsyncWith):
            contexts = [item.context_expr for item in node.items]
            if line >= node.body[0].lineno > node.lineno:
                found.held.extend(contexts)
            else:
                found.entering.extend(contexts)
    found.held.extend(_acquired(nodes, line))
    return found


def _acquired(nodes: list[ast.AST], line: int) -> Iterator[ast.expr]:
    """Yields what has been acquired above the line, and not released since."""
    steps = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr in ("acquire", "release")]
    above = sorted((step for step in steps if step.lineno < line), key=lambda step: step.lineno)
    last = {ast.unparse(step.value): step for step in above}
    for step in last.values():
        if step.attr == "acquire":
            yield step.value


def _spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)
