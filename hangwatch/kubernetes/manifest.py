"""Reading a file of Kubernetes objects, and writing it back with little more than the edits."""

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver

from hangwatch.errors import UserError
from hangwatch.kubernetes.tree import Node, fit_comments, unfolded_size

_MOST_FROM_ALIASES = 100_000


class _AsWritten(VersionedResolver):
    """Leaves `yes`, `0644` and dates to be written as they were read, for Kubernetes to judge."""

    processing_version = (1, 2)  # whatever %YAML says: as 1.1, ruamel would respell them

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if tag == "tag:yaml.org,2002:timestamp" else tag


def decode(data: bytes) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\n\ufeff", "\n")  # `cat` leaves each file's BOM


def rewrite(text: str, edit: Callable[[Node], bool]) -> str:
    """Applies `edit` to each document, which says whether it changed anything.

    All else keeps its exact text: `dump_all` would drop the comments around `---`.
    """
    pieces, done = [], 0
    for document, start, end in _documents(text):
        if document is not None and edit(Node.root(document, start.line + 1)):
            before = text[done : start.index].rstrip(" ")
            pieces.append(before + "\n" if before.endswith("---") else before)
            pieces.append(_dump(document, text[start.index : end.index]))
            done = end.index
    return "".join(pieces) + text[done:]


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Resolver = _AsWritten
    yaml.preserve_quotes = True
    yaml.width = 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.composer.warn_double_anchors = False
    return yaml


def _documents(text: str) -> Iterator[tuple[Any, Any, Any]]:
    """Yields each document, and ruamel's marks for its start and end."""
    yaml, line = _yaml(), 0
    try:
        for node in yaml.compose_all(text):
            start, end = node.start_mark, node.end_mark
            line = start.line
            if node.comment:
                node.comment[:2] = None, None  # these two lie outside the marks
            document = yaml.constructor.construct_document(node)
            if unfolded_size(document, {}) > end.index - start.index + _MOST_FROM_ALIASES:
                raise UserError(
                    f"line {line + 1}: this document's aliases make over "
                    f"{_MOST_FROM_ALIASES:,} values; nest fewer of them"
                )
            yield document, start, end
            line = end.line
    except MarkedYAMLError as error:
        line, problem = _what_is_wrong(error, text, line)
        raise UserError(f"line {line + 1}: this is not valid YAML: {problem}") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position)
        raise UserError(f"line {line + 1}: remove the control character from this line") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"line {line + 1}: cannot read this document: {error}") from None


def _what_is_wrong(error: MarkedYAMLError, text: str, first: int) -> tuple[int, str]:
    """Returns the line of an error in the document that begins at `first`, and its cause or fix."""
    at = (error.problem_mark or error.context_mark).line
    for number, line in enumerate(text.split("\n")[first : at + 1], first):
        if re.match(r"[ -]*(?:[\w./-]+:)?\xa0", line):
            return number, "replace its non-breaking spaces with plain ones"
        if line.startswith("```"):
            return number, "remove Markdown's ``` lines"
    if r"'\t'" in error.problem:
        return at, "use spaces, not tabs"
    if "<document start>" in error.problem and "{" in error.problem:
        return at, "put a line of --- between two JSON objects"
    return at, error.problem


def _dump(document: Any, source: str) -> str:
    """Writes JSON as JSON. What follows a closing brace is no part of the document."""
    try:
        json.loads(source)
    except ValueError:
        fit_comments(document, 0, set())
        written = io.StringIO()
        _yaml().dump(document, written)
        return written.getvalue().removesuffix("\n" if document.fa.flow_style() else "")
    return json.dumps(document, indent=2)
