"""Reading a file of Kubernetes objects, and writing it back with little more than the edits."""

import codecs
import io
import json
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import RoundTripScanner

from hangwatch.errors import UserError
from hangwatch.kubernetes.tree import Node

Edit = Callable[[Node], bool]
"""Edits one document in place, and says whether it changed anything."""

_MOST_FROM_ALIASES = 100_000
_DOCUMENT_START = re.compile(r"^(?=(?:---|\.\.\.)(?:\s|$))", re.MULTILINE)
_PREAMBLE = re.compile(r"(?:(?:---|\.\.\.|%YAML 1\.\d)?[ \t]*(?:#.*)?\n)*")
_TAB_INDENTED = re.compile(r" *\t\s*[^\s#]")
_FIRST_NESTED_KEY = re.compile(r"^\w+:.*\n(?:\s*#.*\n)*( +)\w", re.MULTILINE)
_FIRST_LIST = re.compile(r"^( *)\w+:.*\n(?:\s*#.*\n)*\1( *)- ", re.MULTILINE)


def decode(data: bytes) -> str:
    # Windows PowerShell's ">" writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def rewrite(text: str, edit: Edit) -> str:
    """Applies `edit` to each document. One that it leaves alone keeps its exact text."""
    newline = "\r\n" if "\r\n" in text else "\n"
    text = re.sub("\r\n?", "\n", text).replace("\n\ufeff", "\n")  # `cat` leaves each file's BOM
    pieces = []
    first_line = 1
    for document in _documents(text):
        pieces.append(_rewrite_document(document, first_line, edit))
        first_line += document.count("\n")
    return "".join(pieces).replace("\n", newline)


def _documents(text: str) -> Iterator[str]:
    # JSON objects follow each other with no mark between them, as jq prints them.
    while re.match(r"\s*\{", text):
        try:
            end = json.JSONDecoder().raw_decode(text, text.index("{"))[1]
        except (ValueError, RecursionError):
            break
        if not re.match(r"\s*\{", text[end:]):
            break
        end += text.startswith("\n", end)
        yield text[:end]
        text = text[end:]
    yield from _DOCUMENT_START.split(text)


def _rewrite_document(text: str, first_line: int, edit: Edit) -> str:
    body = _PREAMBLE.sub("", text, count=1)
    preamble = text.removesuffix(body)
    first_line += preamble.count("\n")
    is_json = _is_json(body)
    yaml = _in_the_style_of(body)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", YAMLWarning)  # an anchor's name may be used again
            # In JSON a raw tab can only be white space, which YAML does not always allow.
            document = yaml.load(body.replace("\t", " ") if is_json else body)
    except MarkedYAMLError as error:
        line, problem = _what_is_wrong(error, body)
        raise UserError(f"line {first_line + line}: this is not valid YAML: {problem}") from None
    except ReaderError as error:
        line = first_line + body.count("\n", 0, error.position)
        raise UserError(f"line {line}: remove the control character from this line") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"line {first_line}: cannot read this document: {error}") from None
    if _unfolded_size(document, {}) > len(body) + _MOST_FROM_ALIASES:
        raise UserError(
            f"line {first_line}: this document's aliases make over {_MOST_FROM_ALIASES:,} values; "
            "nest fewer of them"
        )
    if document is None or not edit(Node.root(document, first_line)):
        return text
    if is_json:
        return preamble + json.dumps(document, indent=2) + "\n"
    _unfold_commented_lists(document, set())
    written = io.StringIO()
    yaml.dump(document, written)
    return preamble + ("---\n" if body.startswith("---") else "") + written.getvalue()


def _unfolded_size(value: object, sizes: dict[int, int]) -> int:
    """Counts the values, each as often as aliases repeat it. That can double with every line."""
    if not isinstance(value, (dict, list)):
        return 1
    if id(value) not in sizes:
        sizes[id(value)] = 1  # it may contain itself
        for inner in value.values() if isinstance(value, dict) else value:
            sizes[id(value)] += _unfolded_size(inner, sizes)
    return sizes[id(value)]


def _what_is_wrong(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    """Returns the line of a YAML error, and its cause or fix.

    Text that was copied from a web page fails for reasons that cannot be seen.
    """
    at = (error.problem_mark or error.context_mark).line
    for number, line in enumerate(text.split("\n")[: at + 1]):
        if re.match(r"[ -]*(?:[\w./-]+:)?\xa0", line):
            return number, "replace its non-breaking spaces with plain ones"
        if line.startswith("```"):
            return number, "remove Markdown's ``` lines"
    return at, "indent with spaces, not tabs" if r"'\t'" in error.problem else error.problem


def _unfold_commented_lists(value: object, seen: set[int]) -> None:
    """Gives block style to each `[...]` list with comments, which ruamel would otherwise drop."""
    if isinstance(value, (CommentedMap, CommentedSeq)) and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, CommentedSeq) and value.ca.items:
            value.fa.set_block_style()
        for inner in value.values() if isinstance(value, dict) else value:
            _unfold_commented_lists(inner, seen)


class _Scanner(RoundTripScanner):
    """Takes a tab for white space, as kubectl does, except where it indents."""

    def scan_to_next_token(self) -> Any:
        reader = self.reader
        while (comment := super().scan_to_next_token()) is None and reader.peek() == "\t":
            line = reader.buffer[reader.pointer - reader.column :].partition("\n")[0]
            if _TAB_INDENTED.match(line):
                break
            reader.forward()
        return comment


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _in_the_style_of(text: str) -> YAML:
    yaml = YAML()
    yaml.Scanner = _Scanner
    yaml.preserve_quotes = True
    yaml.width = 2**20
    nested, first_list = _FIRST_NESTED_KEY.search(text), _FIRST_LIST.search(text)
    dash = len(first_list[2]) if first_list else 0
    yaml.indent(mapping=len(nested[1]) if nested else 2, sequence=dash + 2, offset=dash)
    return yaml
