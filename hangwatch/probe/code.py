"""Tells the user's own code from libraries, by file name alone."""

_LIBRARY_PARTS = ("/site-packages/", "/dist-packages/", "/hangwatch/probe/", "/lib/python")


def is_library(file: str) -> bool:
    if file.startswith("<"):
        return file not in ("<string>", "<stdin>")
    return (
        any(part in file.replace("/lib64/", "/lib/") for part in _LIBRARY_PARTS)
        or file.endswith((".pyx", ".pxi", "/hangwatch/__init__.py"))
        or not file
    )
