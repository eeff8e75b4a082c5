import shutil
from contextlib import ExitStack, closing

import pytest

from deltos.memory import facts
from deltos.model.people import Audience
from deltos.model.records import Status
from deltos.store.changeset import ChangeMeta
from tests.support.doors import Served
from tests.support.needs import missing, need_module

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
]


@pytest.fixture
def serve(home):
    """Starts a server, by default on the home's store."""
    with ExitStack() as stack:
        yield lambda at=home.store, **options: stack.enter_context(closing(Served(at, **options)))


@pytest.fixture
def served(memory, serve):
    return serve()


@pytest.fixture
def propose(store):
    """Saves a fact about the owner that waits for review."""

    def save(text, status=Status.CANDIDATE):
        claim = facts.NewFact(
            text=text, subject="user", audience=Audience.person("user"), author="ai", status=status
        )
        with store.write(ChangeMeta("test", "propose")) as change:
            change.people.ensure("user")
            return facts.save(change, claim).ref

    return save


@pytest.fixture(scope="module")
def chromium():
    need_module("playwright", "playwright")
    from playwright.sync_api import expect, sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        missing("install Chromium, and put it on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def expect(chromium):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(chromium, served):
    """Signed in by the link. No script may fail, and nothing may be refused or go elsewhere."""
    troubles = []
    with chromium.new_context(base_url=served.url) as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: troubles.append(error))
        opened.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda said: "Security Policy" in said.text and troubles.append(said))
        opened.on("request", lambda r: r.url.startswith(served.url) or troubles.append(r.url))
        opened.goto(served.link)
        yield opened
    assert troubles == []
