import pytest

from hangwatch.report.html.page import report_html
from tests.report.browser import Browser


@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("chromium"))
    yield started
    started.close()


@pytest.fixture
def show(browser):
    """Opens the page of some findings."""
    return lambda findings, **screen: browser.open(report_html(findings), **screen)
