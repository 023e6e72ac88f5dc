"""Makes a rank's flight recorder fit for a bundle: plain data, with no secret, of bounded size."""

import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

_LARGEST_FILE = 64 << 20


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("it holds more than data")


def read(path: Path, room: int, redact: Callable[[str], str]) -> bytes:
    """Returns the pickle, less as many old entries as it takes. Raises OSError or ValueError."""
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"it is over {_LARGEST_FILE >> 20} MB; lower TORCH_FR_BUFFER_SIZE")
    with path.open("rb") as file:
        try:
            dump = _cleaned(_PlainData(file).load(), cache(redact))
            entries = list(dump["entries"])
        except Exception as error:  # a damaged pickle can raise anything
            raise ValueError(f"it is damaged ({type(error).__name__})") from None
    while len(data := pickle.dumps(dump | {"entries": entries}, protocol=4)) > room:
        if len(entries) <= 1:
            raise ValueError("the job has too many ranks for it to fit")
        entries = entries[len(entries) // 2 :]
    return data


def _cleaned(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {_cleaned(key, redact): _cleaned(each, redact) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_cleaned(each, redact) for each in value)
    return value
