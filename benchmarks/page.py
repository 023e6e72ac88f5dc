"""The HTML report of a hang of 16,384 ranks on 2,048 hosts, from made-up evidence."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure, Options
from hangwatch.bundle.findings import gather
from hangwatch.bundle.write import write_bundle
from hangwatch.report.html.page import report_html
from tests.report import samples
from tests.report.browser import Browser

_LOADED_MS = "performance.getEntriesByType('navigation')[0].domComplete"


def measure(options: Options) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        file = Path(name) / "hang.zip"
        write_bundle(file, samples.bundle(samples.blocked(16_384, rank=5003)))
        began = time.process_time()
        findings = gather([file])
        read = time.process_time()
        html = report_html(findings)
        yield Figure("CPU time to make the page", time.process_time() - read, "s")
        yield Figure("CPU time to read and diagnose the bundle", read - began, "s")
        yield Figure("size of the page", len(html.encode()) / 1000, "kB")
        browser = Browser(Path(name))
        try:
            loads = [browser.open(html).evaluate(_LOADED_MS) for _ in range(options.share(9))]
        finally:
            browser.close()
    yield Figure("time for Chromium to load it, median", median(loads), "ms")
