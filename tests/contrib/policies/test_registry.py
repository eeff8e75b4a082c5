import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256

import pytest

from deltos import Registry, errors
from deltos.contrib.policies.model import sign_test
from deltos.contrib.policies.registry import MAX_LINKED_RUNS


def policy(protocol=(), **changes):
    protocol = {"judge": "exact match", "min_observed": 3, **dict(protocol)}
    return {
        "name": "wider",
        "family": "retrieval",
        "body": {"k": 20},
        "protocol": protocol,
    } | changes


def run(case, old=False, new=True, ms=10, **more):
    trials = {"baseline": {"success": old, "ms": 10}, "candidate": {"success": new, "ms": ms}}
    return {"case": case, **trials, **more}


GOOD = [run("a"), run("b"), run("c", old=True)]


@pytest.fixture
def assessed(registry):
    def assess(runs=GOOD, **changes):
        proposed = registry.propose(policy(**changes))
        registry.record(proposed.id, runs)
        return registry.assess(proposed.id, expected_seq=proposed.seq)

    return assess


def test_a_policy_is_named_by_the_hash_of_all_that_it_says(registry):
    first = registry.propose(policy(body={"a": 1, "b": 2}))
    assert first.id == sha256(first.policy.canonical().encode()).hexdigest()
    assert registry.propose(policy(body={"b": 2, "a": 1})) == first
    laxer = registry.propose(policy({"min_observed": 1}, body={"a": 1, "b": 2}))
    assert [found.id for found in registry.policies()] == [laxer.id, first.id]


def test_the_whole_life_of_a_policy_activates_nothing(registry, assessed, memory, home):
    settings = memory.run("config")
    found = assessed()
    assert (found.state, found.seq, found.blocking) == ("evaluated", 2, [])
    found = registry.assess(found.id[:8], expected_seq=2)
    found = registry.admit(found.id, expected_seq=3)
    assert (found.state, found.effective_state) == ("admitted", "admitted")
    assert memory.run("config") == settings
    registry.rollback(found.id, expected_seq=4, reason="too slow after all")

    moves = Registry(memory).inspect(found.id).moves
    assert [m.state for m in moves] == [
        "proposed",
        "evaluated",
        "evaluated",
        "admitted",
        "rollback",
    ]
    assert moves[-1].reason == "too slow after all"
    assert (home.store.parent / "memory.policies.db").stat().st_mode & 0o777 == 0o600


def test_moves_that_a_state_forbids(registry, assessed):
    def refused(found, *moves):
        for move in moves:
            with pytest.raises(errors.Conflict, match=f"in the state {found.state}"):
                move(found.id, expected_seq=found.seq)

    refused(registry.propose(policy()), registry.admit, registry.rollback)
    admitted = registry.admit(assessed().id, expected_seq=2)
    refused(admitted, registry.admit, registry.assess)
    ended = registry.rollback(admitted.id, expected_seq=3)
    refused(ended, registry.admit, registry.assess, registry.rollback)
    assert registry.propose(policy()).state == "rollback"


def test_of_several_moves_from_one_seq_only_one_is_made(registry, assessed):
    found = assessed()

    def attempt(move):
        try:
            return move(found.id, expected_seq=found.seq).seq
        except errors.VersionConflict:
            return 0

    with ThreadPoolExecutor(6) as pool:
        outcomes = pool.map(attempt, [registry.admit, registry.rollback, registry.assess] * 2)
    assert sorted(outcomes) == [0, 0, 0, 0, 0, 3]


@pytest.mark.parametrize(
    ("runs", "protocol", "blocking"),
    [
        ([], {}, ["insufficient_observed_evidence"]),
        (GOOD[:2], {}, ["insufficient_observed_evidence"]),
        ([*GOOD, {"case": "d"}], {}, ["unavailable_or_withdrawn_evidence"]),
        ([*GOOD, {"case": "d"}], {"max_unobserved": 1, "min_success_rate": 1}, []),
        ([*GOOD, run("d", new=False)], {"min_success_rate": 0.75}, []),
        ([*GOOD, run("d", new=False)], {"min_success_rate": 0.76}, ["quality_gate_not_met"]),
        ([run(c, old=True, new=c != "a") for c in "abc"], {}, ["quality_gate_not_met"]),
        ([run(c, old=c != "a") for c in "abcdefghij"], {"min_gain": 0.1}, []),
        (GOOD, {"min_gain": 0.7}, ["quality_gate_not_met"]),
        ([*GOOD, run("d", ms=20)], {}, []),
        ([*GOOD, run("d", ms=20.1)], {}, ["latency_gate_not_met"]),
        ([*GOOD, run("d", ms=50)], {"fast_enough_ms": 50}, []),
        ([run(n, ms=999 if n < 1 else 10) for n in range(20)], {}, []),
        ([run(n, ms=999 if n < 2 else 10) for n in range(20)], {}, ["latency_gate_not_met"]),
    ],
)
def test_the_gates(registry, assessed, runs, protocol, blocking):
    found = assessed(runs, protocol=protocol)
    assert (found.blocking, found.assessment.passed) == (blocking, not blocking)
    if blocking:
        with pytest.raises(errors.Conflict, match=blocking[0]):
            registry.admit(found.id, expected_seq=found.seq)


