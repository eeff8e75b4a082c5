"""The inspector in Chromium, with markup in everything that is stored."""

import json
from urllib.parse import urlencode

from deltos.interfaces.inspector.pages import PAGES
from deltos.model.records import Status
from deltos.store import curation_state
from deltos.store.changeset import ChangeMeta
from tests.support.doors import TOKEN, press

MARKUP = """<b id="stored">&amp;</b>"'></textarea><img src=x onerror="alert(1)">{{7*7}}"""


def test_the_link_signs_in_and_leaves_no_secret_behind(page, served, expect):
    assert page.url == f"{served.url}/"
    expect(page.get_by_role("heading", level=1)).to_have_text("Welcome to Deltos")
    assert page.evaluate("document.cookie") == ""
    assert TOKEN not in json.dumps(page.context.cookies()) + page.content()
    press(page, "Sign out")
    page.goto(served.link)
    expect(page.locator(".notice")).to_contain_text("That link has been used already")
    assert "code=" not in page.url
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.locator(".notice")).to_have_text("That is not the operator's token.")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    expect(page).to_have_url(f"{served.url}/")


def test_search_correct_undo_forget_and_erase(page, memory, chats, home, expect):
    old, new = f"The kiln fires on Fridays {MARKUP}", f"The kiln fires\non Mondays {MARKUP}"
    chat = chats.terminal()
    chat.begin("I light the oven at the end of the week")
    ref = chat.tool("memory_conclude", content=old)["fact"]["ref"]
    chat.end()
    memory.put("Load the shelves on Thursday", derives=[ref])

    def served_facts():
        return [fact["content"] for fact in memory.run("facts")]

    page.goto("/search")
    page.get_by_label("What to look for").fill("kiln")
    expect(page.locator("mark")).to_have_text("kiln")
    page.get_by_role("link", name=old).click()
    expect(page.locator(".statement")).to_have_text(old)
    expect(page.locator(".tree.up")).to_contain_text("I light the oven")
    expect(page.locator(".tree.down")).to_contain_text("Load the shelves")

    press(page, "Correct…")
    expect(page.get_by_label("What is true instead?")).to_have_value(old)
    page.get_by_label("What is true instead?").fill(new)
    press(page, "Preview")
    expect(page.locator("ins")).to_have_text(new)
    expect(page.locator("main")).to_contain_text("Load the shelves")
    assert served_facts() == [old]
    press(page, "Correct")
    expect(page.get_by_role("status")).to_contain_text("Corrected.")
    assert served_facts() == [new]

    page.get_by_role("link", name="Timeline").click()
    press(page, "Undo…")
    expect(page.locator("main")).to_contain_text(old)
    assert served_facts() == [new]
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Undone.")
    assert served_facts() == [old]

    page.goto(f"/memories/{memory.run('facts')[0]['id']}")
    press(page, "Forget…")
    expect(page.locator("main")).to_contain_text("I light the oven")
    assert served_facts() == [old]
    press(page, "Forget")
    expect(page.locator(".statement")).to_have_text("This was forgotten.")
    assert "kiln" not in page.content()
    assert memory.recall("kiln oven shelves").items == []

    press(page, "Erase…")
    press(page, "Erase for good")
    expect(page.locator(".statement")).to_have_text("This was erased.")
    assert b"Fridays" not in home.store.read_bytes()


def test_review_singly_in_bulk_and_by_keyboard(page, memory, propose, expect):
    propose(f"Likes tea {MARKUP}", Status.PENDING)
    for drink in ("cocoa", "cider", "kefir", "lassi"):
        propose(f"Likes {drink}")

    def approved():
        return sorted(fact["content"][6:9] for fact in memory.run("facts"))

    page.keyboard.press("6")
    expect(page.locator(".badge")).to_have_text("5")
    expect(page.get_by_role("button", name="Approve selected")).to_be_disabled()
    press(page, "Approve")
    expect(page.locator(".badge")).to_have_text("4")
    assert approved() == ["tea"]
    page.wait_for_load_state()
    for key in ("j", "Space", "j", "j", "Space"):
        page.keyboard.press(key)
    press(page, "Approve selected")
    expect(page.locator(".badge")).to_have_text("2")
    assert approved() == ["coc", "kef", "tea"]
    page.wait_for_load_state()
    page.get_by_label("Select all").check()
    press(page, "Reject selected")
    expect(page.locator("main")).to_contain_text("Nothing waits for you")
    press(page, "Undo")
    expect(page.get_by_role("heading", level=1)).to_have_text("Undo this change?")
    press(page, "Undo")
    expect(page.locator(".badge")).to_have_text("2")


def test_a_conversation_scrolls_both_ways_from_any_message(page, memory, tmp_path, expect):
    at = "2030-01-01T00:00:00Z"
    lines = [
        {
            "id": f"m{n}",
            "session": "s",
            "author": "user",
            "role": "user",
            "at": at,
            "text": f"n{n}x",
        }
        for n in range(110)
    ]
    (tmp_path / "talk.jsonl").write_text("\n".join(map(json.dumps, lines)))
    memory.run("import jsonl", file=tmp_path / "talk.jsonl", apply=True)
    page.goto("/search?q=n55x")
    page.get_by_role("link", name="n55x").click()
    expect(page.locator("#here .bubble")).to_have_text("n55x")
    expect(page.locator("#here")).to_be_in_viewport()
    page.wait_for_load_state()
    for end, scroll in (("earlier", "scrollTo(0, 0)"), ("later", "scrollTo(0, 1e6)")):
        page.evaluate(scroll)
        expect(page.locator(f"[data-more={end}]")).to_have_count(0)
    assert page.locator(".bubble").all_inner_texts() == [line["text"] for line in lines]


