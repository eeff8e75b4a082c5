import json

import pytest

from deltos import errors
from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import embedding_models

#: Times are whatever this machine makes them, so the latency gate is kept wide open.
LAX = {"min_observed": 2, "max_p95_ratio": 1e9, "repeats": 1}

PARAPHRASED = [
    {"question": "Which nuts make me ill?", "expect": "walnuts"},
    {"question": "What fuel does the vehicle take?", "expect": "DIESEL"},
]


@pytest.fixture
def refs(memory):
    texts = (
        "I am allergic to walnuts",
        "The van needs diesel",
        "The kiln in the shed is fired on Mondays",
        "The kiln belongs to Zoë, who built it in 1919",
    )
    return [memory.put(text).ref for text in texts]


@pytest.fixture
def compare(registry, refs, tmp_path):
    def run(questions, candidate=None, **more):
        file = tmp_path / "questions"
        if isinstance(questions, list):
            questions = "\n".join(map(json.dumps, questions)).encode()
        file.write_bytes(questions)
        return registry.compare(file, candidate=candidate or {"limit": 5}, **{**LAX, **more})

    return run


@pytest.fixture
def kiln(refs):
    """The first is answered by the best match, and the second only by the next."""
    return [
        {"question": "When is the kiln in the shed fired?", "expect": "mondays"},
        {"question": "Who has the kiln in the shed?", "ref": refs[3].short},
    ]


def outcomes(comparison):
    return [(case.baseline, case.candidate) for case in comparison.cases]


def test_a_better_candidate_passes_and_a_worse_one_does_not(compare, kiln, registry, refs):
    better = compare(kiln, {"limit": 5}, baseline={"limit": 1})
    assert (better.passed, outcomes(better)) == (True, [(True, True), (False, True)])
    assert [run.evidence for run in registry.runs(better.policy.id)] == [(refs[2],), (refs[3],)]

    worse = compare(kiln, {"limit": 1})
    assert (worse.passed, worse.policy.blocking) == (False, ["quality_gate_not_met"])


def test_the_latency_gate_can_fail_it(compare, kiln):
    assert compare(kiln, max_p95_ratio=1e-9).policy.blocking == ["latency_gate_not_met"]


def test_forgetting_an_answer_rolls_the_policy_back_and_the_registry_never_had_its_words(
    compare, kiln, registry, memory, refs, home
):
    found = compare(kiln).policy
    registry.admit(found.id, expected_seq=found.seq)
    memory.forget(refs[3], apply=True)
    assert registry.inspect(found.id).effective_state == "rollback"
    kept = (home.store.parent / "memory.policies.db").read_bytes().lower()
    assert refs[3].encode() in kept
    assert not any(word in kept for word in (b"kiln", b"mondays"))

    with pytest.raises(errors.Conflict, match="under another name"):
        compare(kiln)
    again = compare(kiln, name="second try")
    assert outcomes(again) == [(True, True), (None, None)]
    assert "unavailable_or_withdrawn_evidence" in again.policy.blocking


def test_running_it_again_assesses_the_same_policy_anew(compare, kiln):
    first, second = compare(kiln).policy, compare(kiln[::-1]).policy
    assert (second.id, second.seq, second.assessment.observed) == (first.id, 3, 2)
    assert compare(kiln[:1]).policy.id != first.id


@pytest.mark.parametrize(
    ("expect", "found"), [("zoe", True), ("built  IT", True), (1919, True), (19, False)]
)
def test_expected_words_match_whole_in_any_case_and_accent(compare, expect, found):
    assert outcomes(compare([{"query": "kiln", "answer": expect}])) == [(found, found)]


def test_a_question_is_asked_as_its_peer(compare, memory):
    memory.run("peer add", id="visitor")
    question = {"question": "walnuts", "expect": "allergic"}
    result = compare([{**question, "peer": "user"}, question], peer="visitor")
    assert outcomes(result) == [(True, True), (False, False)]


