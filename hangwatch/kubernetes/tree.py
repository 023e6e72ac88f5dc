"""Editing one place in a YAML document, and not the others that an alias ties to it."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString
from ruamel.yaml.tokens import CommentToken

from hangwatch.errors import UserError

_KIND_NAMES: dict[type, str] = {dict: "a mapping", list: "a list", str: "text"}


@dataclass(frozen=True)
class Node:
    """A mapping or list that is safe to edit, and knows where it stands for error messages."""

    value: Any
    path: str
    line: int
    document: Any

    @classmethod
    def root(cls, document: object, line: int) -> Node:
        node = cls(document, "", line, document)
        if not isinstance(document, dict):
            raise node.error("expected a Kubernetes object, with apiVersion and kind")
        return node

    @classmethod
    def copy_of(cls, value: object) -> Node:
        """Takes an object that came from no file, and so has no lines."""
        return cls.root(_unshared(value), 0)

    def error(self, problem: str, key: str | int | None = None) -> UserError:
        if not self.line:
            return UserError(problem)
        return UserError(f"line {self._line_of(key)}: {problem}")

    def get(self, key: str | int, kind: type, *, required: bool = False) -> Any:
        """Returns a value for reading only. An empty one counts as absent, as to Kubernetes."""
        found = self.value[key] if isinstance(key, int) else self.value.get(key)
        if found is not None and not isinstance(found, kind):
            raise self.error(f"{self._path_of(key)} must be {_KIND_NAMES[kind]}", key)
        if required and not found:
            raise self.error(f"{self._path_of(key)} is missing")
        return found or kind()

    def inner(self, key: str | int) -> Node:
        """Returns the mapping at `key` for reading only, or an empty one if it is absent."""
        found = self.get(key, dict) or CommentedMap()
        return Node(found, self._path_of(key), self._line_of(key), self.document)

    def names(self, key: str, field: str = "name") -> set[str]:
        """Returns one field of each mapping in the list at `key`."""
        return {str(entry.get(field)) for entry in self.get(key, list) if isinstance(entry, dict)}

    def is_on(self, key: str) -> bool:
        # Kubernetes reads YAML 1.1, which has more words for true than ruamel's 1.2.
        return str(self.value.get(key)).lower() in {"true", "yes", "y", "on", "1"}

    def is_off(self, key: str) -> bool:
        return str(self.value.get(key)).lower() in {"false", "no", "n", "off", "0"}

    def number(self, key: str, default: int) -> int:
        found = self.value.get(key)
        if found is not None and not (isinstance(found, (int, float)) and found % 1 == 0):
            raise self.error(f"{self._path_of(key)} must be a whole number, with no quotes", key)
        return default if found is None else int(found)

    def child_or_new(self, key: str) -> Node:
        if self.get(key, dict):
            return self.child(key)
        self.put(key, {})
        return Node(self.value[key], self._path_of(key), self.line, self.document)

    def child(self, key: str | int, kind: type = dict) -> Node:
        found = self.get(key, kind, required=True)
        line = self._line_of(key)
        if _is_merged(self.value, key) or _count(found, self.document, set()) > 1:
            self.value[key] = _unshared(found)
        return Node(self.value[key], self._path_of(key), line, self.document)

    def children(self) -> Iterator[Node]:
        return (self.child(index) for index in range(len(self.value)))

    def put(self, key: str | int, value: object) -> None:
        """Sets a key, or adds to the end of a list."""
        is_new = key == len(self.value) if isinstance(key, int) else key not in self.value
        # ruamel keeps a comment with the line above it, though it is about the line below.
        comment = _take_trailing_comment(self.value) if is_new else ""
        if isinstance(key, int):
            self.value.append(_unshared(value))
        else:
            self.value[key] = _unshared(value)
        if comment:
            holder, last, slot = _last_entry(self.value)
            token = CommentToken("\n" + comment, CommentMark(0))
            holder.ca.items.setdefault(last, [None] * 4)[slot] = token

    def append(self, key: str, *items: object) -> None:
        if not self.get(key, list):
            self.put(key, list(items))
            return
        entries = self.child(key, list)
        for item in items:
            entries.put(len(entries.value), item)

    def prepend(self, key: str, *items: str) -> None:
        entries = self.child(key, list).value
        for item in reversed(items):
            entries.insert(0, _unshared(item))

    def _path_of(self, key: str | int) -> str:
        return f"{self.path}[{key}]" if isinstance(key, int) else f"{self.path}.{key}".lstrip(".")

    def _line_of(self, key: str | int | None) -> int:
        place = (self.value.lc.data or {}).get(key) if key is not None else None
        return int(place[0]) + 1 if place else self.line


def unfolded_size(value: object, sizes: dict[int, int]) -> int:
    """Counts the values, each as often as aliases repeat it. That can double with every line."""
    if not isinstance(value, (dict, list)):
        return 1
    if id(value) not in sizes:
        sizes[id(value)] = 1  # it may contain itself
        for inner in value.values() if isinstance(value, dict) else value:
            sizes[id(value)] += unfolded_size(inner, sizes)
    return sizes[id(value)]


def fit_comments(value: object, column: int, seen: set[int]) -> None:
    """Readies for writing a block that will begin at `column`, so that no comment is harmed."""
    if not isinstance(value, (CommentedMap, CommentedSeq)) or id(value) in seen:
        return
    seen.add(id(value))
    is_mapping = isinstance(value, CommentedMap)
    if not is_mapping and value.ca.items:
        value.fa.set_block_style()  # ruamel drops the comments in a `[...]` list
    for key, inner in value.items() if isinstance(value, CommentedMap) else enumerate(value):
        comment = value.ca.items.get(key, [None] * 4)[2 if is_mapping else 0]
        if comment and isinstance(inner, (LiteralScalarString, FoldedScalarString)):
            # The text may move left. A comment that stayed as deep would become part of it.
            comment.column = min(comment.column, column)
            comment.value = re.sub(f"(?m)^ {{{column},}}#", " " * column + "#", comment.value)
        fit_comments(inner, column + 2, seen)


def _is_merged(holder: Any, key: str | int) -> bool:
    return isinstance(holder, CommentedMap) and key not in dict(holder.non_merged_items())


def _count(wanted: object, within: object, seen: set[int]) -> int:
    if within is wanted:
        return 1
    if id(within) in seen or not isinstance(within, (dict, list)):
        return 0
    seen.add(id(within))
    if isinstance(within, CommentedMap):
        inner = [*dict(within.non_merged_items()).values(), *within.merge]
    else:
        inner = list(within)
    return sum(_count(wanted, value, seen) for value in inner)


def _unshared(value: object) -> Any:
    """Returns a deep copy with the same comments and layout, but no anchors."""
    fresh: Any
    if isinstance(value, dict):
        fresh = CommentedMap((key, _unshared(inner)) for key, inner in value.items())
    elif isinstance(value, list):
        fresh = CommentedSeq(_unshared(inner) for inner in value)
    else:
        return value
    if isinstance(value, (CommentedMap, CommentedSeq)):
        for attribute in (value.ca.attrib, value.fa.attrib, value.lc.attrib):
            setattr(fresh, attribute, copy.deepcopy(getattr(value, attribute)))
    return fresh


def _last_entry(holder: Any) -> tuple[Any, Any, int]:
    """Returns the entry on a block's last line, and ruamel's slot for the comment after it."""
    while True:
        last, slot = (list(holder)[-1], 2) if isinstance(holder, dict) else (len(holder) - 1, 0)
        inner = holder[last]
        if (
            not isinstance(inner, (CommentedMap, CommentedSeq))
            or not inner
            or inner.fa.flow_style()
        ):
            return holder, last, slot
        holder = inner


def _take_trailing_comment(block: Any) -> str:
    if not block or block.fa.flow_style():
        return ""
    holder, last, slot = _last_entry(block)
    token = holder.ca.items.get(last, [None] * 4)[slot]
    if token is None:
        return ""
    if isinstance(holder[last], (LiteralScalarString, FoldedScalarString)):
        same_line, below = "", " " * token.column + token.value
    else:
        same_line, _, below = token.value.partition("\n")
    token.value = same_line + "\n"
    if not same_line:
        holder.ca.items[last][slot] = None
    return str(below)
