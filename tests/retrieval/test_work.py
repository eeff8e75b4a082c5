"""Remembering what was done, and in which project, through `Memory.session`."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from deltos.model.errors import Forbidden, InvalidInput
from deltos.store.projects import project_at

SEEDING = [
    {"command": "ls", "output": "seed.sh", "exit_code": 0},
    {"command": "sh seed.sh", "output": "starting\nE4012 tenant missing", "exit_code": 1},
    {"command": "sh seed.sh --force-tenant=acme", "output": "40 rows", "exit_code": 0},
]
CURE = "sh seed.sh --force-tenant=acme"


def git(folder, *arguments):
    who = ["-c", "user.name=Odile", "-c", "user.email=odile@example.com"]
    subprocess.run(["git", "-C", folder, *who, *arguments], check=True, capture_output=True)


@pytest.fixture
def repository(tmp_path):
    def make(name, remote=None):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        git(folder, "init")
        git(folder, "commit", "--allow-empty", "-m", "Start")
        if remote:
            git(folder, "remote", "add", "origin", remote)
        return folder

    return make


@pytest.fixture
def bob(chats):
    chats.direct("1002", "Bob").say("Hello")
    return "telegram:1002"


def seed(memory, session="seeding", **more):
    chat = memory.session(session, **more)
    chat.record("seed the dev database please", "Done, it has 40 rows.", actions=SEEDING)
    return chat


def recalled(memory, query="E4012 tenant"):
    return [item.text for item in memory.recall(query).items]


@pytest.mark.parametrize(
    "remote",
    [
        "git@github.com:Acme/shop.git",
        "https://odile:p@ss/w0rd@github.com/acme/shop",
        "ssh://git@GitHub.com:22/acme/shop.git/",
    ],
)
def test_a_project_is_its_remote_without_credentials(repository, remote):
    assert project_at(str(repository("checkout", remote))) == "github.com/acme/shop"


def test_worktrees_and_clones_are_one_project_even_without_a_remote(repository, tmp_path):
    shop = repository("shop")
    git(shop, "worktree", "add", tmp_path / "fix")
    git(tmp_path, "clone", shop, "copy")
    (tmp_path / "fix" / "src").mkdir()

    found = {project_at(str(tmp_path / name)) for name in ("shop", "fix/src", "copy")}

    assert found == {str(shop)}
    assert project_at(str(tmp_path)) is None


def test_damaged_git_files_still_name_a_project(repository, tmp_path):
    shop = repository("shop")
    (shop / ".git" / "config").write_bytes(b'\xff\0[remote "origin"]\nurl\n')

    assert project_at(str(shop)) == str(shop)
    assert project_at("no\0path") is None


def test_the_error_finds_the_command_that_worked(memory):
    seed(memory)

    assert recalled(memory)[0] == (
        f"Failed: sh seed.sh → Error: E4012 tenant missing → Worked: {CURE}"
    )


def test_actions_go_with_a_turn_that_is_undone(memory):
    assert len(seed(memory).rewind().undone) == 2
    assert recalled(memory) == []


@pytest.mark.parametrize("description", ["seed the dev database", "E4012 tenant missing"])
def test_erasing_the_turn_or_the_error_leaves_no_command_on_disk(memory, home, description):
    seed(memory)

    memory.run("forget", about=description, erase=True, apply=True)

    assert not any(b"force-tenant" in file.read_bytes() for file in home.store.parent.glob("*.db*"))


def test_actions_are_kept_only_for_the_owner_and_only_if_wanted(memory, bob, tmp_path):
    seed(memory, "bobs", peer=bob)
    memory.run("config", key="save_actions", value="false")
    seed(memory)

    assert recalled(memory) == []
    with pytest.raises(Forbidden, match="only the owner's"):
        seed(memory, "bobs", peer=bob, directory=tmp_path)


def test_actions_are_not_offered_for_learning(memory):
    seed(memory)

    packet = json.dumps(memory.run("reflection-packet", session="seeding"))

    assert "40 rows" in packet
    assert "E4012" not in packet


def test_bad_actions_and_directories_are_refused_by_name(memory, tmp_path):
    with pytest.raises(InvalidInput, match="either a command or a file"):
        memory.session("a").record("hi", "hello", actions=[{"exit_code": 0}])
    with pytest.raises(InvalidInput, match="is no folder"):
        memory.session("a", directory=tmp_path / "gone").context("hi")


def test_a_failing_command_brings_its_cure_once(memory, bob):
    seed(memory)
    chat = memory.session("later")

    assert chat.cure("make seed", "E4013 disk missing") == ""
    line = chat.cure("make seed", "go\nE4012 tenant missing")

    assert CURE in line
    assert "\n" not in line
    assert chat.cure("sh seed.sh", "E4012 tenant missing") == ""
    assert memory.session("bobs", peer=bob).cure("sh seed.sh", "E4012 tenant missing") == ""
    chat.compact()
    assert CURE in chat.cure("sh seed.sh", "E4012 tenant missing")


def test_a_cure_may_have_come_in_a_later_turn(memory):
    chat = memory.session("seeding")
    chat.record("seed it", "Which tenant?", actions=SEEDING[:2])
    assert memory.session("b").cure("sh seed.sh", "E4012 tenant missing") == ""
    chat.record("acme", "Done.", actions=SEEDING[2:])

    assert CURE in memory.session("b").cure("sh seed.sh", "E4012 tenant missing")


def test_a_cure_from_another_project_says_so(memory, repository):
    seed(memory, directory=repository("shop", "git@github.com:acme/shop.git"))
    clone = repository("elsewhere/checkout", "https://github.com/acme/shop")

    def cure(directory):
        chat = memory.session(directory.name, directory=directory)
        return chat.cure("sh seed.sh", "E4012 tenant missing")

    assert "in another project, shop" in cure(repository("blog"))
    assert 'Deltos memory: "Failed' in cure(clone)


def block(memory, prompt, directory=None):
    """Return what a new conversation is given for its first prompt."""
    chat = memory.session(f"asking-{len(memory.run('sessions'))}", directory=directory)
    return chat.context(prompt).text


def lines(memory, prompt, directory=None):
    return block(memory, prompt, directory).partition("## Relevant now\n")[2].splitlines()


@pytest.fixture
def projects(memory, repository):
    """Two repositories, each with its own way to run the tests. The blog was worked on last."""
    made = repository("shop", "git@github.com:acme/shop.git"), repository("blog")
    for folder, command in zip(made, ("uv run pytest -q", "npm test"), strict=True):
        chat = memory.session(folder.name, directory=folder)
        done = [{"command": command, "exit_code": 0}]
        chat.record("run the tests", f"You run the tests with {command}. All pass.", actions=done)
        chat.record(f"why is the {folder.name} header so slow?", "It loads a font.")
    return made


@pytest.mark.parametrize(
    "prompt",
    [
        "what command did we use to seed the dev database?",
        "How did we seed the database?",
        "Wie haben wir seed ausgeführt?",
        "getting this again:\n\n[12:03:11] seeding\nE4012 tenant missing\nexit status 1",
        "E4012 tenant missing",
    ],
)
def test_a_question_or_a_pasted_error_gets_the_command_that_worked(memory, projects, prompt):
    seed(memory)

    assert any(CURE in line for line in lines(memory, prompt)[:2])


@pytest.mark.parametrize(
    "prompt", ["How do I bake rye bread?", "write a poem about a seed", "E9000 disk full", "thanks"]
)
def test_other_prompts_get_no_actions(memory, projects, prompt):
    seed(memory)

    assert not [line for line in lines(memory, prompt) if "Worked" in line]


def test_only_the_step_that_answers_is_quoted(memory):
    others = [{"command": f"make target{n}", "exit_code": 0} for n in range(60)]
    memory.session("a").record("set it all up", "Done.", actions=[*SEEDING, *others])

    first = lines(memory, "how did we seed it?")[0]

    assert CURE in first
    assert "target" not in first


@pytest.mark.parametrize("prompt", ["how do I run the tests here?", "run the tests"])
def test_the_present_project_leads_and_others_are_named(memory, projects, prompt):
    for folder, own, other in zip(projects, ("pytest", "npm"), ("npm", "pytest"), strict=True):
        given = lines(memory, prompt, folder)

        assert own in given[0]
        assert all("in another project" in line for line in given if other in line)


def test_another_project_can_be_asked_about_by_name(memory, projects):
    first = lines(memory, "how do I run the tests in blog?", projects[0])[0]

    assert "npm test" in first
    assert "in another project, blog" in first


def test_where_were_we_means_here_also_for_a_session_of_the_release(memory, home, projects):
    shop, _ = projects
    with closing(sqlite3.connect(home.store)) as db, db:  # Release 0.1 stored the path.
        db.execute("UPDATE sessions SET repository = ? WHERE id = 'shop'", (str(shop),))

    given = "\n".join(lines(memory, "where were we?", shop))

    assert "shop header" in given
    assert "blog" not in given


@pytest.mark.parametrize("scope", ["global", "repository"])
def test_rules_about_the_code_stay_in_their_project(memory, projects, scope):
    shop, blog = projects
    memory.run("config", key="project_scope", value=scope)
    chat = memory.session("rules", directory=shop)
    chat.record("Never commit directly to the main branch.", "Understood.")
    chat.record("Always answer me in British English.", "Understood.")

    at_home, away = (block(memory, "hello", folder) for folder in (shop, blog))

    assert "Never commit" in at_home
    assert "Never commit" not in away
    assert 'British English" [' in away


def test_a_narrow_scope_keeps_history_that_belongs_to_no_project(memory, projects):
    memory.session("elsewhere").record("The header font is Garamond", "Noted.")
    memory.run("config", key="project_scope", value="repository")

    given = "\n".join(lines(memory, "what did we say about the header font?", projects[0]))

    assert "Garamond" in given
    assert "blog" not in given


def test_forgetting_an_address_takes_the_commands_that_name_it(memory):
    login = [{"command": "ssh kiln.example.net uptime", "output": "up", "exit_code": 0}]
    with memory.session("one", peer="user") as chat:
        chat.record("my private server is kiln.example.net", "Noted.")
        chat.record("is it up?", "Yes.", actions=login)
        memory.forget(about="kiln.example.net", apply=True)
        chat.record("and now?", "Still up.", actions=[*login, *SEEDING])

    said = json.dumps(memory.run("messages", limit=50)) + memory.context("how did we seed?").text
    assert not memory.recall("kiln").items and "kiln" not in said
    assert CURE in said
