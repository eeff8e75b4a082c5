import io
import json
import re
from hashlib import sha256
from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deltos import Delivery, Memory
from deltos.contrib.delivery.model import Unrenderable, WordContract
from deltos.contrib.delivery.renderer import LineLengths, choose_forms, count_words, languages


def test_a_fact_is_tied_to_its_source_and_to_its_place_in_the_body(delivery, fact, memory, manual):
    heat = fact(property="chaleur", value=1240, unit="°C", scope="grès", span=[21, 25])
    result = delivery.render({"language": "fr", "facts": [fact(), heat]})

    lines = [
        f"«Four 7» : «émail» = «céladon» [{manual.short}]",
        f"«Four 7» : «chaleur» = 1240 unité °C, portée «grès» [{manual.short}]",
    ]
    text = memory.read(manual).text
    assert (result.status, result.body, result.words) == ("ok", "\n".join(lines), 16)
    assert [result.body[slice(*s.output)] for s in result.segments] == lines
    assert [text[slice(*s.span)] for s in result.segments] == ["céladon", "1240"]
    assert [(s.fact_id, s.source) for s in result.segments] == [("f1", manual), ("f2", manual)]
    [citation] = result.citations
    assert citation.source_sha256 == sha256(text.encode()).hexdigest()
    assert memory.read(citation.label).ref == manual


@pytest.mark.parametrize(
    ("language", "form", "changes", "sentence"),
    [
        ("fr", "compact", {"polarity": "negative"}, "«Four 7» : «émail» ≠ «céladon»"),
        ("fr-CA", "expanded", {}, "Pour «Four 7», la propriété «émail» a pour valeur «céladon»."),
        (
            "fr",
            "expanded",
            {"polarity": "negative", "scope": "été"},
            "Dans la portée «été», pour «Four 7», la propriété «émail» n’a pas pour valeur "
            "«céladon».",
        ),
        ("en", "compact", {"value": {"type": "text", "value": "12"}}, "“Four 7”: “émail” = “12”"),
        (
            "EN",
            "expanded",
            {"value": {"type": "number", "value": "1.50"}, "unit": "kg"},
            "For “Four 7”, the property “émail” has the value 1.50 kg.",
        ),
        ("en", "compact", {"value": "{subject} {0}"}, "“Four 7”: “émail” = “{subject} {0}”"),
    ],
)
def test_the_templates(delivery, fact, manual, language, form, changes, sentence):
    request = {"language": language, "facts": [fact(**changes)], "contract": {"form": form}}
    assert delivery.render(request).body == f"{sentence} [{manual.short}]"


@pytest.mark.parametrize("language", languages())
def test_a_language_says_every_part_and_tells_yes_from_no(delivery, fact, language):
    bodies = set()
    for form, polarity, scope in product(
        ("compact", "expanded"), ("positive", "negative"), (None, "hiver")
    ):
        facts = [fact(polarity=polarity, scope=scope, unit="kg")]
        request = {"language": language, "facts": facts, "contract": {"form": form}}
        body = delivery.render(request).body
        assert all(part in body for part in ("Four 7", "émail", "céladon", "kg", scope or ""))
        bodies.add(body)
    assert len(bodies) == 8
    assert languages()[language].notices.keys() == languages()["en"].notices.keys()


def test_a_value_that_the_span_lacks_is_rendered_and_marked(delivery, fact):
    result = delivery.render({"facts": [fact(), fact(property="couleur", value="vert")]})
    assert [segment.verbatim for segment in result.segments] == [True, False]


