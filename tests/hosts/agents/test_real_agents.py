"""The agents' own programs and the real Hermes, each against a scripted model."""

import pytest

from tests.support.agents import TESTED, RealAgent

ERROR = "E4012 tenant missing"
FAILING, WORKING = {"run": "sh seed.sh"}, {"run": "sh seed.sh --force-tenant=acme"}


@pytest.fixture(params=TESTED)
def agent(request):
    return request.param


@pytest.fixture
def program(agent, tmp_path, monkeypatch):
    program = RealAgent(agent, tmp_path)
    (program.project / "seed.sh").write_text(f'[ "$1" ] || {{ echo "Error: {ERROR}"; exit 3; }}')
    for name, value in program.folders.items():
        monkeypatch.setenv(name, value)
    return program


def test_an_agent_and_hermes_share_one_memory(agent, program, hermes, cli):
    hermes("-z", "I am allergic to peanuts.")
    cli.json("connect", agent, "--apply")

    first, *_ = program.ask("Seed the dev database.", FAILING, WORKING, "It is seeded.")
    hermes("-z", "What command did we use to seed the dev database?")
    before, after = program.ask("Carry on.", FAILING, "It failed.")

    assert "allergic to peanuts" in first
    assert f"{ERROR} → Worked: {WORKING['run']}" in hermes.model.last_prompt()
    assert "--force-tenant" not in before and "--force-tenant=acme" in after
    assert cli.json("status")["incidents"] == []
    outcome = cli.json("import", agent)["outcome"]["messages"]
    assert list(outcome.values()) == [0, 4, 0]  # new, here already, forgotten


@pytest.mark.parametrize("agent", ["codex"])
def test_connecting_does_not_answer_codex_s_question_of_trust(agent, program, cli):
    cli.json("fact", "add", "Is allergic to peanuts")
    cli.json("connect", agent, "--apply")

    assert "peanuts" not in program.ask("Cook dinner.", trusting=False)[0]
