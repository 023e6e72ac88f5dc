"""Keeps credentials out of everything that hangwatch stores or sends."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

HIDDEN = "[redacted]"


def _not_after(words: str) -> str:
    return "".join(rf"(?<!{word}[_-])" for word in words.split())


# Training has tokens and keys of its own. To hide `--label-key input_ids` would hide that word in
# the very KeyError that the user came to read.
_SECRET_NAME = "(?:{})".format(
    "|".join(
        (
            rf"(?=token){_not_after('bos eos pad unk cls sep mask max num')}token(?!s|iz)",
            rf"(?=key){_not_after('label text image input output target metric sort num')}"
            r"(?:(?<![a-z])key|(?-i:Key))(?![a-z])",
            r"(?:api|access|private)[_-]?(?:key|token)",
            r"secret|passw(?:or)?d|passphrase|credential|cookie|webhook|auth(?!or(?!iz))",
            r"(?<![a-z])(?:pass|pwd?|pat|sig|signature|dsn|creds)(?![a-z])",
        )
    )
)
_compile = partial(re.compile, flags=re.IGNORECASE)
_IS_SECRET_NAME = _compile(_SECRET_NAME)
# An option such as --api-key, the name in MPICH's `-genv NAME value`, or yacs's `A.KEY value`.
_TAKES_A_VALUE = _compile(rf"-[\w.-]+|(?-i:[A-Z0-9_]+)|[\w.]*{_SECRET_NAME}")
_NAME = rf"{_SECRET_NAME}[\w.-]{{0,40}}"
_QUOTED = r"""(?:\\?"[^"]*"|'[^']*')"""
_LITERAL = rf"[bfru]{{0,2}}{_QUOTED}"
_ASSIGNED = r"""(?:\\?["']\]?)?(?:: [\w\[\] |]{1,24}(?==))?\s{0,3}[=:]\s{0,3}"""
_RANDOM = r"(?=[\w+/-]{0,40}?(?=[a-z]{0,11}\d)[a-z0-9]{12})[\w+/=-]{12,}(?![\w+/=-]|\.\w)"

# The first group of each is kept, and the rest of the match is hidden.
_ANYWHERE = [
    _compile(r"(://)(?:[^/\s]{1,512}|[^/:@\s]{1,128}:(?!\d+/)[^@\s]{1,512})(?=@)"),
    _compile(r"(hooks\.slack\.com/|/api/webhooks/|\.webhook\.office\.com/)[\w/@-]+"),
    _compile(r"\b((?:Bearer|Basic) )[\w.+/=~-]{8,}"),
    _compile(rf"({_NAME}{_ASSIGNED})(?:{_LITERAL}|\({_LITERAL}, ?{_LITERAL}\))"),
    _compile(rf"""((?:getenv|environ\.\w+)\(["']\w{{0,40}}{_NAME}["'], ?){_LITERAL}"""),
    _compile(r"\b()(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-|(?-i:AIza))[\w-]{16,}"),
    _compile(r"\b()(?:(?-i:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]+)"),
    _compile(r"(PRIVATE KEY-----)[\s\S]+"),
]
# In source code `key = name` is no secret, so these are for commands, messages and strings alone.
_OUTSIDE_CODE = [
    _compile(
        rf"({_NAME}=|--[\w-]{{0,40}}{_NAME} +(?!--)|[_{{-]{_SECRET_NAME}: |password ?[:=] ?)"
        rf"(?:{_QUOTED}|[^\s&;]+)"
    ),
    _compile(rf"""((?:{_SECRET_NAME}|login)["']?[ :=]{{1,3}}["']?){_RANDOM}"""),
    _compile(r"(\s(?:-u|--user) [\w.@-]{1,64}:)[^\s&;]+"),
]
_STRING = re.compile(r"""(["'])(.*?)\1""")


def _hide(patterns: Iterable[re.Pattern[str]], text: str, secrets: Iterable[str] = ()) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    for pattern in patterns:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def redact_source(line: str, secrets: Iterable[str] = ()) -> str:
    line = _hide(_ANYWHERE, line, secrets)
    return _STRING.sub(lambda found: found[1] + _hide(_OUTSIDE_CODE, found[2]) + found[1], line)


def redact_text(text: str, secrets: Iterable[str] = ()) -> str:
    return _hide(_ANYWHERE + _OUTSIDE_CODE, text, secrets)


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


def redact_command(words: Iterable[str], secrets: Iterable[str] = ()) -> tuple[str, ...]:
    redacted: list[str] = []
    names_a_secret = False
    for word in words:
        word = word.encode("utf-8", "replace").decode()
        hide = names_a_secret and not word.startswith("--")
        redacted.append(HIDDEN if hide else redact_text(word, secrets))
        is_name = _TAKES_A_VALUE.fullmatch(word) and redacted[-2:-1] != ["-x"]
        names_a_secret = bool(is_name and not hide and _IS_SECRET_NAME.search(word))
    return tuple(redacted)
