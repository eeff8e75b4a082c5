"""The mirror of MEMORY.md and USER.md."""

import pytest


@pytest.fixture
def write(home):
    def write(*entries, file="MEMORY.md", encoding="utf-8"):
        home.memories.mkdir(parents=True, exist_ok=True)
        (home.memories / file).write_text("\n§\n".join(entries), encoding=encoding)

    return write


def mirrored(memory):
    return sorted(fact["content"] for fact in memory.run("facts"))


@pytest.mark.parametrize("with_files", [True, False])
def test_the_mirror_follows_add_replace_and_remove(chats, memory, write, with_files):
    provider = chats.terminal().provider
    steps = [
        ("add", "Van is red", "", ["Van is red"]),
        ("replace", "Van is grey", "red", ["Van is grey"]),
        ("remove", "", "grey", []),
    ]
    for action, content, old, entries in steps:
        if with_files:
            write(*entries)
        provider.on_memory_write(action, "memory", content, {"old_text": old})
        assert mirrored(memory) == entries

    (last,) = memory.run("facts", status="all")
    assert [v.text for v in memory.explain(last["ref"]).versions] == [
        "Van is red",
        "Van is grey",
        "Van is grey",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_mirror_follows_an_edit_by_hand(chats, memory, write, encoding):
    write("Van is red", "See § 4 of the lease")
    chat = chats.terminal()

    write("Café opens at 8", "See § 4 of the lease", encoding=encoding)
    chat.say("Hello")

    assert mirrored(memory) == ["Café opens at 8", "See § 4 of the lease"]


def test_an_entry_belongs_to_the_conversation_that_wrote_it(chats, write):
    writer = chats.direct("1001")
    write("Locker is 62", file="USER.md")
    writer.provider.on_memory_write("add", "user", "Locker is 62")

    assert chats.direct("1001").search("locker") == ["Locker is 62"]
    assert chats.terminal().search("locker") == chats.direct("1002").search("locker") == []


def test_an_entry_is_injected_only_while_the_prompt_lacks_it(chats, write, memory):
    write("The van is red")
    chat = chats.terminal()
    write("The van is red", "The trailer is blue")

    assert chat.say("What colour is the van?") == ""
    assert "trailer is blue" in chat.say("What colour is the trailer?")
    assert "red" not in memory.context("Is the van red?", peer="user").text


def test_a_forgotten_entry_stays_so_until_it_is_written_anew(chats, write, memory, tmp_path):
    memory.backup(tmp_path / "before.db")
    write("Collects stamps", file="USER.md")
    chats.terminal()

    forgotten = memory.forget("collects stamps", apply=True)
    write("Collects stamps", "Rides a tandem", file="USER.md")
    chats.terminal()
    assert mirrored(memory) == ["Rides a tandem"]
    assert "USER.md" in " ".join(forgotten.out_of_reach)

    memory.restore(tmp_path / "before.db", apply=True)
    chats.terminal()
    assert mirrored(memory) == ["Rides a tandem"]

    for entries in (["Rides a tandem"], ["Rides a tandem", "Collects stamps"]):
        write(*entries, file="USER.md")
        chats.terminal()
    assert mirrored(memory) == ["Collects stamps", "Rides a tandem"]


def test_a_report_that_comes_after_another_chat_saw_the_file_still_files_the_entry(
    chats, memory, write
):
    guest, owner = chats.direct("1001"), chats.terminal()
    write("Keeps newts", file="USER.md")
    owner.say("Hello")

    guest.provider.on_memory_write("add", "user", "Keeps newts")

    assert guest.search("newts") == ["Keeps newts"]
    assert owner.search("newts") == []


ERASED, KEPT = "Sees Dr Müller for gout", "Rides to the café"


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda data: data + b"\xe9", [KEPT + "\ufffd"]),
        (lambda data: b"\xef\xbb\xbf" + data + b"\xe9", [KEPT + "\ufffd"]),
        (lambda data: data.replace(b"gout", b"gout\xe9"), [KEPT]),
        (lambda data: data.replace(b"gout", b"g\xe9ut"), [KEPT]),
        (lambda data: data.replace(b"\xc2\xa7", b"\xc2\xa7\xe9"), [KEPT]),
        (lambda data: data.replace(b"\n\xc2", b"\xe9\xc2"), []),
        (lambda data: data.decode().encode("cp1252"), []),
    ],
    ids=["other entry", "bom", "after it", "in it", "separator", "line end", "saved as cp1252"],
)
def test_a_stray_byte_does_not_bring_back_an_erased_entry(chats, write, memory, home, damage, left):
    write(ERASED, KEPT, file="USER.md")
    chats.terminal()
    memory.forget(ERASED, apply=True)
    file = home.memories / "USER.md"
    intact = file.read_bytes()

    file.write_bytes(damage(intact))
    chats.terminal()
    assert mirrored(memory) == left

    file.write_bytes(intact)
    chats.terminal()
    assert mirrored(memory) == [KEPT]