def test_a_facts_hash_follows_its_content_and_not_its_spelling(delivery, fact, manual):
    def hashed(**changes):
        return delivery.render({"facts": [fact(**changes)]}).segments[0].fact_sha256

    assert hashed() == hashed(source="manual", id="other") == hashed(source=manual.short)
    assert hashed() != hashed(polarity="negative")


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"subject": " "}, "subject"),
        ({"subject": "a [b]"}, "subject"),
        ({"subject": "\ud800"}, "subject"),
        ({"property": "a» = «b"}, "property"),
        ({"property": "x" * 501}, "property"),
        ({"scope": "two\nlines"}, "scope"),
        ({"scope": "right\u202eleft"}, "scope"),
        ({"unit": "u" * 33}, "unit"),
        ({"value": True}, "value"),
        ({"value": None}, "value"),
        ({"value": float("nan")}, "value"),
        ({"value": {"type": "number", "value": "12 or so"}}, "value"),
        ({"source": ""}, "source"),
        ({"source": "default/nothing@abcdefgh"}, "source"),
        ({"source_sha256": "0" * 64}, "source_sha256"),
        ({"span": [5, 5]}, "span"),
        ({"span": [1, 2, 3]}, "span"),
        ({"span": [-1, 4]}, "span.start"),
        ({"span": [0, True]}, "span.end"),
        ({"span": [0, 5000]}, "span"),
        ({"span": {"start": 0, "end": 2, "text": "La"}}, "span.text"),
        ({"polarity": "maybe"}, "polarity"),
        ({"subjet": "Four 7"}, "subjet"),
    ],
)
def test_a_malformed_fact_names_its_field(delivery, fact, changes, field):
    result = delivery.render({"facts": [fact(property="other"), fact(**changes)]})
    assert (result.status, result.field) == ("invalid_request", f"facts.1.{field}")
    assert result.body is None


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"facts": []}, "facts"),
        ({"facts": "none"}, "facts"),
        ({"facts": [3]}, "facts.0"),
        ({"schema": "v2"}, "schema"),
        ({"plan": {"fact_ids": ["f9"]}}, "plan.fact_ids.0"),
        ({"plan": {"fact_ids": ["f1", "f1"]}}, "plan.fact_ids.1"),
        ({"plan": {"required_ids": ["f9"]}}, "plan.required_ids.0"),
        ({"contract": {"min_words": 9, "max_words": 3}}, "contract"),
        ({"contract": {"max_candidates": 65}}, "contract.max_candidates"),
        ({"contract": {"allow_repair": "false"}}, "contract.allow_repair"),
        ({"workspace": "another"}, "facts.0.source"),
    ],
)
def test_a_malformed_request_names_its_field(delivery, fact, changes, field):
    result = delivery.render({"facts": [fact()], **changes})
    assert (result.status, result.field) == ("invalid_request", field)


def test_the_limits_on_facts_plans_and_sources(delivery, fact, memory):
    def outcome(facts, **more):
        result = delivery.render({"facts": facts, **more})
        return getattr(result, "field", result.status)

    one = {"fact_ids": ["f1"]}
    many = [fact(property=f"p{n}") for n in range(33)]
    sourced = [{**f, "source": memory.put("x" * 99).ref} for f in many[:17]]
    assert (outcome(many[:8]), outcome(many[:9])) == ("ok", "plan.fact_ids")
    assert (outcome(many[:32], plan=one), outcome(many, plan=one)) == ("ok", "facts")
    assert (outcome(sourced[:16], plan=one), outcome(sourced, plan=one)) == ("ok", "facts")
    assert outcome([fact(id="a"), fact(id="a")]) == "facts.1.id"


@pytest.mark.parametrize(
    "changes", [{"origin": "instruction"}, {"certainty": "uncertain"}, {"cardinality": "multiple"}]
)
def test_only_asserted_single_valued_facts_are_rendered(delivery, fact, changes):
    result = delivery.render({"facts": [fact(**changes)]})
    assert (result.status, result.field) == ("unsupported_scope", f"facts.0.{next(iter(changes))}")


def test_a_hypothesis_and_an_unknown_language_are_out_of_scope(delivery, fact, memory):
    guess = memory.put("x" * 99, kind="hypothesis").ref
    for request, field in (
        ({"facts": [fact(source=guess)]}, "facts.0.source"),
        ({"facts": [fact()], "language": "../de"}, "language"),
    ):
        result = delivery.render(request)
        assert (result.status, result.field) == ("unsupported_scope", field)


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ({}, {"value": "tenmoku"}, "ambiguous"),
        ({}, {"value": "tenmoku", "subject": "FOUR  7", "property": "e\u0301mail"}, "ambiguous"),
        ({}, {"polarity": "negative"}, "ambiguous"),
        ({"value": 5, "unit": "mW"}, {"value": 5, "unit": "MW"}, "ambiguous"),
        ({}, {"value": "tenmoku", "polarity": "negative"}, "ok"),
        ({}, {"value": "tenmoku", "scope": "hiver"}, "ok"),
        ({}, {"value": "tenmoku", "certainty": "uncertain"}, "ok"),
        ({"value": 5}, {"value": 5.0}, "ok"),
        ({"polarity": "negative"}, {"value": "tenmoku", "polarity": "negative"}, "ok"),
    ],
)
def test_a_contradiction_counts_even_outside_the_plan(delivery, fact, first, second, status):
    request = {"facts": [fact(**first), fact(**second)], "plan": {"fact_ids": ["f1"]}}
    assert delivery.render(request).status == status


