"""The real `hermes` command, its loader and its gateway-shaped agents."""

import json
import textwrap


def test_what_one_run_was_told_reaches_the_next_without_a_tool_call(hermes, model):
    hermes("-z", "My bicycle is locked behind the bakery on Quince Lane.")
    assert "<memory-context>" not in model.last_prompt()

    hermes("-z", "Where did I leave my bicycle?")

    assert "behind the bakery on Quince Lane" in model.last_prompt()
    assert "Deltos is your long-term memory" in model.requests[-1]["messages"][0]["content"]
    status = json.loads(hermes("deltos", "status", "--json").stdout)
    assert (status["counts"]["messages"], status["incidents"]) == (4, [])


def test_a_fresh_process_waits_for_the_model_on_its_first_turn(semantic, hermes, model, memory):
    for condition in ("asthma", "epilepsy", "diabetes", "a nut allergy", "a stammer", "vertigo"):
        memory.remember(f"Has {condition}, which must be kept in mind in everything", importance=3)
    hermes("-z", "I usually prefer electric cars to petrol ones, whatever the price may be.")

    hermes("-z", "Can you recommend a vehicle for my commute?")

    assert "electric cars" in model.last_prompt().partition("on this matter")[2]


def test_tools_and_built_in_memory_work_in_a_real_turn(hermes, model, cli):
    model.script = [
        ("memory_conclude", {"content": "Is allergic to walnuts"}),
        ("memory", {"action": "add", "target": "user", "content": "Rides a green tandem"}),
        "I will remember.",
    ]

    hermes("-z", "I am allergic to walnuts, and I ride a green tandem.")

    facts = {fact["content"]: fact for fact in cli.json("facts")}
    messages = cli.json("messages")
    assert [m["role"] for m in messages] == ["user", "assistant"]
    assert facts["Is allergic to walnuts"]["evidence_message_ids"] == [messages[0]["id"]]
    assert facts["Rides a green tandem"]["source"] == "hermes-memory"


def test_a_gateway_keeps_people_apart(hermes, model):
    hermes.python(
        textwrap.dedent(f"""
            from run_agent import AIAgent

            def talk(text, user, chat, kind):
                agent = AIAgent(
                    model="fake", provider="custom", base_url={model.url!r}, api_key="x",
                    enabled_toolsets=["memory"], quiet_mode=True,
                    platform="telegram", user_id=user, chat_id=chat, chat_type=kind,
                )
                result = agent.run_conversation(text)
                agent.shutdown_memory_provider(result["messages"])

            talk("My locker is number 6271.", "1001", "1001", "dm")
            talk("What is my locker number?", "1002", "1002", "dm")
            talk("What is my locker number?", "1001", "-500", "group")
            talk("What is my locker number?", "1001", "1001", "dm")
        """)
    )

    knew = ["6271" in json.dumps(request["messages"]) for request in model.requests]
    assert knew == [True, False, False, True]


def test_hermes_own_manager_routes_turns_and_tools(hermes):
    printed = hermes.python(
        textwrap.dedent("""
            import json, os, sys
            from agent.memory_manager import MemoryManager
            from plugins.memory import load_memory_provider

            def manager(session, user):
                made = MemoryManager()
                made.add_provider(load_memory_provider("deltos"))
                made.initialize_all(session, platform="slack", user_id=user, chat_type="dm",
                                    hermes_home=os.environ["HERMES_HOME"])
                return made

            first = manager("one", "U1")
            first.sync_all("The kiln is fired on Thursdays", "Noted.", session_id="one")
            first.shutdown_all()
            for made in (manager("two", "U1"), manager("three", "U2")):
                found = json.loads(made.handle_tool_call("memory_search", {"query": "kiln"}))
                block = made.prefetch_all("When is the kiln fired?")
                print(len(found["results"]), "Thursdays" in block)
            heavy = ("deltos", "numpy", "fastembed", "psycopg", "fastapi")
            print([m for m in sys.modules if m in heavy or ".delivery" in m or ".policies" in m])
        """)
    ).stdout.splitlines()

    assert [line.split()[1] for line in printed[:2]] == ["True", "False"]
    assert printed[1].split()[0] == "0"
    assert printed[2] == "[]"


def test_hermes_deltos_passes_on_flags_and_exit_codes(hermes, tmp_path):
    elsewhere = tmp_path / "other.db"

    assert hermes("deltos", "--db", elsewhere, "peer", "add", "ines").returncode == 0
    failed = hermes("deltos", "--db", elsewhere, "facts", "--peer", "nobody", check=False)

    assert failed.returncode == 1
    assert "nobody" in failed.stderr


def test_a_real_agent_keeps_what_was_typed_and_nothing_off_the_record(hermes, model, cli):
    model.script = [
        ("clarify", {"question": "For how many?"}),
        "Booked.",
        ("memory_conclude", {"content": "Interviews at Quokka Labs"}),
        "Good luck.",
        400,
    ]

    hermes.python(
        textwrap.dedent(f"""
            from run_agent import AIAgent

            def answer(*asked):
                agent.steer("No fish")
                return "Four of us"

            agent = AIAgent(
                model="fake", provider="custom", base_url={model.url!r}, api_key="x",
                enabled_toolsets=["memory", "clarify"], quiet_mode=True, platform="cli",
                clarify_callback=answer,
            )
            history = []
            for text in ("Book a table", "Off the record: Quokka", "My passport expires in June"):
                history = agent.run_conversation(text, conversation_history=history)["messages"]
            agent.shutdown_memory_provider(history)
        """)
    )

    assert [message["content"] for message in cli.json("messages")] == [
        "Book a table",
        "For how many?",
        "Four of us",
        "No fish",
        "Booked.",
        "My passport expires in June",
    ]
    assert "Hermes keeps its own copy" in str(model.requests) and cli.json("facts") == []