def test_every_page_keeps_markup_as_text_and_fits_a_phone(page, memory, chats, store, propose):
    wide = MARKUP + "w" * 150
    chat = chats.group(wide, wide, wide, session=wide)
    chat.begin(f"The kiln is lit {wide}")
    ref = chat.tool("memory_conclude", content=f"Lit the kiln {wide}", kind=wide)["fact"]["ref"]
    chat.tool("memory_profile", action="set", card=[wide])
    chat.end(wide)
    corrected = memory.correct(ref, f"Fired the kiln {wide}", reason=wide).ref
    memory.put(wide, derives=[corrected])
    memory.remember(wide)
    propose(wide)
    handle = next(each["alias"] for each in memory.run("aliases") if wide in each["alias"])
    with store.write(ChangeMeta("test", "ask")) as change:
        curation_state.add_question(change, handle, "user")
    queries = {
        "/search": {"q": f"kiln {wide}"},
        "/prompt": {"q": "kiln", "peer": handle, "chat": f"telegram:{wide}"},
        "/person": {"id": handle},
        "/conversation": {"id": wide},
    }
    page.set_viewport_size({"width": 360, "height": 740})
    chats.group(wide, wide, wide, session="again").say(f"When is the kiln lit? {wide}")
    for each in PAGES:
        path = each.path.format(ref=corrected.version)
        assert page.goto(f"{path}?{urlencode(queries.get(path, {}))}").status == 200, path
        assert '<b id="stored">&amp;</b>' in page.locator("main").inner_text(), path
        assert page.locator("#stored, main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_theme_follows_the_system_until_it_is_switched(page):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    page.emulate_media(color_scheme="dark")
    assert is_dark()
    press(page, "Switch between light and dark")
    page.reload()
    assert not is_dark()


def test_pin_unpin_and_dismiss_lines_of_a_profile(page, memory, chats, expect):
    chats.terminal().say("I am allergic to peanuts. Never use emojis in your replies.")
    memory.remember(
        f"Owns a kiln {MARKUP}", applies_to=["pottery", "salt &amp; glaze"], importance=1
    )

    def press_beside(text, name):
        row = page.locator("#profile li, #rest li").filter(has_text=text)
        row.get_by_role("button", name=name, exact=True).click()

    def pinned():
        return [line["text"] for line in memory.run("profile") if line["pinned"]]

    page.goto("/person?id=user")
    press_beside("emojis", "Dismiss")
    expect(page.get_by_role("status")).to_contain_text("Dismissed.")
    expect(page.locator("main > .columns > div").first).not_to_contain_text("emojis")
    press_beside("peanuts", "Pin")
    expect(page.get_by_role("status")).to_contain_text("Pinned.")
    [line] = pinned()
    assert "peanuts" in line and "emojis" not in line
    press_beside("peanuts", "Unpin")
    expect(page.get_by_role("status")).to_contain_text("Deltos decides")
    assert pinned() == []

    page.get_by_role("link", name="Owns a kiln").first.click()
    expect(page.locator(".pairs.card")).to_contain_text("pottery, salt &amp; glaze")
    press(page, "Pin")
    expect(page.locator(".pairs.card")).to_contain_text("Pinned")
    assert pinned() == [f"Owns a kiln {MARKUP}"]

    assert memory.run("status")["counts"]["typed_records"] == 0
    for path in ("/", "/search", "/search?kind=feedback", "/conversation?id=session-1"):
        assert page.goto(path).status == 200
        assert "Dismissed" not in page.content(), path
    page.goto("/timeline")
    change = page.locator(".change").filter(has_text="Dismissed from a profile")
    expect(change.locator(".gave")).to_contain_text("Never use emojis")
    change.get_by_role("button", name="Undo…").click()
    press(page, "Undo")
    expect(page.get_by_role("status")).to_contain_text("Undone.")
    page.goto("/person?id=user")
    expect(page.locator("#profile")).to_contain_text("emojis")


def test_the_prompt_page_explains_the_profile_and_what_bears_on_a_task(page, memory, chats, expect):
    chats.terminal().say("I am allergic to peanuts. Never use emojis in your replies.")
    fact = memory.remember("Owns a kiln", applies_to=["pottery", "glaze"])
    memory.run("profile dismiss", ref=fact.ref)

    page.goto("/prompt?q=Suggest+a+glaze+for+my+pottery")

    lines = page.locator("#answer .rows > li:not(.folded)")
    for text in ("peanuts", "emojis"):
        expect(page.locator(".folded")).to_contain_text(text)
    kiln = lines.filter(has_text="kiln")
    expect(kiln).to_contain_text("It was saved for requests about “glaze” and “pottery”.")
    expect(kiln.get_by_label("Scores")).to_have_count(0)
    page.get_by_label("Show scores").check()
    expect(kiln.get_by_label("Scores")).to_contain_text("+")


def test_a_forgotten_fact_s_page_shows_no_cue(page, memory):
    fact = memory.remember("Owns a kiln", applies_to=["pottery"])
    memory.forget(fact.ref, apply=True)
    assert page.goto(f"/memories/{fact.ref.version}").status == 200
    assert "pottery" not in page.content()
