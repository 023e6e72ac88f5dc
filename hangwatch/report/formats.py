"""The formats of `hangwatch report`."""

from collections.abc import Callable

from hangwatch.model.run import Findings
from hangwatch.report.document import report_json
from hangwatch.report.text import report_text

FORMATS: dict[str, Callable[[Findings], str]] = {"text": report_text, "json": report_json}
