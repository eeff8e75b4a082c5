"""Versions, parents and typed search, through the Python API."""

import pytest

from deltos import Memory, errors


def test_a_write_needs_the_current_version_and_a_retry_is_harmless(memory):
    first = memory.put("Opens at 9", name="hours")
    second = memory.put("Opens at 10", name="hours", expected_version=first.ref.version)
    retry = memory.put("Opens at 10", name="hours", expected_version=first.ref.version)

    assert (retry.ref, retry.idempotent, retry.epoch) == (second.ref, True, second.epoch)
    for stale in (first.ref.version, None):
        with pytest.raises(errors.VersionConflict):
            memory.put("Opens at 11", name="hours", expected_version=stale)
    assert memory.read(first.ref).reason == "version_not_current"
    assert memory.read("hours").text == "Opens at 10"


@pytest.mark.parametrize(
    ("relation", "survives"),
    [("derives", False), ("indexes", False), ("cites", True), ("navigates", True)],
)
@pytest.mark.parametrize("how", ["correct", "retract", "forget"])
def test_only_strong_parents_pass_invalidity_on(memory, relation, survives, how):
    source = memory.put("The source").ref
    child = memory.put("The child", **{relation: [source]}).ref
    grandchild = memory.put("The grandchild", derives=[child]).ref

    {
        "correct": lambda: memory.correct(source, "Another"),
        "retract": lambda: memory.retract(source),
        "forget": lambda: memory.forget(source, apply=True),
    }[how]()

    assert [memory.read(ref).allowed for ref in (child, grandchild)] == [survives] * 2
    assert bool(memory.recall("grandchild").items) == survives
    with pytest.raises(errors.SourceRevoked if how == "forget" else errors.StaleParent):
        memory.put("Too late", derives=[source])


def test_undoing_a_correction_brings_back_what_was_derived(memory):
    source = memory.put("Opens at 9").ref
    child = memory.put("Be there by 9", derives=[source]).ref
    corrected = memory.correct(source, "Opens at 10")
    assert corrected.stopped == [child]

    memory.undo(corrected.changeset, apply=True)

    assert memory.read(child).allowed and memory.read(source.record).text == "Opens at 9"
    assert [entry.action for entry in memory.history(source)] == ["undo", "correct", "put"]


def test_an_undo_is_refused_once_the_record_has_moved_on(memory):
    first = memory.correct(memory.put("One").ref, "Two")
    memory.correct(first.ref, "Three")

    with pytest.raises(errors.Conflict, match="later change"):
        memory.undo(first.changeset, apply=True)


def test_each_bad_write_has_its_own_error_and_changes_nothing(memory):
    a = memory.put("A", name="a").ref
    b = memory.put("B", name="b", derives=[a]).ref
    far = memory.put("Far", workspace="elsewhere").ref
    memory.forget(memory.put("Gone", name="gone").ref, apply=True, event_id="once")
    memory.run("peer add", id="ada")
    private = memory.put("Private", peer="ada").ref
    before = memory.history()

    for error, attempt in {
        errors.DependencyCycle: lambda: memory.put("A2", name="a", expected_version=a, derives=[b]),
        errors.ScopeMismatch: lambda: memory.put("C", derives=[far]),
        errors.UnknownRef: lambda: memory.put("C", derives=["default/a@nosuchversion"]),
        errors.KindConflict: lambda: memory.put("A2", name="a", expected_version=a, kind="task"),
        errors.StaleEpoch: lambda: memory.put("C", expected_epoch=0),
        errors.SourceRevoked: lambda: memory.put("Again", name="gone"),
        errors.EventConflict: lambda: memory.forget(a, apply=True, event_id="once"),
        errors.AudienceTooWide: lambda: memory.put("C", derives=[private], audience="everyone"),
        errors.AliasConflict: lambda: memory.put("C", derives=[a], cites=[a]),
        errors.InvalidInput: lambda: memory.put("é" * 600_000),
    }.items():
        with pytest.raises(error):
            attempt()
    assert memory.forget("gone", apply=True, event_id="once").count == 0
    assert memory.history() == before


