from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.commands import peer


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=peer("chromium"), args=["--disable-quic"])
