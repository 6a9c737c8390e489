"""Headless Chromium, kept off the network. Tests get it from the fixture `browser`."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

OFF_THE_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("needs chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        flags = [*OFF_THE_NETWORK, "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=program, args=flags)