def test_a_budget_compares_what_a_turn_is_given(compare, memory):
    tastes = ("oolong tea", "window seats", "metric units", "short replies", "early trains")
    for taste in tastes:
        memory.remember(f"Prefers {taste}", kind="preference")
    questions = [{"question": "Good morning", "expect": taste} for taste in tastes]
    judged = compare(questions, {"budget": 300}).policy.assessment
    assert judged.candidate.successes < judged.baseline.successes == len(tastes)


def test_meaning_is_tried_on_a_copy_that_is_gone_afterwards(semantic, compare, memory, tmp_path):
    def files():
        found = (file for file in tmp_path.rglob("*") if file.is_file())
        return {file.name for file in found} - {"questions", "memory.policies.db"}

    before = files()
    result = compare(PARAPHRASED, {"semantic": "on"}, baseline={"semantic": "off"})
    assert (result.passed, outcomes(result)) == (True, [(False, True)] * 2)
    assert files() == before
    assert memory.index().embedded == 4


def test_another_model_leaves_the_stores_vectors_alone(semantic, compare, memory):
    memory.index()
    other = str(embedding_models.model_folder(DEFAULT_MODEL))
    result = compare(PARAPHRASED, {"embedding_model": other})
    assert (result.policy.policy.body["embedding_model"], result.passed) == (other, True)
    assert (memory.recall("nuts").status, memory.index().embedded) == ("ok", 0)


@pytest.mark.parametrize(
    "saved",
    [
        'question,expect\n"Who has the kiln, then?",Zoë\nThe van?,diesel\n'.encode(),
        "Tests;\r\n\r\nQuestion;Answer;Notes\r\nThe kiln?;Zoë;\r\n;;\r\nThe van?;diesel;x".encode(
            "cp1252"
        ),
        "expect\tquery\nZoë\tThe kiln?\ndiesel\tThe van?\n".encode("utf-16"),
        b'[{"question": "kiln", "expect": "Zo\\u00eb"},\n {"question": "van", "expect": "diesel"}]',
    ],
)
def test_questions_however_they_were_saved(compare, saved):
    assert outcomes(compare(saved)) == [(True, True)] * 2


@pytest.mark.parametrize(
    ("questions", "more", "cause"),
    [
        (b"", {}, "holds no questions"),
        (b"Where is the kiln?\n", {}, "a `question` column"),
        (b"question,expect\nThe kiln, then?,shed\n", {}, "line 2: more cells"),
        ([PARAPHRASED[0], {"question": "Where?"}], {}, "line 2: say what answers it"),
        (PARAPHRASED * 2, {}, "line 3: it repeats"),
        ([{"question": "Where?", "ref": "nothing"}], {}, "line 1: no memory has the ref"),
        ([{**PARAPHRASED[0], "peer": "nobody"}], {}, "line 1: no peer"),
        ([{**PARAPHRASED[0], "now": "soon"}], {}, "line 1: now"),
        (PARAPHRASED, {"candidate": {"limt": 3}}, "'limt' cannot be compared"),
        (PARAPHRASED, {"candidate": {"limit": 0}}, "candidate: limit"),
        (PARAPHRASED, {"candidate": {"limit": 10}}, "same as the baseline"),
        (PARAPHRASED, {"candidate": {"limit": 3, "budget": 500}}, "compare one of them"),
    ],
)
def test_bad_input_records_nothing(compare, registry, questions, more, cause):
    with pytest.raises(errors.InvalidInput, match=cause):
        compare(questions, **more)
    assert registry.policies() == []


def test_a_model_that_is_not_there_records_nothing(semantic, compare, registry, tmp_path):
    with pytest.raises(errors.ModelUnavailable):
        compare(PARAPHRASED, {"embedding_model": str(tmp_path)}, baseline={"semantic": "off"})
    assert registry.policies() == []


def test_the_command_says_which_questions_were_lost(cli, kiln, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps(kiln))
    run = cli("policy", "compare", tmp_path / "q.json", "--candidate", "limit=1")
    assert (run.code, run.out.splitlines()[0]) == (1, "The candidate does not pass.")
    assert "0 won, 1 lost" in run.out
    assert [question["question"] in run.out for question in kiln] == [False, True]
