"""Remembering what was done, and in which project, through `Memory.session`."""

import json
import subprocess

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
