import json
import re

from deltos.contrib.local_memory import plugin
from deltos.hosts.hermes.provider import register_with


def test_the_skills_examples_are_patches_that_apply(cli, desk, chats):
    chats.terminal(session="s").say("I keep two beehives")
    chats.direct("1002", "Tomas")
    examples = re.findall(r"```json\n(.*?)```", plugin.SKILL.read_text(), re.DOTALL)
    commands = [
        ["peer-review-packet"],
        ["reflection-packet", "--session", "s"],
        ["consolidation-packet"],
        ["card-review-packet"],
    ]

    for example, command in zip(examples, commands, strict=True):
        facts = cli.json("facts", "--status", "all")
        filled = example.replace("PACKET", cli.json(*command)["packet_id"])
        desk.applied(json.loads(filled.replace("FACT", facts[0]["id"] if facts else "")))

    assert (desk.card(), len(cli.json("questions"))) == (["Keeps beehives"], 1)


def test_the_skill_is_offered_where_hermes_takes_one():
    class Context(dict):
        def register_skill(self, name, path, description=""):
            self[name] = path

    register_with(context := Context())

    assert "name: deltos-maintenance" in context["maintenance"].read_text()


def test_a_copy_is_kept_current_and_the_users_own_skill_is_left_alone(cli, home):
    flags = ["--name", "local_memory"]
    first, second = cli.json("sync-skills", *flags), cli.json("sync-skills", *flags)
    copy = home.root / "skills" / "local-memory-maintenance" / "SKILL.md"
    assert (first["changed"], second["changed"]) == (True, False)
    assert "name: local-memory-maintenance" in copy.read_text()
    assert cli.json("install-shim", *flags)["copied_skill_cleanup"]["removed"]

    copy.parent.mkdir()
    copy.write_text("mine")

    assert cli("sync-skills", *flags).code == 1
    assert not cli.json("install-shim", *flags)["copied_skill_cleanup"]["removed"]
    assert copy.read_text() == "mine"


def test_both_cron_prompts_name_the_skill(cli):
    autonomous, careful = (cli("schedule", "prompt", *flag).out for flag in ([], ["--report-only"]))

    assert "deltos-maintenance" in autonomous
    assert "Autonomy: autopilot" in autonomous
    assert "Autonomy: dry-run" in careful
