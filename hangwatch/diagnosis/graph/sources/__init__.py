"""One file a kind of wait. Each defines a subclass of Source, and is found by being here."""

from importlib import import_module
from pkgutil import iter_modules

from hangwatch.diagnosis.graph.source import Source

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")

SOURCES = tuple(Source.__subclasses__())