class TestWordContract:
    """In French, each of these facts has 6 words when compact and 10 when expanded."""

    @pytest.fixture
    def render(self, delivery, fact):
        def run(**contract):
            facts = [fact(property=name) for name in "abc"]
            plan = {"required_ids": ["f2"]}
            return delivery.render(
                {"language": "fr", "facts": facts, "plan": plan, "contract": contract}
            )

        return run

    def test_a_short_text_is_expanded_no_more_than_needed(self, render):
        result = render(min_words=25)
        assert [s.form for s in result.segments] == ["expanded", "expanded", "compact"]
        assert result.words == len(re.sub(r"\[\w+\]", "", result.body).split()) == 26

    def test_a_long_text_loses_optional_facts_the_last_first(self, render):
        assert render(max_words=12).omitted == ["f3"]
        assert render(max_words=11).omitted == ["f1", "f3"]

    def test_a_required_fact_is_never_left_out(self, render):
        assert render(max_words=5).status == "constraint_unsatisfied"

    def test_repair_can_be_forbidden(self, render):
        assert render(max_words=12, allow_repair=False).status == "constraint_unsatisfied"

    def test_the_search_is_bounded(self, render):
        assert render(min_words=30, max_candidates=3).status == "search_limit_reached"
        assert render(min_words=30, max_candidates=4).candidates_tried == 4


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(3, 9), st.integers(4, 6), st.booleans()), min_size=1, max_size=5
    ),
    st.integers(1, 60),
    st.integers(0, 3),
)
def test_repair_finds_a_fit_whenever_one_exists(shapes, least, slack):
    lines = [
        LineLengths({"compact": c, "expanded": c + more}, needed) for c, more, needed in shapes
    ]
    options = ([*line.words.values(), *([] if line.required else [0])] for line in lines)
    exists = any(least <= sum(words) <= least + slack for words in product(*options))
    try:
        choice, _ = choose_forms(lines, WordContract(min_words=least, max_words=least + slack))
    except Unrenderable as refusal:
        assert (exists, refusal.result.status) == (False, "constraint_unsatisfied")
    else:
        assert least <= sum(lines[i].words[form] for i, form in choice.items()) <= least + slack
        assert all(i in choice for i, line in enumerate(lines) if line.required)


@pytest.mark.parametrize("text", ["a [other]", "a [known", "a known]", "a [[known]]"])
def test_an_unknown_citation_or_a_broken_bracket_fails_the_count(text):
    assert count_words("a[known]b [known]", ["known"]) == 2
    with pytest.raises(Unrenderable):
        count_words(text, ["known"])