def test_workspaces_are_apart_and_names_may_hold_any_character(memory):
    name = "a/b @c %20 é"
    here, there = (
        memory.put(f"In {where}", name=name, workspace=where).ref for where in ("x/y", "z")
    )

    assert (here.workspace, here.record) == ("x/y", name)
    assert memory.read(here).text == "In x/y"
    assert memory.read(here, workspace="z").reason == "unknown_ref"
    assert [item.ref for item in memory.recall("z x y", workspace="z").items] == [there]
    assert memory.recall("z x y").items == []


def excluded(found):
    return {exclusion.ref.record: exclusion.reason for exclusion in found.exclusions}


def test_typed_search_reports_every_exclusion(memory):
    memory.put("Kiln: fire slowly", name="ok", kind="procedure", preconditions={"lit": True})
    memory.put("Kiln: old rule", name="old", kind="procedure", valid_until="2030-01-01T00:00:00Z")
    memory.put("Kiln: counts", name="int", kind="procedure", preconditions={"lit": 1})
    memory.put("Kiln: a note", name="note")
    memory.put("Kiln: " + "very long " * 50, name="long", kind="procedure")
    source = memory.put("A source").ref
    memory.put("Kiln: derived", name="stale", kind="procedure", derives=[source])
    memory.correct(source, "Another source")
    memory.run("peer add", id="ada")
    memory.put("Kiln: private", name="hidden", kind="procedure", peer="ada")

    found = memory.search(
        "kiln",
        peer="user",
        as_of="2030-01-01T00:00:00Z",
        conditions={"lit": True},
        kinds=["procedure"],
        max_context_chars=100,
    )

    assert (found.context, found.complete, found.coverage.candidate_count) == (
        "Kiln: fire slowly",
        True,
        6,
    )
    assert excluded(found) == {
        "old": "outside_declared_valid_time",
        "int": "precondition_unknown_or_false",
        "note": "evidence_kind_filtered",
        "long": "context_budget",
        "stale": "version_not_current",
    }


def test_typed_search_counts_refs_in_its_budget_and_labels_a_hypothesis(memory):
    ref = memory.put("It is the gutter", name="leak", kind="hypothesis", aliases=["Case 7"]).ref
    exact = f'{{"record":"leak","version":"{ref.version}","workspace":"default"}}'
    expected = f"Hypothesis: It is the gutter (ref: {exact})"

    def context(query, room):
        return memory.search(query, with_refs=True, max_context_chars=room).context

    assert context("CASE 7", len(expected)) == context("leak", 2000) == expected
    assert context("case 7", len(expected) - 1) == ""


def test_confidence_is_never_ranked_on(memory):
    for colour, confidence in (("red", 0.1), ("tan", 0.9)):
        memory.put(f"The van is {colour}", confidence=confidence)

    assert len({item.score for item in memory.search("van").items}) == 1


@pytest.mark.parametrize("source", ["trace", "feedback"])
def test_a_lesson_is_recalled_elsewhere_and_goes_with_either_source(memory, home, source):
    learned = memory.learn(
        "Stop the workers before a migration", trace="Migrated live", feedback="Deadlock"
    )

    with Memory.open(home.store) as other:
        assert [item.ref for item in other.recall("migrating with workers").items] == [
            learned.lesson
        ]
        memory.forget(getattr(learned, source), apply=True)
        assert other.recall("migrating with workers").items == []


def test_explain_traces_both_ways(chats, memory):
    chat = chats.direct("1001")
    chat.begin("I keep bees")
    fact = chat.tool("memory_conclude", content="Keeps bees")["fact"]
    chat.tool("memory_profile", action="set", card=["Keeps bees"])
    chat.end()

    traced = memory.explain(fact["id"])

    assert [(r.version.text, r.version.author) for r in traced.parents] == [
        ("I keep bees", "telegram-1001")
    ]
    assert [r.version.kind for r in traced.dependents] == ["card"]
    assert [r.depth for r in memory.explain("1").dependents] == [1, 2]
    assert traced.shown_in == [chat.session]


def test_a_link_between_people_can_be_undone(memory):
    for peer in ("ada", "bo"):
        memory.run("peer add", id=peer)
        memory.remember(f"Is called {peer}", peer=peer)
    before = memory.run("peers"), memory.run("facts")
    memory.run("alias add", alias="bo", peer="ada")
    assert len(memory.run("facts", peer="ada")) == 2

    memory.undo(memory.history()[0].id, apply=True)

    assert (memory.run("peers"), memory.run("facts")) == before
