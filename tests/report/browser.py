"""Drives a real Chromium through its DevTools pipe, which needs no port and no driver."""

import base64
import json
import os
import select
import signal
import subprocess
from contextlib import suppress

from tests.harness import PATIENCE_S, program

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--hide-scrollbars",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, folder):
        self._file = folder / "page.html"
        flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # It reads commands from descriptor 3 and answers on 4.
        on_pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        self._process = subprocess.Popen(
            [*on_pipes, program("chromium"), *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._buffer, self._calls, self._events, self._session = b"", 0, [], {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self._call(f"{domain}.enable")

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdin.close()
        self._process.stdout.close()

    def _receive(self):
        while b"\0" not in self._buffer:
            assert select.select([self._process.stdout], [], [], PATIENCE_S)[0], "Chromium is stuck"
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium has ended"
            self._buffer += data
        text, _, self._buffer = self._buffer.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]

    def _call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._calls:
            pass
        assert "result" in reply, reply
        return reply["result"]

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def open(self, html, width=1100, scheme="light"):
        self._file.write_text(html, encoding="utf-8")
        return self.visit(self._file.as_uri(), width, scheme)

    def visit(self, url, width=1100, scheme="light"):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **screen)
        colours = {"name": "prefers-color-scheme", "value": scheme}
        self._call("Emulation.setEmulatedMedia", features=[colours])
        return self._load("Page.navigate", url=url)

    def click(self, selector):
        """Clicks what leads to another page, and waits for that."""
        click = f"document.querySelector({json.dumps(selector)}).click()"
        return self._load("Runtime.evaluate", expression=click)

    def _load(self, method, **params):
        self._events.clear()
        reply = self._call(method, **params)
        assert "exceptionDetails" not in reply, reply
        while not self._seen("Page.loadEventFired"):
            self._receive()
        return self

    def evaluate(self, expression):
        reply = self._call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map(e => {expression})")

    def texts(self, selector):
        """What can be read there, with its white space evened out."""
        found = self.each(selector, "e.checkVisibility() && (e.innerText ?? e.textContent)")
        return [" ".join(text.split()) for text in found if text is not False]

    def requests(self):
        return [sent["request"]["url"] for sent in self._seen("Network.requestWillBeSent")]

    def complaints(self):
        return [added["entry"]["text"] for added in self._seen("Log.entryAdded")]

    def screenshot(self):
        size = self._call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self._call(
            "Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1}
        )
        return base64.b64decode(shot["data"])
