"""The inspector without a browser, which is also how it works without its script."""

import html
import json
import re
import shlex
import time
from datetime import UTC, datetime, timedelta

import pytest

from deltos.interfaces.http.server import LINK_SECONDS
from deltos.interfaces.inspector.actions import ACTIONS
from deltos.interfaces.inspector.pages import PAGES
from deltos.model.people import OPERATOR
from deltos.operations import transcripts
from deltos.store import curation_state, impressions
from deltos.store.changeset import ChangeMeta


@pytest.fixture
def browser(served):
    client = served.client()
    client.headers["origin"] = served.url
    client.follow_redirects = True
    client.get(served.link).raise_for_status()
    return client


def words(response):
    """What the page says."""
    main = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", main)).split())


def confirm(browser, preview, **ticked):
    form = re.search(r'confirm" method="post" action="(.*?)">(.*?)</form>', preview.text, re.DOTALL)
    fields = {}
    for name, value in re.findall(r'name="(.*?)" value="(.*?)"', form[2]):
        fields.setdefault(name, []).append(html.unescape(value))
    return browser.post(form[1], data=fields | ticked).raise_for_status()


def undo_from_receipt(browser, page):
    change = re.search(r'name="changeset" value="(.*?)">Undo<', page.text)[1]
    return confirm(browser, browser.post("/do/undo", data={"changeset": change}))


def import_days(memory, tmp_path, moments):
    lines = [
        {"id": str(n), "session": f"s{n}", "author": "user", "role": "user", "text": f"Line {n}"}
        | {"at": moment.isoformat()}
        for n, moment in enumerate(moments)
    ]
    (tmp_path / "talk.jsonl").write_text("\n".join(map(json.dumps, lines)))
    memory.run("import jsonl", file=tmp_path / "talk.jsonl", apply=True)


def test_nothing_is_shown_or_done_without_signing_in(served):
    stranger = served.client()
    stranger.headers["origin"] = served.url
    assert stranger.get("/signin?code=wrong").cookies == {}
    for path in [*(page.path for page in PAGES), "/nothing"]:
        response = stranger.get(path)
        assert response.status_code == 401
        assert "Sign in" in words(response)
        assert "default-src 'none'" in response.headers["content-security-policy"]
    assert {stranger.post(f"/do/{action.name}").status_code for action in ACTIONS} == {401}


def test_the_link_ends_after_an_hour_and_a_cookie_with_its_token(served, memory, monkeypatch):
    visitor = served.client()
    later = time.time() + LINK_SECONDS
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        assert visitor.get(served.link, follow_redirects=True).status_code == 401
    visitor.post("/signin", data={"token": memory.run("token add", name="phone")["token"]})
    assert visitor.get("/").status_code == 200
    assert visitor.get("/v1/status").status_code == 401
    memory.run("token revoke", name="phone")
    assert visitor.get("/").status_code == 401


def test_another_site_cannot_use_the_cookie(browser, memory):
    form = {"content": "Planted", "back": "//other.example"}
    elsewhere = {"origin": "https://other.example"}
    assert browser.post("/do/remember", data=form, headers=elsewhere).status_code == 403
    unsigned = browser.build_request("POST", "/do/remember", data=form)
    del unsigned.headers["origin"]
    assert browser.send(unsigned).status_code == 403
    assert browser.get("/do/remember", params=form).status_code == 404
    assert memory.run("facts") == []
    own = browser.post("/do/remember", data=form, follow_redirects=False)
    assert own.headers["location"].startswith("/?done=remember")


def test_an_empty_store_has_pages_and_a_bad_address_names_its_fault(browser):
    for path in "/ /search /prompt /turns /people /conversations /review /timeline".split():
        assert browser.get(path).status_code == 200, path
    for address, status, cause in [
        ("/memories/nothing", 404, "No memory has the ref"),
        ("/person?id=nobody", 404, "No peer or alias"),
        ("/conversation", 422, "Field required"),
        ("/search?limit=many", 422, "valid integer"),
        ("/timeline?before=" + "9" * 30, 422, "less than"),
    ]:
        response = browser.get(address)
        assert (response.status_code, cause in words(response)) == (status, True), address
    assert "Nothing was selected" in words(browser.post("/do/approve"))
    assert browser.post("/do/remember", content=b"content=%ff").status_code == 400


def test_a_damaged_store_is_named_on_every_page(home, memory, serve):
    memory.close()
    home.store.write_bytes(b"\0" * 4096)
    served = serve()
    for page in PAGES:
        named = {"id": "user"} if "id" in page.params.model_fields else {}
        response = served.http.get(page.path, params=named)
        assert (response.status_code, "deltos restore" in words(response)) == (503, True), page.path


