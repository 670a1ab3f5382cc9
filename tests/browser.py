"""Headless Chromium on local files, driven through its DevTools pipe."""

import json
import os
import select
import subprocess
from contextlib import contextmanager

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe --window-size=1400,900 "
    "--disable-features=BackForwardCache"  # so that Back loads a page anew
)


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._session, self._sent = process, b"", {}, 0
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._sent += 1
        request = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._sent:
            pass
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            pipe = self._process.stdout
            if not select.select([pipe], [], [], 120)[0] or not (more := pipe.read(2**20)):
                raise RuntimeError("Chromium does not answer")
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        self.events.append(json.loads(text))
        return self.events[-1]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self._load("Page.navigate", url=path.as_uri())
        self.value("ready")

    def leave_and_return(self):
        """Go to an empty page, and press Back."""
        self._load("Page.navigate", url="about:blank")
        history = self.call("Page.getNavigationHistory")
        self._load(
            "Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"] - 1]["id"]
        )
        self.value("ready")
        self.settle()

    def _load(self, method, **params):
        loaded = len(self.seen("Page.loadEventFired"))
        self.call(method, **params)
        while len(self.seen("Page.loadEventFired")) == loaded:
            self._receive()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(answer["exceptionDetails"])
        return answer["result"].get("value")

    def set(self, selector, value):
        control = f"document.querySelector({json.dumps(selector)})"
        self.value(f"{control}.value = {json.dumps(value)}")
        self.value(f"{control}.dispatchEvent(new Event('input', {{bubbles: true}}))")

    def press(self, key):
        for kind in "keyDown", "keyUp":
            self.call("Input.dispatchKeyEvent", type=kind, key=key)

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def settle(self):
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def mouse(self, kind, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **more)


@contextmanager
def browsing(program, profile):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    # Chromium reads requests from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *FLAGS.split()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, *as_root, f"--user-data-dir={profile}"], **pipes) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
