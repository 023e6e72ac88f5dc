"""The formats of `hangwatch report`."""

from collections.abc import Callable

from hangwatch.model.run import Findings
from hangwatch.report.document import report_json
from hangwatch.report.folded import report_folded
from hangwatch.report.html.page import report_html
from hangwatch.report.markdown import report_markdown
from hangwatch.report.text import report_text

FORMATS: dict[str, Callable[[Findings], str]] = {
    "text": report_text,
    "json": report_json,
    "markdown": report_markdown,
    "html": report_html,
    "folded": report_folded,
}
