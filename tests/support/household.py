"""An invented household whose memory comes through turns of the real Hermes agent.

The owner talks at the terminal and works in a repository. Ana and Ben each have a direct chat
on Telegram, and share a group.
"""

import json
import re
import subprocess

OWNER = {"platform": "cli"}
ANA = {"platform": "telegram", "user_id": "1001", "user_name": "Ana"}
BEN = {"platform": "telegram", "user_id": "1002", "user_name": "Ben"}
GROUP = {"chat_id": "-500", "chat_type": "group"}

AGENTS = """
import json, os
from run_agent import AIAgent

for session, where, prompts in json.loads({conversations!r}):
    os.environ["TERMINAL_CWD"] = where.pop("cwd", os.getcwd())
    agent = AIAgent(
        model="fake", provider="custom", base_url={url!r}, api_key="x", quiet_mode=True,
        enabled_toolsets=["memory", "terminal"], session_id=session, **where,
    )
    history = []
    for prompt in prompts:
        history = agent.run_conversation(prompt, conversation_history=history)["messages"]
    agent.shutdown_memory_provider(history)
"""


def saves(content, **more):
    return "memory_conclude", {"content": content, **more}


def ends_the_last_saved(content):
    """A tool call that names the fact which the conversation saved last."""

    def call(request):
        results = [each["content"] for each in request["messages"] if each["role"] == "tool"]
        return saves(content, ends=re.search(r'"ref": ?"(.*?)"', results[-1])[1])

    return call


def conversations(shop):
    """Each is a session's id, where it is held, and its turns: a prompt and the model's steps."""
    return [
        ("about-me", OWNER, [
            ("btw I'm allergic to peanuts. Never use emojis in your replies.", "Understood."),
            ("I live in Wellington.", saves("Lives in Wellington"), "A windy place."),
            ("We finally moved!", ends_the_last_saved("Lives in Dunedin"), "Congratulations."),
            ("Off the record: the surprise party is for Ana.", "My lips are sealed."),
            (
                "I bought a small electric kiln for the shed.",
                saves("Owns an electric kiln", applies_to=["pottery", "glaze"]),
                "Mind the ventilation.",
            ),
        ]),
        ("errands", OWNER, [
            ("I lock my bicycle behind the bakery on Quince Lane.", "Good spot."),
            ("Our accountant is Priya Raman.", "I will keep her name at hand."),
            ("My dentist appointment is in three days.", "Shall I remind you?"),
            ("We booked a cabin at Lake Hawea for next month.", "That sounds restful."),
        ]),
        ("seeding", OWNER | {"cwd": str(shop)}, [
            (
                "seed the dev database",
                ("terminal", {"command": "sh seed.sh"}),
                ("terminal", {"command": "sh seed.sh --force-tenant=acme"}),
                "The database is seeded.",
            ),
        ]),
        ("ana", ANA | {"chat_id": "1001", "chat_type": "dm"}, [
            ("My locker is number 6271. I am allergic to shellfish.", "Both noted."),
            ("What did I say about lunch?", "You avoid shellfish, so I would pick the dal."),
        ]),
        ("ben", BEN | {"chat_id": "1002", "chat_type": "dm"}, [
            ("I play the cello on Thursdays.", "Enjoy it."),
            ("memory off", "Memory is off."),
        ]),
        ("group-ana", ANA | GROUP, [("The spare key is under the blue flowerpot.", "Got it.")]),
        ("group-ben", BEN | GROUP, [("Where is the spare key?", "Under the blue flowerpot.")]),
        ("asking", OWNER, [
            ("Where did I leave my bicycle?", "Behind the bakery."),
            ("Suggest a glaze for my pottery", "Try a celadon."),
            ("thanks", "You are welcome."),
        ]),
    ]  # fmt: skip


def live_through(hermes):
    """Hold all the conversations, in one process beside Hermes as its gateway would."""
    shop = hermes.scratch / "shop"
    subprocess.run(["git", "init", "-q", shop], check=True)
    (shop / "seed.sh").write_text('[ -n "$1" ] || { echo E4012 tenant missing; exit 2; }\n')
    held = conversations(shop)
    hermes.model.script = [step for *_, turns in held for _, *steps in turns for step in steps]
    prompts = [(session, where, [turn[0] for turn in turns]) for session, where, turns in held]
    hermes.python(AGENTS.format(conversations=json.dumps(prompts), url=hermes.model.url))
    assert hermes.model.script == []
