"""Everyday jobs in Chromium, on memory that came through turns of the real Hermes agent."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from deltos.hosts.hermes.home import Home
from tests.support import household
from tests.support.doors import press
from tests.support.files import isolate
from tests.support.hermes import RealHermes
from tests.support.needs import need_hermes
from tests.support.scripted_model import ScriptedModel

ANA, BEN = "telegram:1001", "telegram:1002"


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    need_hermes()
    scratch = tmp_path_factory.mktemp("household")
    with pytest.MonkeyPatch.context() as patch, ScriptedModel() as model:
        isolate(scratch, patch)
        hermes = RealHermes(Home(scratch / "hermes"), model, scratch)
        household.live_through(hermes)
    return hermes.home


@pytest.fixture
def home(home, lived_in):
    """Each test has its own copy."""
    shutil.copytree(lived_in.root, home.root, symlinks=True)
    return home


def row(page, text, within="main"):
    return page.locator(f"{within} .rows > li:not(.folded)").filter(has_text=text).first


def said(memory, session):
    return [message["content"] for message in memory.run("messages", session=session)]


def test_the_first_page_is_what_is_known_about_the_owner(page, memory, expect):
    expect(row(page, "allergic to peanuts", "#profile")).to_contain_text("Said by you")
    expect(row(page, "Lives in Dunedin", "#lately")).to_contain_text("Before: Lives in Wellington")
    expect(row(page, "electric kiln")).to_contain_text("Comes up for pottery and glaze")
    expect(page.locator("#plans")).to_contain_text("dentist")
    expect(page.locator("#paused")).to_contain_text("The Telegram chat with Ben")
    expect(page.locator(".health")).to_have_text("All is well")
    assert not re.search("shellfish|cello|surprise party", page.content())

    press(row(page, "Our accountant"), "Correct…")
    page.locator(":popover-open textarea").fill("Our accountant is Priya Ramanathan")
    press(page, "Preview")
    press(page, "Correct")
    expect(row(page, "Ramanathan", "#lately")).to_contain_text("Before: Our accountant is Priya")

    press(row(page, "Never use emojis"), "End…")
    press(page, "Preview")
    press(page, "End")
    expect(page.get_by_role("status")).to_contain_text("Ended.")
    assert "emojis" not in memory.context("hello").text

    press(row(page, "Quince Lane"), "Forget…")
    press(page, "Forget")
    expect(page.get_by_role("status")).to_contain_text("Forgotten.")
    for path in ("/", "/turns", "/timeline?turns=1", "/conversations"):
        page.goto(path)
        assert "Quince" not in page.content(), path


def test_real_turns_show_what_they_were_given_why_and_at_what_cost(page, expect):
    page.get_by_role("link", name="Told to Hermes").click()
    key = page.locator(".turn").filter(has_text="Ben: Where is the spare key?")
    expect(key).to_have_count(1)
    expect(key).to_contain_text(re.compile(r"Group with Ana and Ben.*\d+ characters added", re.S))
    expect(key.locator(".reason")).to_have_text("It matches “spare” and “key”.")
    expect(key).to_contain_text("Said by Ana")

    bicycle = page.locator(".turn").filter(has_text="You: Where did I leave my bicycle?")
    expect(bicycle.get_by_text("Quince Lane")).to_be_visible()
    expect(bicycle.get_by_text("peanuts")).to_be_hidden()
    bicycle.locator("summary").click()
    expect(bicycle.get_by_text("peanuts")).to_be_visible()

    page.get_by_label("Also messages that got nothing").check()
    expect(page.locator(".turn").first).to_contain_text("Nothing was added")
    turns = sum(len(turns) for *_, turns in household.conversations(None))
    expect(page.locator("main > header")).to_contain_text(f"of the last {turns} messages")
    page.goto("/turns?session=about-me&every=1")
    asked = page.locator(".asked > :first-child").all_inner_texts()
    assert [text[:10] for text in asked] == [
        "You: I bou", "A message ", "You: We fi", "You: I liv", "You: btw I"
    ]  # fmt: skip


def test_groups_have_names_and_the_chosen_person_survives_a_change_of_tab(page, expect):
    page.goto("/search")
    page.get_by_label("Seen by").select_option(label="Ana")
    page.get_by_label("What to look for").fill("what is my locker number?")
    expect(page.locator("#answer")).to_contain_text("6271")
    page.get_by_role("link", name="What would Hermes be told?").click()
    expect(page.locator("[name=peer] :checked")).to_have_text("Ana")
    expect(page.locator(".block")).to_contain_text("6271")
    page.wait_for_load_state()
    page.locator("[name=chat]").select_option(label="Group with Ana and Ben (Telegram)")
    expect(page.locator("#answer")).not_to_contain_text("6271")


def test_a_result_is_highlighted_and_opens_in_its_conversation(page, chats, expect):
    page.goto("/search?q=accountent")
    expect(page.locator("mark")).to_have_text("accountant")
    expect(row(page, "keep her name")).to_contain_text("next to a match")
    page.locator("mark").click()
    expect(page.locator("#here mark")).to_have_text("accountant")

    chats.terminal().say("The report goes on and on. " * 300 + "The gasket is made of neoprene.")
    page.goto("/search?q=neoprene")
    page.locator("mark").first.click()
    expect(page.locator("#here mark")).to_be_in_viewport()


def test_projects_actions_and_what_was_off_the_record(page, expect):
    page.goto("/conversations")
    expect(row(page, "peanuts")).to_contain_text("partly off the record")
    page.locator("[name=project]").select_option(label="shop")
    expect(page.locator("#answer .rows > li")).to_have_count(1)
    page.get_by_role("link", name="seed the dev database").click()
    expect(page.locator(".bubble.action")).to_contain_text("Worked: sh seed.sh --force-tenant=acme")
    page.get_by_role("link", name="Deltos added").click()
    expect(page.locator(".asked")).to_contain_text("seed the dev database")


def test_the_last_turns_and_a_stretch_are_forgotten(page, memory, expect):
    page.goto("/conversation?id=errands")
    page.get_by_text("Forget some or all").click()
    press(page, "Forget the last turns…")
    press(page, "Preview")
    expect(page.locator("#going .words")).to_have_text([re.compile("cabin"), re.compile("restful")])
    assert len(said(memory, "errands")) == 8
    press(page, "Forget")
    expect(page.locator(".bubble")).to_have_count(6)

    page.get_by_text("Forget some or all").click()
    page.get_by_label("Choose a stretch to forget").check()
    for text in ("Our accountant", "My dentist"):
        page.locator(".said").filter(has_text=text).get_by_role("checkbox").check()
    press(page, "Forget the stretch…")
    press(page, "Forget")
    expect(page.locator(".bubble")).to_have_text([re.compile("Quince Lane"), "Good spot."])


def test_forgetting_one_person_s_line_leaves_another_s_same_words(page, memory, chats, expect):
    chats.direct("1003", "Cai").say("I am allergic to shellfish.")
    page.goto(f"/person?id={ANA}")
    press(row(page, "I am allergic to shellfish"), "Forget…")
    assert set(page.locator("#going .whose").all_inner_texts()) == {"Ana's"}
    expect(page.locator("#going ins")).to_contain_text(["6271"])
    press(page, "Forget")
    expect(page.get_by_role("status")).to_contain_text("Forgotten.")
    assert not memory.recall("shellfish", peer=ANA).items
    assert memory.recall("shellfish", peer="telegram:1003").items

    page.goto("/timeline")
    change = page.locator(".change").first
    expect(change).to_contain_text(re.compile(r"Forgot\s+\d messages: Ana's\s+in the inspector"))
    press(change, "Undo…")
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Undone.")
    assert memory.recall("shellfish", peer=ANA).items

    page.goto(f"/person?id={BEN}")
    press(page, "Erase…")
    press(page, "Erase for good")
    expect(page.get_by_role("status")).to_have_text("Erased.")
    expect(page.locator(".tiles")).not_to_contain_text("Ben")
    page.goto("/timeline")
    expect(change).to_contain_text("cannot be undone")
    expect(change.get_by_role("button")).to_have_count(0)


def test_a_bar_opens_its_own_messages_however_old(page, memory, tmp_path, expect):
    noon = datetime(2015, 3, 10, 12, tzinfo=UTC)
    lines = [
        {"id": str(n), "session": session, "author": author, "role": "user", "text": f"Line {n}"}
        | {"at": (noon + timedelta(days)).isoformat()}
        for n, (session, author, days) in enumerate(
            [("around", "user", -2), ("around", "user", 2), ("on", "user", 0), ("on", "user", 1),
             ("hers", ANA, 0)]
        )
    ]  # fmt: skip
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, lines)))
    memory.run("import jsonl", file=tmp_path / "old.jsonl", apply=True)

    page.goto("/conversations?by=year")
    page.get_by_role("link", name="Earlier").click()
    page.get_by_role("link", name="2015: 5 messages").click()
    expect(page.locator("#answer h2").last).to_contain_text("5 messages in 3 conversations")
    page.goto("/conversations?ending=2015-03-12")
    page.get_by_role("link", name="10 Mar 2015: 2 messages").press("Enter")
    heading = page.locator("#answer h2").last
    expect(heading).to_contain_text("2 messages in 2 conversations")
    expect(row(page, "Line 2")).to_contain_text("1 of its 2 messages")
    page.wait_for_load_state()
    page.locator("[name=peer]").select_option(label="Ana")
    expect(heading).to_have_text(re.compile(r"1 message in 1 conversation,\s+10 Mar 2015"))


def test_the_place_is_kept_by_back_by_show_more_and_after_a_form(page, memory, chats, expect):
    chat = chats.terminal(session="long")
    for n in range(25):
        chat.say(f"Crate {n} holds the walnuts of row {n * 7}")
        memory.put(f"Inventory sheet {n}")
    page.goto("/search")
    page.get_by_role("link", name="Show more").click()
    expect(page.locator("#row-21")).to_be_in_viewport()

    page.goto("/conversation?id=long")
    page.evaluate("scrollTo(0, 1e6)")
    late = page.locator(".said").filter(has_text="Crate 23 ")
    late.get_by_title("Open this message").click()
    expect(page.locator(".statement")).to_contain_text("Crate 23")
    page.go_back()
    expect(late).to_be_in_viewport()

    page.goto("/person?id=user")
    press(row(page, "electric kiln"), "Forget…")
    press(page, "Forget")
    expect(page.get_by_role("status")).to_contain_text("Forgotten.")
    methods = []
    page.on("request", lambda request: methods.append(request.method))
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("You")
    assert set(methods) <= {"GET"}  # The form is not sent again.

    expect(page.get_by_label("A new fact")).not_to_be_in_viewport()
    page.get_by_label("A new fact").fill("Keeps bees")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved.")
    expect(page.get_by_label("A new fact")).to_be_in_viewport()
