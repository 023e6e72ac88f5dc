"""Keeps credentials out of everything that hangwatch stores or sends."""

import re
from collections.abc import Iterable, Mapping, Sequence

HIDDEN = "[redacted]"

_SECRET_NAME = r"(?:token(?!s|iz)|secret|passw(?:or)?d|passphrase|credential|auth(?!or(?!iz))|(?<![a-z])(?:key|pass|pwd|pat|sig|signature|dsn)(?![a-z])|(?:api|access|private)key)"  # noqa: E501
_IS_SECRET_NAME = re.compile(_SECRET_NAME, re.IGNORECASE)
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_NAME = rf"{_SECRET_NAME}[\w.-]{{0,40}}"
_PATTERNS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"(://)[^/@\s]{1,512}@", rf"\1{HIDDEN}@"),
        (r"\b(Bearer|Basic) [\w.+/=~-]{8,}", rf"\1 {HIDDEN}"),
        (rf"""({_NAME}["']?\s{{0,3}}[=:]\s{{0,3}}){_QUOTED}""", rf"\1{HIDDEN}"),
        (r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-)[\w-]{16,}", HIDDEN),
        (r"\b(?:(?-i:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]+)", HIDDEN),
    )
]
# In source code `key = name` is no secret, so this one is for command lines and messages alone.
_BARE_VALUE = re.compile(
    rf"({_NAME}=|--[\w-]{{0,40}}{_NAME} +|[_-]{_SECRET_NAME}: |password: )(?:{_QUOTED}|[^\s&;]+)",
    re.IGNORECASE,
)


def redact_source(line: str, secrets: Iterable[str] = ()) -> str:
    for secret in secrets:
        line = line.replace(secret, HIDDEN)
    for pattern, replacement in _PATTERNS:
        line = pattern.sub(replacement, line)
    return line


def secrets_in(env: Mapping[str, str], command: Sequence[str] = ()) -> list[str]:
    """Values to hide wherever they turn up, the longest first since one may hold another."""
    named = list(env.items())
    for word, following in zip(command, [*command[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if equals or (word.startswith("-") and not following.startswith("-")):
            named.append((name, value if equals else following))
    values = {value for name, value in named if _IS_SECRET_NAME.search(name) and name != "PWD"}
    return sorted(filter(_may_be_secret, values), key=len, reverse=True)


def _may_be_secret(value: str) -> bool:
    """A short one would match innocent text. A path only names a secret, but base64 has / too."""
    is_path = value.startswith("/") and not re.fullmatch(r"[A-Za-z0-9+/]{40,}=*", value)
    return len(value) >= 8 and not is_path


def redact_text(text: str, secrets: Iterable[str] = ()) -> str:
    return _BARE_VALUE.sub(rf"\1{HIDDEN}", redact_source(text, secrets))


def redact_command(words: Iterable[str], secrets: Iterable[str] = ()) -> tuple[str, ...]:
    redacted: list[str] = []
    names_a_secret = False
    for word in words:
        word = word.encode("utf-8", "replace").decode()
        hide = names_a_secret and not word.startswith("--")
        redacted.append(HIDDEN if hide else redact_text(word, secrets))
        # An option such as --api-key, or the name in MPICH's `-genv NAME value`.
        is_name = re.fullmatch(r"-[\w.-]+|[A-Z0-9_]+", word) and redacted[-2:-1] != ["-x"]
        names_a_secret = bool(is_name and not hide and _IS_SECRET_NAME.search(word))
    return tuple(redacted)
