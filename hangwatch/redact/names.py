"""Tells the names under which secrets are kept from those that only resemble them."""

import re
from itertools import groupby

_LETTER = "(?-i:[A-Za-z])"  # with case ignored, [a-z] is slow to compile


def _not_after(words: str, joint: str = "[_.-]") -> str:
    """A lookbehind has one width. One for each word would slow every start of hangwatch."""
    by_length = groupby(sorted(words.split(), key=len), len)
    return "".join(rf"(?<!(?<!{_LETTER})(?:{'|'.join(alike)}){joint})" for _, alike in by_length)


def _word(stem: str, not_ending: str = "", not_after: str = "") -> str:
    """Matches a short word, alone or as the end of a compound such as `dbpass`."""
    innocent = _not_after(f"{not_ending} {not_after}", "") + _not_after(not_after)
    return rf"(?={stem}){innocent}(?:{stem})(?!{_LETTER})"


# Training has tokens, keys and passes of its own. To hide `--label-key input_ids` would hide that
# word in the very KeyError that the user came to read.
_OF_TRAINING = "n num max min per"
_TOKENS = (
    f"{_OF_TRAINING} bos eos eod pad unk cls sep mask stop start end special image placeholder "
    "initializer"
)
_KEYS = (
    f"{_OF_TRAINING} label text image input output target metric sort prompt group cache split "
    "question answer response messages caption reward truth monitor dict partition"
)
_PASSES = f"{_OF_TRAINING} low high band one two single multi first second forward backward"
# As in "missing key: 'label'" and "unexpected token: '<'".
_NO_COMPLAINT = _not_after("missing unexpected unknown duplicate", " ")
# Such a name is of a number, or of where a secret is kept, and not of the secret itself.
_MEASURES = (
    "dim size len length count budget limit dropout type format field column name file path dir "
    "at through value[_-]heads k rate threshold level wise frames padding layer embedding pruning "
    "merging"
)
SECRET_NAME = "(?:{})(?![_-]?(?:{})(?![a-z]))".format(
    "|".join(
        (
            rf"(?=token){_NO_COMPLAINT}{_not_after(_TOKENS)}token(?!s|iz|is|_ids)",
            f"(?=key){_NO_COMPLAINT}" + _word("key", "mon don tur hoc joc whis hot", _KEYS),
            _word("pass", "by com sur tres over under", _PASSES),
            _word("pwd?|psk|jwt|creds?", "sa"),
            r"(?:api|access|private)[_-]?(?:key|token)",
            r"secret|pass(?:w(?:or)?d|[_-]?phrase|code|in\b|out\b)|credential|cookie|webhook|bearer",
            r"auth(?!or(?!i[sz]))|conn(?:ection)?[_-]?str",
            rf"(?<!{_LETTER})(?:pat|sig|signature|dsn|otp|sas)(?!{_LETTER})",
        )
    ),
    _MEASURES.replace(" ", "|"),
)
# A flag of one letter is a secret's only by the program that takes it.
FLAG_OF = {
    **dict.fromkeys(("mysql", "mysqldump", "mariadb", "mongo", "mongosh", "sshpass"), "-p"),
    "login": "-p",
    "redis-cli": "-a",
    "ldapsearch": "-w",
    "sqlcmd": "-P",
    "ipmitool": "-P",
}
_IS_SECRET_NAME = re.compile(SECRET_NAME, re.IGNORECASE)


def names_a_secret(name: str) -> bool:
    return name != "PWD" and bool(_IS_SECRET_NAME.search(name))