def test_the_sign_test():
    assert (sign_test(0, 0), sign_test(3, 3), sign_test(7, 0)) == (1, 1, 1 / 64)
    assert sign_test(2, 8) == 112 / 1024
    assert sign_test(0, MAX_LINKED_RUNS) == 0


def test_which_runs_an_assessment_may_link(registry):
    own, other = (registry.propose(policy(name=name)).id for name in "ab")
    [foreign] = registry.record(other, GOOD[:1])
    numbers = registry.record(own, [*GOOD, run("a")])
    for runs, error, cause in (
        (None, errors.InvalidInput, "same case, 'a'"),
        (numbers[:1] * 3, errors.InvalidInput, "same case"),
        ([foreign], errors.InvalidInput, "another policy"),
        ([99], errors.NotFound, "no run 99"),
        (numbers[:1] * (MAX_LINKED_RUNS + 1), errors.InvalidInput, "at most 2,048"),
    ):
        with pytest.raises(error, match=cause):
            registry.assess(own, expected_seq=1, runs=runs)
    assert registry.assess(own, expected_seq=1, runs=numbers[1:]).assessment.passed


@pytest.mark.parametrize("family", ["prompt", "routing", "skill"])
def test_other_families_are_recorded_and_not_assessed(registry, family):
    found = registry.propose(policy(family=family))
    with pytest.raises(errors.InvalidInput, match="only retrieval and workflow"):
        registry.assess(found.id, expected_seq=1)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (policy(family="magic"), "family"),
        (policy({"min_success_rate": 80}), "protocol.min_success_rate"),
        (policy({"max_p95": 2}), "protocol.max_p95: there is no such field"),
        (policy(family="workflow"), "effects"),
        (policy(dependencies=["nothing"]), "dependencies: no memory"),
        (policy(body=float("nan")), "body|JSON"),
        (policy(body="x" * 300_000), "at most"),
        (policy(body={"key": "sk-" + "a1B2" * 12}), "secret"),
    ],
)
def test_a_bad_policy_names_its_cause(registry, given, cause):
    with pytest.raises(errors.DeltosError, match=cause):
        registry.propose(given)
    assert registry.policies() == []


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (run("d", new="false"), "runs.3: candidate.success"),
        (run("d", ms=-1), "runs.3: candidate.ms"),
        (run("d", ms=None), "either ms or stages"),
        (run("d", evidence=["nothing"]), "case 'd': evidence"),
    ],
)
def test_one_bad_run_records_none(registry, bad, cause):
    found = registry.propose(policy())
    with pytest.raises(errors.DeltosError, match=cause):
        registry.record(found.id, [*GOOD, bad])
    assert registry.runs(found.id) == []


