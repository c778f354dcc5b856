"""Headless Chromium, driven through its DevTools pipe."""

import itertools
import json
import os
import shutil
import subprocess

from harness import eventually

NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]


def find_chromium():
    return next(filter(None, map(shutil.which, NAMES)), None)


class Browser:
    def __init__(self, program, profile):
        options = [
            "--headless",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--no-first-run",
            "--no-proxy-server",
            "--no-sandbox",  # It cannot start as root or in most containers; the pages are our own.
        ]
        # Chromium reads commands from descriptor 3, and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._numbers = itertools.count(1)
        self._unread = b""
        self.events = []

    def call(self, method, session=None, **params):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            self.events.append(message)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            piece = os.read(self._process.stdout.fileno(), 1 << 20)
            assert piece, "Chromium has ended"
            self._unread += piece
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def close(self):
        try:
            self._process.communicate(timeout=30)  # It ends when its pipe closes.
        finally:
            self._process.kill()


class Page:
    """A tab with cookies and passwords of its own."""

    def __init__(self, browser):
        self._browser = browser
        self._context = browser.call("Target.createBrowserContext")
        target = browser.call("Target.createTarget", url="about:blank", **self._context)
        self._session = browser.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1280, 1400)

    def call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.wait_for("location.href !== 'about:blank' && document.readyState === 'complete'")

    def evaluate(self, script):
        """The value of JavaScript, awaited. It runs as if the user had just clicked."""
        reply = self.call(
            "Runtime.evaluate",
            expression=script,
            awaitPromise=True,
            returnByValue=True,
            userGesture=True,
        )
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply["result"].get("value")

    def wait_for(self, script):
        eventually(lambda: self.evaluate(f"Boolean({script})"))

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map((element) => element.textContent)")

    def wait_for_text(self, selector, text=""):
        eventually(lambda: any(text in each for each in self.texts(selector)))

    def allow_clipboard(self):
        permissions = ["clipboardReadWrite", "clipboardSanitizedWrite"]
        self._browser.call("Browser.grantPermissions", permissions=permissions, **self._context)

    def events(self, method):
        self.evaluate("0")  # Events are read on the way to a reply.
        return [
            event["params"]
            for event in self._browser.events
            if event.get("sessionId") == self._session and event.get("method") == method
        ]

    def faults(self):
        """Uncaught exceptions, and whatever the page's security policy had to block."""
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        blocked = [entry for entry in entries if entry["source"] == "security"]
        return self.events("Runtime.exceptionThrown") + blocked

    def close(self):
        self._browser.call("Target.disposeBrowserContext", **self._context)
