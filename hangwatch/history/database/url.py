"""Checks a database's URL, quickly and without SQLAlchemy. No error quotes its password."""

import os
import re
from importlib.util import find_spec
from urllib.parse import parse_qsl, unquote, urlsplit

from hangwatch.errors import UserError

_SQLITE = "sqlite:///"
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+psycopg2?)?://", re.IGNORECASE)
_FORMS = "give sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"


def is_url(text: str) -> bool:
    return bool(re.match(r"\s*[a-z][\w+]*://", text, re.IGNORECASE))


def as_url(source: str) -> str:
    """Returns the URL of a database that is given by its file's name, and any other as it is."""
    if source.endswith(_SQLITE_SUFFIXES) and not is_url(source):
        return _SQLITE + source
    return source


def sqlite_file(url: str) -> str:
    return url.removeprefix(_SQLITE) if url.startswith(_SQLITE) else ""


def passwords_in(url: str) -> list[str]:
    """Returns them as they are written and as they are meant, longest first."""
    found = re.findall(r"^[^/]*//[^:/]*:([^@]+)@", url) + re.findall(r"password=([^&]+)", url)
    return sorted({*found, *map(unquote, found)}, key=len, reverse=True)


def checked(text: str, option: str) -> str:
    """Returns the URL with its driver named, or with its file's absolute path."""
    url, needs = text.strip(), ["sqlalchemy", "alembic"]
    if file := sqlite_file(url):
        url = _SQLITE + os.path.abspath(os.path.expanduser(file))
    elif scheme := _POSTGRESQL.match(url):
        url, needs = f"postgresql+psycopg://{url[scheme.end() :]}", [*needs, "psycopg"]
        if not _is_sound(url):
            raise UserError(f"{option}: {_FORMS}, with any @ / # ? or space in a password as %XX")
        if not all(map(_is_port, _listed_ports(url))):
            raise UserError(f"{option}: ?port= takes a number from 1 to 65535")
    else:
        raise UserError(f"{option}: {_FORMS}")
    if not all(map(find_spec, needs)):
        raise UserError(f"{option}: a database needs an extra: pip install 'hangwatch[history]'")
    return url


def _is_sound(url: str) -> bool:
    """Says no where a part of the password would be taken for a host, which errors do quote."""
    try:
        parts = urlsplit(url)
        if parts.port == 0 or " " in url or not url.isprintable():
            return False
    except ValueError:
        return False
    # Only a parameter's value may have an @ of its own, as a user's name on Azure does.
    names = [parameter.partition("=")[0] for parameter in parts.query.split("&")]
    return "".join([parts.netloc, parts.path, parts.fragment, *names]).count("@") < 2


def _listed_ports(url: str) -> list[str]:
    given = (value for name, value in parse_qsl(urlsplit(url).query) if name == "port")
    return [port for value in given for port in value.split(",") if port]


def _is_port(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,5}", text)) and 0 < int(text) < 1 << 16