def test_the_prompt_page_shows_the_exact_block_and_a_reason_for_each_line(browser, memory, chats):
    chats.direct("1001", "Ana").say("The kiln fires on Fridays")
    chats.group("-100", "1001", "Ana").say("The kiln is in the yard")
    memory.run("card set", peer="telegram:1001", card=["Is a potter"])
    for where, said in [({}, "Fridays"), ({"chat": "telegram:-100"}, "yard")]:
        asked = {"peer": "telegram:1001", **where}
        page = browser.get("/prompt", params={"q": "When does the kiln fire, and where?", **asked})
        shown = re.search(r'<pre class="block">(.*?)</pre>', page.text, re.DOTALL)[1]
        block = memory.context("When does the kiln fire, and where?", **asked).text
        assert html.unescape(re.sub("<[^>]*>", "", shown)) == block
        assert said in block
        assert re.search(r"It matches “kiln”", words(page))
        assert ("on the speaker's card" in words(page)) == (not where)


def test_accounts_are_linked_after_a_preview_and_unlinked(browser, memory, chats, store):
    chats.direct("1001", "Ana").say("The kiln fires on Fridays")
    link = {"alias": "telegram:1001", "peer": "user", "back": "/person?id=user"}
    assert "Unlink" not in words(browser.get("/person?id=telegram:1001"))
    preview = browser.post("/do/link", data=link)
    assert "NowAna ThenYou" in words(preview)
    assert not memory.recall("kiln", peer="user").items
    assert re.search("telegram:1001.*Unlink", words(confirm(browser, preview)))
    assert memory.recall("kiln", peer="user").items
    preview = browser.post("/do/unlink", data={"alias": "telegram:1001"})
    assert memory.recall("kiln", peer="user").items
    assert "Unlinked. Undo" in words(confirm(browser, preview))
    assert not memory.recall("kiln", peer="user").items

    with store.write(ChangeMeta("test", "ask")) as change:
        curation_state.add_question(change, "telegram:1001", "user")
    assert "the same person as" in words(browser.get("/people"))
    preview = browser.post("/do/merge", data={"ids": memory.run("questions")[0]["id"]})
    assert "With it go1 message" in words(preview)
    assert not memory.recall("kiln", peer="user").items
    linked = confirm(browser, preview)
    assert memory.recall("kiln", peer="user").items
    undo_from_receipt(browser, linked)
    assert not memory.recall("kiln", peer="user").items


def test_retracting_and_sharing_wait_for_confirmation(browser, memory):
    ref = memory.remember("The kiln fires on Fridays").ref
    page = f"/memories/{ref.version}"
    preview = browser.post("/do/share", data={"ref": ref, "audience": "everyone", "back": page})
    assert "NowOnly you ThenEveryone" in words(preview)
    assert memory.run("facts")[0]["audience"] == "person:user"
    assert "Who may knowEveryone" in words(confirm(browser, preview))
    shared = memory.run("facts")[0]["ref"]
    preview = browser.post("/do/retract", data={"ref": shared, "dry_run": "false"})
    assert memory.read(shared).allowed
    assert "Retracted as untrue" in words(confirm(browser, preview))
    assert memory.run("facts") == []


def test_a_preview_that_is_overtaken_is_refused(browser, memory):
    ref = memory.remember("Standup is at 9").ref
    memory.correct(ref, "Standup is at 10")
    late = browser.post("/do/correct", data={"ref": ref, "text": "At 11", "confirmed": "yes"})
    assert late.status_code == 409
    assert memory.run("facts")[0]["content"] == "Standup is at 10"


def test_an_import_is_one_row_of_the_timeline_and_is_undone_whole(
    browser, memory, tmp_path, monkeypatch
):
    monkeypatch.setattr("deltos.store.store._BATCH_SECONDS", 0)
    import_days(memory, tmp_path, [datetime(2030, 1, 1, tzinfo=UTC)] * 9)
    assert len(memory.history()) > 1
    page = browser.get("/timeline")
    (run,) = re.findall(r'name="changeset" value="(.*?)"', page.text)
    confirm(browser, browser.post("/do/undo", data={"changeset": run}))
    assert memory.run("messages") == []


def test_activity_counts_what_can_be_recalled_by_when_it_was_said(browser, memory, tmp_path):
    noon = datetime(2021, 3, 10, 12).astimezone()
    import_days(memory, tmp_path, [noon, noon, noon - timedelta(days=1), noon - timedelta(days=60)])

    def latest(unit):
        periods = transcripts.activity(memory._ctx, by=unit).periods
        return [(each.first.day, each.messages) for each in periods[-3:]]

    assert latest("day") == [(8, 0), (9, 1), (10, 2)]
    assert latest("week") == [(22, 0), (1, 0), (8, 3)]
    memory.forget(session="s0", apply=True)
    assert latest("day")[-1] == (10, 1)


def test_a_fact_is_ended_after_a_preview_and_the_persons_page_shows_the_change(browser, memory):
    ref = memory.remember("Lives in Paris").ref
    assert 'action="/do/end"' in browser.get(f"/memories/{ref.version}").text

    form = {"ref": ref, "on": "2021-06-15", "since": "", "then": "Lives in Lisbon"}
    preview = browser.post("/do/end", data=form)
    assert "Lives in Lisbon" in words(preview)
    assert [fact["content"] for fact in memory.run("facts")] == ["Lives in Paris"]
    assert "Ended." in words(confirm(browser, preview))

    for address in ("/person?id=user", f"/memories/{ref.version}"):
        changes = re.split("What has changed|How it changed", words(browser.get(address)))[1]
        assert re.match(r" ?Lives in Lisbon nowsince .*?2021 Lives in Paris pastuntil", changes)


