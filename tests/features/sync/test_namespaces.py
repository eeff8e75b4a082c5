"""Many profiles in one database."""

import re
from pathlib import Path

import psycopg
import pytest

from deltos.model.errors import RemoteFailure
from tests.support.postgres import PASSWORD

GUIDE = Path(__file__).parents[3] / "docs" / "sharing.md"


def test_each_profile_has_a_namespace_of_its_own(machine, meet, database):
    work, also_work = machine("a/profiles/work"), machine("b/profiles/work")
    plain = machine("a")
    work.memory.remember("The audit is in May")
    plain.memory.remember("Drinks oolong")
    meet(work, also_work, plain)
    assert also_work.facts() == ["The audit is in May"] and plain.facts() == ["Drinks oolong"]
    assert sorted(database.execute("SELECT name FROM deltos.namespaces")) == [
        ("default",),
        ("work",),
    ]


def test_a_namespace_is_only_ever_text(laptop, desk, database):
    name = "o'brien\"; -- 家 %s"
    laptop.memory.remember("Drinks oolong")
    laptop.sync(namespace=name)
    desk.run("config", key="postgres_namespace", value=name)
    desk.sync()
    assert desk.facts() == ["Drinks oolong"]
    assert database.execute("SELECT name FROM deltos.namespaces") == [(name,)]


def test_a_role_that_was_not_let_in_is_told_what_it_needs(laptop, desk, database):
    _, url = database.new_role()
    with pytest.raises(RemoteFailure, match="CREATE on the database"):
        desk.sync(postgres=url)
    laptop.sync()
    with pytest.raises(RemoteFailure, match="GRANT USAGE"):
        desk.sync(postgres=url)


def test_the_roles_of_the_guide_keep_profiles_apart(machine, database):
    machine("admin").sync(namespace="admin")
    script = "".join(
        re.findall(r"```sql\n(CREATE ROLE.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    )
    database.execute(re.sub(r"PASSWORD '.*?'", f"PASSWORD '{PASSWORD}'", script))
    ann, bo = (machine(name, database.server.url(database.name, name)) for name in ("ann", "bo"))
    ann.memory.remember("My locker is 62")
    ann.sync(namespace="ann")
    bo.sync(namespace="bo")
    with pytest.raises(RemoteFailure, match="belongs to another database role"):
        bo.sync(namespace="ann")
    [(hers,)] = database.execute("SELECT id FROM deltos.namespaces WHERE name = 'ann'")
    with psycopg.connect(bo.url, autocommit=True) as link:
        assert link.execute("SELECT name FROM deltos.namespaces").fetchall() == [("bo",)]
        assert link.execute("SELECT * FROM deltos.log").fetchall() == []
        assert link.execute("UPDATE deltos.log SET content = NULL").rowcount == 0
        assert link.execute("DELETE FROM deltos.namespaces WHERE name = 'ann'").rowcount == 0
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            link.execute("INSERT INTO deltos.log VALUES (%s, 99, 1, 'a', 'b', 0, '', '')", (hers,))
    assert "locker" in database.dump()
    ann.memory.forget("my locker", erase=True, apply=True)
    ann.sync(namespace="ann")
    assert "locker" not in database.dump()