class TestEvidence:
    @pytest.fixture
    def refs(self, memory):
        source = memory.put("the source").ref
        answer = memory.put("the answer", derives=[source]).ref
        return {"source": source, "answer": answer, "rubric": memory.put("the rubric").ref}

    @pytest.fixture
    def evaluated(self, assessed, refs):
        runs = [*GOOD, run("d", evidence=[refs["answer"]])]
        protocol = {"rubric_refs": [refs["rubric"]], "max_unobserved": 1}
        return assessed(runs, protocol=protocol)

    @pytest.fixture(
        params=[
            (
                lambda m, r, refs: m.forget(refs["answer"], erase=True, apply=True),
                "evidence_changed",
            ),
            (lambda m, r, refs: m.correct(refs["source"], "another"), "evidence_changed"),
            (lambda m, r, refs: r.withdraw(1), "evidence_changed"),
            (lambda m, r, refs: r.relabel(1, success=False), "evidence_changed"),
            (lambda m, r, refs: r.relabel(1, success=True, side="baseline"), "evidence_changed"),
            (lambda m, r, refs: m.retract(refs["rubric"]), "revoked_dependency"),
        ]
    )
    def upset(self, request, memory, registry, refs):
        change, block = request.param
        return lambda: change(memory, registry, refs) and block

    def test_losing_it_rolls_an_admitted_policy_back(self, registry, evaluated, upset):
        registry.admit(evaluated.id, expected_seq=2)
        block = upset()
        [found] = registry.policies()
        assert (found.state, found.effective_state) == ("admitted", "rollback")
        assert (found.moves[-1].automatic, found.moves[-1].reason) == (True, block)

    def test_losing_it_prevents_admission(self, registry, evaluated, upset):
        with pytest.raises(errors.Conflict, match=upset()):
            registry.admit(evaluated.id, expected_seq=2)

    def test_an_automatic_rollback_is_final(self, registry, evaluated, memory, refs):
        registry.admit(evaluated.id, expected_seq=2)
        retraction = memory.retract(refs["answer"])
        assert registry.inspect(evaluated.id).effective_state == "rollback"
        memory.undo(retraction.changeset, apply=True)
        assert registry.inspect(evaluated.id).effective_state == "rollback"

    def test_what_takes_nothing_back_changes_nothing(self, registry, evaluated, memory, refs):
        registry.admit(evaluated.id, expected_seq=2)
        memory.run("share", ref=refs["rubric"], audience="everyone")
        memory.forget(memory.put("unrelated").ref, apply=True)
        assert registry.relabel(1, success=True).effective_state == "admitted"

    def test_a_new_assessment_counts_it_unobserved_and_not_failed(
        self, registry, evaluated, memory, refs
    ):
        memory.forget(refs["source"], apply=True)
        judged = registry.assess(evaluated.id, expected_seq=2).assessment
        assert (judged.observed, judged.unobserved, judged.candidate.success_rate) == (3, 1, 1)
        assert registry.runs(evaluated.id)[3].status == "evidence_withdrawn"
        assert registry.admit(evaluated.id, expected_seq=3).effective_state == "admitted"

    def test_a_new_assessment_uses_the_new_label(self, registry, evaluated):
        registry.relabel(1, success=False)
        assert registry.assess(evaluated.id, expected_seq=2).assessment.candidate.successes == 3

    def test_a_revoked_dependency_blocks_an_assessment(self, registry, evaluated, memory, refs):
        memory.forget(refs["rubric"], apply=True)
        judged = registry.assess(evaluated.id, expected_seq=2).assessment
        assert judged.blocking == ["revoked_dependency"]
        with pytest.raises(errors.SourceRevoked):
            registry.propose(policy(dependencies=[refs["rubric"]]))


