from tests.features.importers.sources import facts, recalled, refusal
from tests.support.needs import need_hermes


def test_the_providers_own_store_arrives_as_the_owners(cli, chats, home):
    need_hermes()
    from plugins.memory.holographic.store import MemoryStore

    home.root.mkdir()
    home.config.write_text("plugins:\n  hermes-memory-store:\n    db_path: $HERMES_HOME/holo.db\n")
    with MemoryStore(home.root / "holo.db") as provider:
        provider.add_fact("Prefers oolong to coffee", category="user_pref", tags="tea, drinks")
        doubted = provider.add_fact("The kiln is electric", category="project")
        provider.update_fact(doubted, trust_delta=-0.4)

        cli.json("import", "holographic", "--apply")

    (tea,) = facts(cli).values()
    assert (tea["content"], tea["kind"], tea["source"]) == (
        "Prefers oolong to coffee",
        "preference",
        "holographic",
    )
    assert list(facts(cli, "candidate")) == ["The kiln is electric"]
    assert recalled(cli, "oolong", "user") == [tea["content"]]
    assert chats.direct("1002").search("oolong") == []
    assert cli.json("import", "holographic", "--apply")["run"] is None


def test_a_home_without_one_says_where_it_looked(cli, home):
    assert "memory_store.db: there is no such file" in refusal(cli, home, "holographic")