def test_pages_show_the_users_days(browser, memory, cli, tmp_path):
    import_days(memory, tmp_path, [datetime(2021, 3, 11, 2, 30, tzinfo=UTC)])
    cli.json("config", "timezone", "America/Los_Angeles")

    page = browser.get("/conversations").text

    assert "10 Mar 2021, 18:30" in page and "11 Mar 2021" not in page


def test_a_preview_counts_what_it_does_not_list(browser, memory, chats):
    chat = chats.direct("1001", "Ana", session="hers")
    for n in range(28):
        chat.say(f"Crate {n} is full")
    preview = words(browser.post("/do/forget", data={"session": "hers"}))
    assert "Forget 56 memories?" in preview and "And 6 more" in preview
    assert preview.count("Ana's") == 50


@pytest.mark.parametrize("target", [{"session": "first"}, {"session": "first", "last": "1"}])
def test_what_is_doubtful_stays_unless_it_is_ticked(browser, memory, chats, target):
    chats.terminal(session="first").say("My sister Maren is moving to Tromso for a nursing job")
    chats.terminal(session="second").say("Any news?", "Maren may like Tromso in the winter.")
    preview = browser.post("/do/forget", data=target)
    going, _, staying = words(preview).partition("These stay, unless you tick them")
    assert "in the winter" in staying and "in the winter" not in going

    (ticked,) = re.findall(r'name="add" value="(.*?)"', preview.text)
    again = confirm(browser, preview, add=ticked)
    assert "Forget 3 memories?" in words(again)
    assert len(memory.run("messages")) == 4
    assert "Forgotten." in words(confirm(browser, again))
    assert [each["content"] for each in memory.run("messages")] == ["Any news?"]


def test_a_forgetting_that_has_grown_since_its_preview_is_shown_again(browser, memory, chats):
    chat = chats.terminal(session="s")
    chat.say("The kiln fires on Fridays")
    preview = browser.post("/do/forget", data={"session": "s", "last": "1"})
    chat.say("Load the shelves on Thursday")
    again = words(confirm(browser, preview))
    assert "Nothing was forgotten" in again and "Load the shelves" in again
    assert len(memory.run("messages")) == 4


def test_bulk_approval_passes_over_a_row_that_was_decided_meanwhile(browser, memory, propose):
    ids = [propose(f"Likes {drink}").version for drink in ("cocoa", "cider", "kefir")]
    memory.run("reject", ids=[ids[1]])
    page = browser.post("/do/approve", data={"ids": ids, "back": "/review"})
    assert "Approved. 1 row had been decided or changed meanwhile" in words(page)
    assert {fact["content"] for fact in memory.run("facts")} == {"Likes cocoa", "Likes kefir"}


def test_the_undo_of_an_import_says_that_it_is_final(browser, memory, tmp_path):
    import_days(memory, tmp_path, [datetime(2030, 1, 1, tzinfo=UTC)] * 3)
    (run,) = re.findall(r'name="changeset" value="(.*?)"', browser.get("/timeline").text)
    preview = browser.post("/do/undo", data={"changeset": run})
    assert "Imported 3 messages: yours" in words(preview)
    assert "cannot be reversed" in words(preview)
    for page in (confirm(browser, preview), browser.get("/timeline")):
        assert 'name="changeset"' not in page.text


def test_without_a_store_every_page_welcomes_and_its_command_works(serve, tmp_path, cli):
    served = serve(tmp_path / "my notes" / "memory.db")
    for page in PAGES:
        response = served.http.get(page.path)
        assert (response.status_code, "Welcome" in words(response)) == (200, True), page.path
    command = html.unescape(re.search(r'class="fix">(.*?)<', response.text)[1])
    cli(*shlex.split(command)[1:])
    assert "Prefers short answers" in words(served.http.get("/"))


def test_a_turn_that_is_stored_after_the_next_began_keeps_its_own_block(browser, memory, chats):
    chats.terminal().say("I lock my bicycle behind the bakery")
    chat = chats.terminal()
    chat.begin("Where do I lock my bicycle?")
    chat.begin("thanks")
    chat.provider.sync_turn("Where do I lock my bicycle?", "By the bakery.")
    chat.provider.sync_turn("thanks", "Welcome.")
    assert re.search(r"You: Where do I lock.*\d+ characters added", words(browser.get("/turns")))


def test_a_turn_that_two_threads_save_is_counted_once(store):
    given = impressions.Injection("s", 0, datetime(2030, 1, 1, tzinfo=UTC), 300, 120, [])
    for _ in range(2):
        with store.write(ChangeMeta("capture", "turn")) as change:
            impressions.save_injections(change, [given])
    with store.read(OPERATOR) as gate:
        assert impressions.cost(gate) == (1, 1, 300)
        assert impressions.allowance_spent(gate, "s") == 120