class TestWorkflow:
    """Each run claims to have written a file. The host's check reads it back."""

    @pytest.fixture
    def effects(self, memory):
        return {
            f"{name}_ref": memory.put(f"The {name}").ref for name in ("rule", "oracle", "dataset")
        }

    @pytest.fixture
    def workflow(self, registry, effects, tmp_path):
        found = registry.propose(policy(family="workflow", effects=effects))
        stages = {"retrieval": 1, "proposal": 2, "consume": 3, "reopen": 4}
        trials = {
            "baseline": {"success": False, "stages": stages},
            "candidate": {"success": True, "stages": {**stages, "reopen": 9}},
        }
        registry.record(found.id, [{"case": c, "effect_ref": c, **trials} for c in "abc"])
        for case in "abc":
            (tmp_path / case).write_text("done")
        return found.id

    @pytest.fixture
    def reopen(self, effects, tmp_path):
        def verify(run):
            status = "verified" if (tmp_path / run.effect_ref).read_text() == "done" else "wrong"
            return {"status": status, "effect_ref": run.effect_ref, **effects}

        return verify

    def test_it_is_timed_over_every_stage_and_admitted_once_all_is_confirmed(
        self, registry, workflow, reopen, effects
    ):
        judged = registry.assess(workflow, expected_seq=1, verify_effect=reopen).assessment
        assert (judged.passed, judged.p95_ratio) == (True, 1.5)
        asked = []
        found = registry.admit(workflow, expected_seq=2, revalidate=lambda r: not asked.append(r))
        assert (found.state, asked) == ("admitted", [*effects.values(), "a", "b", "c"])

    def test_a_runs_own_claim_is_not_enough(self, registry, workflow, reopen, tmp_path):
        with pytest.raises(errors.InvalidInput, match="verify_effect"):
            registry.assess(workflow, expected_seq=1)
        (tmp_path / "a").unlink()
        (tmp_path / "b").write_text("half")
        assert (
            registry.assess(workflow, expected_seq=1, verify_effect=reopen).assessment.observed == 1
        )

    @pytest.mark.parametrize("change", [{"effect_ref": "z"}, {"rule_ref": "z"}, {"extra": 1}])
    def test_the_verification_must_be_exact(self, registry, workflow, reopen, change):
        found = registry.assess(
            workflow, expected_seq=1, verify_effect=lambda r: reopen(r) | change
        )
        assert found.assessment.observed == 0

    def test_admission_needs_every_confirmation(self, registry, workflow, reopen, memory, effects):
        registry.assess(workflow, expected_seq=1, verify_effect=reopen)
        with pytest.raises(errors.InvalidInput, match="revalidate"):
            registry.admit(workflow, expected_seq=2)
        for revalidate in (
            lambda ref: ref != "b",
            lambda ref: "yes",
            lambda ref: ref != "c" or bool(memory.forget(effects["oracle_ref"], apply=True)),
        ):
            with pytest.raises(errors.Conflict, match="revoked_dependency"):
                registry.admit(workflow, expected_seq=2, revalidate=revalidate)

    def test_its_runs_need_an_effect_and_stages(self, registry, workflow):
        for bad, cause in ((run("d"), "effect_ref"), (run("d", effect_ref="d"), "stages")):
            with pytest.raises(errors.InvalidInput, match=cause):
                registry.record(workflow, [bad])


def test_looking_makes_no_registry(memory, tmp_path):
    registry = Registry(memory, tmp_path / "misspelt.db")
    with pytest.raises(errors.NotFound, match="no registry at"):
        registry.inspect("abcdef")
    assert (registry.policies(), (tmp_path / "misspelt.db").exists()) == ([], False)


def test_a_file_that_is_no_registry_is_left_alone(memory, home, tmp_path):
    (tmp_path / "notes").write_text("These are my notes. " * 50)
    with pytest.raises(errors.StoreDamaged, match="not a policy registry"):
        Registry(memory, tmp_path / "notes").propose(policy())
    with pytest.raises(errors.NotAStore, match="not a policy registry"):
        Registry(memory, home.store).propose(policy())
    assert (tmp_path / "notes").read_text() == "These are my notes. " * 50


def test_a_protocol_that_was_edited_in_the_file_is_noticed(memory, tmp_path):
    registry = Registry(memory, tmp_path / "registry.db")
    found = registry.propose(policy())
    with closing(sqlite3.connect(tmp_path / "registry.db")) as db, db:
        db.execute("UPDATE policies SET document = replace(document, ':3', ':1')")
    with pytest.raises(errors.StoreDamaged, match="was altered"):
        registry.inspect(found.id)


@pytest.mark.parametrize("command", ["show", "runs"])
def test_a_new_process_can_print_what_another_recorded(assessed, command):
    arguments = [sys.executable, "-m", "deltos", "policy", command, assessed().id, "--json"]
    assert '"candidate": {' in subprocess.run(arguments, capture_output=True, text=True).stdout


def test_the_commands(cli, memory, tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps(policy()))
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, GOOD)))
    name = cli.json("policy", "propose", tmp_path / "policy.json")["id"][:12]
    assert "runs 1 to 3" in cli("policy", "record", name, tmp_path / "runs.jsonl").out
    assert cli("policy", "assess", name, "--expected-seq", 1, "--run", 1).code == 1
    advice = cli("policy", "assess", name, "--expected-seq", 2).out.rpartition("deltos ")[2]
    assert "activates nothing" in cli(*advice.split()).out
    assert "rollback (automatic)" in cli("policy", "relabel", 2, "failure").out
    cli.json("policy", "withdraw", 3)
    assert cli.json("policy", "runs", name)[2]["status"] == "withdrawn"
    assert "failure, 10.0 ms" in cli("policy", "runs", name).out
    assert "evidence_changed" in cli("policy", "list").out
    assert "at seq 5" in cli("policy", "rollback", name, "--expected-seq", 4).err
    assert "no policy has the id" in cli("policy", "show", "wider").err
