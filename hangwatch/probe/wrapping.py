"""Puts the probe's code around a library's function without changing what the function does."""

from __future__ import annotations

import sys

from .guard import hide_frame, safely

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

    Function = Callable[..., Any]
    Before = Callable[[FrameType, "tuple[Any, ...]", "dict[str, Any]"], Any]
    After = Callable[[Any, Any, bool], None]


def look_like(original: Function, wrapper: Function) -> Function:
    """`functools.wraps`, without the import."""
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        try:
            setattr(wrapper, name, getattr(original, name))
        except (AttributeError, TypeError):
            pass
    wrapper.__dict__.update(getattr(original, "__dict__", {}), __wrapped__=original)
    return wrapper


def around(original: Function, before: Before, after: After) -> Function:
    """Call `before(caller, args, kwargs)`, the function, and `after(token, result, succeeded)`.

    The token is what `before` returned. If that is None, `after` is not called.
    """

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = safely(before, sys._getframe().f_back, args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            if token is not None:
                safely(after, token, None, False)
            hide_frame(error)
            raise
        if token is not None:
            safely(after, token, result, True)
        return result

    return look_like(original, wrapper)


def argument(
    args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str, default: Any
) -> Any:
    return args[at] if len(args) > at else kwargs.get(name, default)


def replace_method(cls: type, name: str, value: object) -> None:
    """Like `setattr`, on extension types too, which refuse it. Call `types_changed` afterwards."""
    import gc

    gc.get_referents(cls.__dict__)[0][name] = value


def types_changed(*classes: type) -> None:
    """Make the interpreter forget the methods that it has cached."""
    try:
        import ctypes
    except ImportError:  # a Python built without libffi
        sys._clear_type_cache()
        return
    for cls in classes:
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
