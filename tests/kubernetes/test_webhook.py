"""`hangwatch webhook` as a server, on loopback."""

import http.client
import json
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import HANGWATCH, PATIENCE_S, hangwatch, program

from .examples import plain_job


def make_certificate(folder):
    """Returns a client's context that trusts only this certificate."""
    subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
    files = "-out", folder / "tls.crt", "-keyout", folder / "tls.key"
    command = program("openssl"), "req", "-x509", *subject, *kind, *files
    subprocess.run(command, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "tls.crt")


def options(folder):
    return f"--tls-cert={folder}/tls.crt", f"--tls-key={folder}/tls.key", "--image=hangwatch:1"


class Webhook:
    def __init__(self, folder):
        self.folder, self.trust = folder, make_certificate(folder)
        command = HANGWATCH, "webhook", "--listen=127.0.0.1:0", *options(folder)
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.port = int(self.process.stderr.readline().rpartition(":")[2].partition("/")[0])

    def ask(self, body, path="/mutate?timeout=3s", headers=None):
        address = "127.0.0.1", self.port
        client = http.client.HTTPSConnection(*address, timeout=PATIENCE_S, context=self.trust)
        try:
            client.request("POST", path, body, headers or {})
            reply = client.getresponse()
            return reply.status, reply.read()
        finally:
            client.close()

    def patches(self, uid="1"):
        request = {"uid": uid, "operation": "CREATE", "object": plain_job()}
        response = json.loads(self.ask(json.dumps({"request": request}))[1])["response"]
        return (response["uid"], response["patchType"]) == (uid, "JSONPatch")


@pytest.fixture(scope="module")
def webhook(tmp_path_factory):
    webhook = Webhook(tmp_path_factory.mktemp("webhook"))
    yield webhook
    webhook.process.terminate()
    assert (webhook.process.communicate(timeout=PATIENCE_S)[1], webhook.process.wait()) == ("", 0)


def test_many_are_answered_at_once_while_others_stall(webhook):
    address = "127.0.0.1", webhook.port
    with (
        socket.create_connection(address) as silent,
        webhook.trust.wrap_socket(
            socket.create_connection(address), server_hostname=address[0]
        ) as halfway,
        ThreadPoolExecutor(16) as clients,
    ):
        halfway.sendall(b"POST /mutate HTTP/1.1\r\nContent-Length: 100\r\n\r\n{")
        assert all(clients.map(webhook.patches, map(str, range(16))))
        with pytest.raises(BlockingIOError):  # it is still open, so nobody waited for its end
            silent.recv(1, socket.MSG_DONTWAIT)


@pytest.mark.parametrize(
    ("body", "fields", "status"),
    [
        ("{", {}, 400),
        ("[]", {}, 400),
        ("[" * 100_000, {}, 400),
        ('{"request": {"uid": 1}}', {}, 400),
        ("", {"path": "/validate"}, 404),
        ("", {"headers": {"Content-Length": "-1"}}, 411),
        ("", {"headers": {"Content-Length": str(9 << 20)}}, 413),  # with no wait for the body
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_no_review_is_refused(webhook, body, fields, status):
    assert webhook.ask(body, **fields)[0] == status and webhook.patches()


def test_a_renewed_certificate_serves_as_soon_as_it_is_whole(webhook, tmp_path):
    renewed = make_certificate(tmp_path)
    (tmp_path / "tls.crt").replace(webhook.folder / "tls.crt")
    assert webhook.patches()
    (tmp_path / "tls.key").replace(webhook.folder / "tls.key")
    webhook.trust = renewed
    assert webhook.patches()


@pytest.mark.real
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--tls-key=/dev/null", "must name a PEM certificate"),
        ("--kill-after=soon", "--kill-after"),
        ("--read-group=oncall", "give its id"),
        ("--notify=http://127.0.0.1/hook", "--notify-secret"),
        ("--own=trainer", "choose another --listen"),
    ],
)
def test_a_mistake_gets_one_line(webhook, option, message):
    taken = f"--listen=127.0.0.1:{webhook.port}"
    done = hangwatch("webhook", taken, *options(webhook.folder), option)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr
