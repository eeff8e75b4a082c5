"""Prompts that ask for an overview, and name no topic."""

import re

import pytest


def quoted(block):
    return re.findall(r'^- \d.*?"(.*)"', block, re.MULTILINE)


@pytest.fixture(autouse=True)
def history(chats):
    chats.terminal().say("I keep newts. Last time they escaped.", "Mind the lid.")
    chat = chats.terminal()
    chat.say("Fix the failing build", "The import was wrong.")
    chat.say("Now bump the version", "Bumped to 2.1.")
    chats.direct("1001").say("I breed moths", "Lovely.")


@pytest.mark.parametrize(
    "prompt",
    [
        "What did we discuss last time?",
        "Where were we?",
        "What were we working on?",
        "Recap our last conversation",
        "Let's pick up where we left off",
    ],
)
def test_the_last_conversation_is_given_in_order(chats, prompt):
    chat = chats.terminal()
    chat.say("Good morning")

    assert quoted(chat.say(prompt)) == [
        "Fix the failing build",
        "Now bump the version",
        "Bumped to 2.1.",
    ]


@pytest.mark.parametrize("prompt", ["What do you know about me?", "Who am I?"])
def test_people_are_told_what_they_said_of_themselves(chats, prompt):
    assert quoted(chats.terminal().begin(prompt)) == ["I keep newts"]
    assert quoted(chats.direct("1001").begin(prompt)) == ["I breed moths"]
    assert chats.direct("1002").begin(prompt) == ""


def test_a_topic_makes_it_an_ordinary_search(chats):
    assert "newts" in quoted(chats.terminal().begin("What did we say about newts last time?"))[0]
