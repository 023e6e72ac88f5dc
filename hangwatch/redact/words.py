"""Finds the secrets in a list of words, where one word says what the next is."""

import re
from collections.abc import Iterator, Sequence

from hangwatch.redact.names import FLAG_OF, SECRET_NAME, names_a_secret
from hangwatch.redact.patterns import LITERAL, RANDOM

Span = tuple[int, int]

# An option such as --api-key, the name in MPICH's `-genv NAME value`, or yacs's `A.KEY value`.
_TAKES_A_VALUE = re.compile(rf"-[\w.-]+|(?-i:[A-Z0-9_]+)|[\w.]*{SECRET_NAME}", re.IGNORECASE)
_ENDS_AS_SECRET = re.compile(rf"[\w.-]*{SECRET_NAME}|[\w-]*authorization", re.IGNORECASE)
_IS_RANDOM = re.compile(RANDOM, re.IGNORECASE)
_OF_TRAINING_TOO = ("key", "token", "pass")

_ITEM = re.compile(rf"(?<![\w.\\])(?:({LITERAL})|(\d+)\b(?!\.)|[\w.]+(?:\([^()]*\))?)")
_LIST = re.compile(rf"{_ITEM.pattern}(?:,\s*{_ITEM.pattern})+")
_OPENING = re.compile(r"""[bfru]*(\\*["'])""")
_BEFORE_A_COMMAND = ("Command '[", "Command '(", "args=[", "args=(")


def secret_starts(words: Sequence[str]) -> Iterator[int | None]:
    """Yields for each word of a command where its secret begins, if other words show it has one."""
    follows_name, follows_login, short_flag = False, False, None
    for previous, word in zip(["", *words], words, strict=False):
        is_value = follows_name and not word.startswith("--") and word != short_flag
        if is_value:
            yield 0
        elif short_flag and word.startswith(short_flag) and word != short_flag:
            yield len(short_flag)
        elif _names_a_user(previous, word) and re.match(r"[\w.@-]+:", word):
            yield word.index(":") + 1
        elif follows_login and _IS_RANDOM.fullmatch(word):
            yield 0
        else:
            yield None
        follows_login = word == "login" or (follows_login and word.startswith("--"))
        is_name = _TAKES_A_VALUE.fullmatch(word) and previous != "-x" and names_a_secret(word)
        follows_name = not is_value and bool(word == short_flag or is_name)
        if previous == "--" or not previous.startswith("--"):
            short_flag = FLAG_OF.get(word.rpartition("/")[2], short_flag)


def _names_a_user(previous: str, word: str) -> bool:
    return previous in ("-u", "--user", "--proxy-user") or word.startswith("-u")


def secrets_in_lists(text: str) -> Iterator[Span]:
    """Yields where the secrets are in lists, tuples and calls, as Python and JSON write them."""
    for found in _LIST.finditer(text):
        spans = [_content(item) for item in _ITEM.finditer(text, *found.span())]
        words = [text[start:end] for start, end in spans]
        if text.endswith(_BEFORE_A_COMMAND, 0, found.start()) or _has_option(words):
            starts = secret_starts(words)
        else:
            is_pair = len(words) == 2 and text.endswith("(", 0, found.start())
            starts = _value_starts(words, is_pair)
        for (start, end), offset in zip(spans, starts, strict=True):
            if offset is not None and start < end:
                yield start + offset, end
            else:  # it may hold a list of its own
                inner = secrets_in_lists(text[start:end])
                yield from ((start + first, start + last) for first, last in inner)


def _content(item: re.Match[str]) -> Span:
    """Returns where a string's text or a number is. The name of a variable has no content."""
    if item[2]:
        return item.span()
    if item[1] and (opening := _OPENING.match(item[1])):
        return item.start() + opening.end(), item.end() - len(opening[1])
    return item.end(), item.end()


def _has_option(words: Sequence[str]) -> bool:
    return any(re.match(r"--?[A-Za-z]", word) for word in words)


def _value_starts(words: Sequence[str], is_pair: bool) -> Iterator[int | None]:
    """Is `secret_starts` for a list that is no command, and may be just the keys of a dict."""
    for name, word in zip(["", *words], words, strict=False):
        if _IS_RANDOM.fullmatch(word):
            is_secret = name == "login" or bool(_ENDS_AS_SECRET.fullmatch(name))
        elif not _ENDS_AS_SECRET.fullmatch(name):
            is_secret = False
        elif is_pair and name.lower() not in _OF_TRAINING_TOO:
            is_secret = not word.isdecimal() or len(word) > 3
        else:
            is_secret = len(words) == 2 and not word.replace(".", "_").isidentifier()
        yield 0 if is_secret else None