class TestAuthority:
    @pytest.mark.parametrize(
        "take_back",
        [
            lambda memory, ref: memory.forget(ref, apply=True),
            lambda memory, ref: memory.forget(ref, erase=True, apply=True),
            lambda memory, ref: memory.correct(ref, "Il cuit à 1180 °C."),
            lambda memory, ref: memory.retract(ref),
        ],
    )
    def test_a_source_that_was_taken_back_takes_its_derivations(
        self, delivery, fact, memory, manual, take_back
    ):
        derived = memory.put("x" * 99, derives=[manual]).ref
        take_back(memory, manual)
        for source in (manual, derived):
            result = delivery.render({"facts": [fact(source=source, span=[0, 5000])]})
            assert (result.status, result.body) == ("revoked", None)
            assert "céladon" not in repr(result)

    def test_an_expired_source_is_not_served(self, delivery, fact, memory):
        expired = memory.put("x" * 99, valid_until="2020-01-01T00:00:00Z").ref
        assert delivery.render({"facts": [fact(source=expired)]}).status == "revoked"

    def test_a_hidden_source_looks_like_one_that_never_was(self, memory, fact, manual):
        memory.run("peer add", id="visitor")
        render = Delivery(memory, peer="visitor").render
        unknown = render({"facts": [fact(source="default/nothing@abcdefgh")]})
        assert render({"facts": [fact()]}) == unknown
        memory.forget(manual, apply=True)
        assert render({"facts": [fact()]}) == unknown

    def test_a_message_is_a_source_until_its_fact_is_corrected(self, delivery, memory, said, fact):
        message, saved = said("My standup is at 9", "Standup is at 9")
        requests = [{"facts": [fact(source=ref, span=[0, 7])]} for ref in (message, saved)]
        assert [delivery.render(each).status for each in requests] == ["ok", "ok"]
        memory.correct(saved, "Standup is at 10")
        assert [delivery.render(each).status for each in requests] == ["revoked", "revoked"]

    def test_the_application_is_asked_twice_and_sees_no_text(self, memory, fact, manual):
        asked = []

        def authority(question):
            asked.append((question.phase, question.sources))
            return {"status": "allowed", "revision": "r1"}

        result = Delivery(memory, authority=authority).render({"facts": [fact(source="manual")]})
        hashes = {manual: result.citations[0].source_sha256}
        assert asked == [("before", hashes), ("after", hashes)]

    @pytest.mark.parametrize(
        ("answer", "status"),
        [
            (lambda n: {"status": "allowed", "revision": n}, "authority_changed"),
            (lambda n: {"status": "revoked" if n else "allowed", "revision": 1}, "revoked"),
            (lambda n: {"status": "denied", "revision": 1}, "revoked"),
            (lambda n: {"status": "unavailable", "revision": 1}, "authority_unavailable"),
            (lambda n: {"status": "allowed"}, "authority_unavailable"),
            (lambda n: True, "authority_unavailable"),
            (lambda n: 1 / n, "authority_unavailable"),
        ],
    )
    def test_the_application_can_refuse(self, memory, fact, answer, status):
        calls = count()
        delivery = Delivery(memory, authority=lambda _: answer(next(calls)))
        assert delivery.render({"facts": [fact()]}).status == status

    @pytest.mark.parametrize(("own", "status"), [(True, "revoked"), (False, "authority_changed")])
    def test_a_withdrawal_between_the_two_checks(self, memory, fact, manual, own, status):
        other = memory.put("Something else").ref

        def authority(question):
            if question.phase == "after":
                memory.forget(manual if own else other, apply=True)
            return {"status": "allowed", "revision": 1}

        assert Delivery(memory, authority=authority).render({"facts": [fact()]}).status == status

    def test_a_store_that_cannot_prove_itself_is_unavailable(self, tmp_path, fact):
        witness = tmp_path / "witness"
        with Memory.open(tmp_path / "strict.db", witness=witness, strict=True) as memory:
            request = {"facts": [fact(source=memory.put("x" * 99).ref)]}
            witness.unlink()
            assert Delivery(memory).render(request).status == "authority_unavailable"


class TestCommandLine:
    @pytest.fixture
    def file(self, tmp_path, fact):
        path = tmp_path / "request.json"
        path.write_text(json.dumps({"language": "fr", "facts": [fact()]}))
        return path

    def test_only_ok_has_a_body(self, cli, file, memory, manual):
        answer = cli.json("render", file)
        assert (answer["status"], answer["body"][:8]) == ("ok", "«Four 7»")
        assert answer["body"] in cli("render", file).out
        memory.forget(manual, apply=True)
        run = cli("render", file, "--json")
        assert (run.code, json.loads(run.out)["status"]) == (1, "revoked")
        assert "body" not in json.loads(run.out)
        assert "ladon" not in run.out + run.err + cli("render", file).out

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
    def test_a_request_however_saved_keeps_its_numbers(self, cli, file, fact, encoding):
        text = json.dumps({"facts": [fact(value=0.125)]}, indent=2, ensure_ascii=False)
        file.write_bytes(text.replace("0.125", "1.50").replace("\n", "\r\n").encode(encoding))
        assert "“émail” = 1.50 " in cli.json("render", file)["body"]

    def test_standard_input(self, cli, file, monkeypatch):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
        assert cli.json("render", "-")["status"] == "ok"

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("", "is empty"),
            ('{\n"facts": [}', "line 2: not valid JSON"),
            ("[]", "must be an object"),
            ("{} {}", "only one JSON value"),
            ('{"facts": [], "facts": []}', "'facts' is given twice"),
            pytest.param("[" * 100_000, "nested more than 200", id="deep"),
        ],
    )
    def test_a_file_that_is_no_request(self, cli, file, text, cause):
        file.write_text(text)
        run = cli("render", file, "--json")
        answer = json.loads(run.out)
        assert (run.code, answer["status"], answer["field"]) == (1, "invalid_request", "request")
        assert cause in answer["reason"]

    def test_a_missing_store_is_not_made(self, cli, file, tmp_path):
        run = cli("--db", tmp_path / "none.db", "render", file, "--json")
        assert json.loads(run.out)["status"] == "authority_unavailable"
        assert not (tmp_path / "none.db").exists()
