"""Every request needs the secret, and the command says what is wrong with its words."""

import socket
import sys
import time
from urllib.parse import urlencode

import pytest

from hangwatch.cli.serve import serve
from hangwatch.errors import UserError
from hangwatch.serve.app import make_app
from hangwatch.serve.catalogue import Catalogue
from tests.serve.site import BEARER, SECRET, client_of, put, served

LINK = "?" + urlencode({"secret": SECRET})


@pytest.fixture
def stranger(tmp_path):
    return client_of(put(tmp_path, "a", "ended")).application.test_client()


@pytest.mark.parametrize("path", ["/", "/api/jobs", "/history", "/runs/a", "/runs/b", "/static/x"])
def test_nothing_is_shown_without_the_secret(stranger, path):
    wrong = [f"Bearer {SECRET[:-1]}", "Bearer", "Bearer é", f"Basic {SECRET}"]
    answers = [stranger.get(path, headers={"Authorization": each}) for each in wrong]
    answers += [stranger.get(path + query) for query in ("", "?secret=", "?secret=%ff", LINK + "x")]
    answers += [stranger.options(path), stranger.post(path)]
    for answer in answers:
        assert answer.status_code == 401
        assert "alice" not in answer.text and "Set-Cookie" not in answer.headers


def test_it_only_reads_and_no_page_may_be_framed_or_kept(stranger):
    for method in ("POST", "PUT", "DELETE"):
        assert stranger.open("/runs/a", method=method, headers=BEARER).status_code == 405
    headers = stranger.get("/", headers={"Authorization": f"bearer  {SECRET} "}).headers
    assert "WWW-Authenticate" not in headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


def test_the_link_gives_a_cookie_that_is_not_the_secret_and_expires(stranger, monkeypatch):
    answer = stranger.get(f"/history{LINK}&since=7d")
    assert (answer.status_code, answer.location) == (303, "./history?since=7d")
    cookie = answer.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    name, _, value = cookie.partition(";")[0].partition("=")
    assert stranger.get("/", headers={"Authorization": f"Bearer {value}"}).status_code == 401
    page = stranger.get("/")
    assert page.status_code == 200 and "Set-Cookie" not in page.headers

    other = make_app(Catalogue([]), "the secret of another port").test_client()
    assert other.application.config["SESSION_COOKIE_NAME"] != name
    other.set_cookie(other.application.config["SESSION_COOKIE_NAME"], value)
    assert other.get("/").status_code == 401

    later = int(time.time()) + 8 * 86400
    monkeypatch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda _: later)
    assert stranger.get("/").status_code == 401


@pytest.mark.parametrize("path", ["//example.org", "/%5Cexample.org", "/https:example.org"])
def test_the_link_leads_to_no_other_site(stranger, path):
    assert stranger.get(f"http://localhost{path}{LINK}").location.startswith("./")


@pytest.mark.real
def test_the_command_takes_a_secret_as_editors_save_it_and_logs_none(tmp_path):
    (tmp_path / "secret").write_text(f"\ufeff{SECRET}\r\n", encoding="utf-8")
    with served(put(tmp_path, "a", "ended"), "--secret-file", tmp_path / "secret") as server:
        assert server.link == f"{server.url}/{LINK}"
        assert server.get("/api/jobs", headers=BEARER).json()["jobs"][0]["id"] == "a"
        assert "alice" in server.get(f"/{LINK}").text
        assert server.get(f"/nowhere{LINK}").status_code == 404
        server.process.terminate()
        assert server.process.communicate() == ("", "")
        assert server.process.returncode == 0


def test_a_mistake_is_named_with_its_fix(tmp_path, monkeypatch):
    def error(*sources, **options):
        with pytest.raises(UserError) as raised:
            serve(list(map(str, sources)), **{"listen": "127.0.0.1:0"} | options)
        return str(raised.value)

    (tmp_path / "short").write_text("1234")
    assert "give a folder with runs" in error(tmp_path / "short")
    assert "`run --history`" in error(tmp_path / "none.db")
    assert "give sqlite:///FILE" in error("mysql://127.0.0.1/runs")
    assert "write HOST:PORT" in error(tmp_path, listen="8080")
    assert "at least 16" in error(tmp_path, secret_file=tmp_path / "short")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "in use; choose another with --listen" in error(tmp_path, listen=listen)
    monkeypatch.setitem(sys.modules, "flask", None)
    assert "pip install 'hangwatch[serve]'" in error(tmp_path)
