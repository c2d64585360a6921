"""Chromium, kept to loopback."""

import shutil
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import require

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    require(program := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        args = [*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=args)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, or a request to any other place."""
    expect.set_options(timeout=20_000)
    with closing(browser.new_context(ignore_https_errors=True)) as context:
        page, errors, hosts = context.new_page(), [], set()
        context.on("weberror", lambda error: errors.append(error.error))
        context.on(
            "request", lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).netloc)
        )
        yield page
    assert (errors, len(hosts)) == ([], 1)


def link(site, **how):
    return site.rota("ui", "--no-browser", **how).stdout.strip()


def sign_in(page, site, **how):
    page.goto(link(site, **how))
    expect(page.get_by_role("heading", level=1)).to_have_text("Cluster")
    return page


def fact(page, name):
    """The value under that name in a page's list of facts."""
    return page.locator(f"dt:text-is('{name}') + dd")


def visit(page, address):
    page.goto(f"{page.url.partition('#')[0]}#/{address}")
    return page.get_by_role("main")


def downloaded(page, button):
    with page.expect_download() as coming:
        page.get_by_role("button", name=button).click()
    return coming.value.path().read_bytes().decode()
