"""The rules of the source's structure that ruff and import-linter cannot express."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parent.parent / "src" / "deltos"

#: Modules that query another database, and the names that its tables share with the store's.
NAMESAKES = {
    "hosts/hermes/history_import.py": {"sessions"},
    "hosts/hermes/history.py": {"sessions"},
}


@cache
def modules():
    return {
        path.relative_to(PLUGIN).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
        for path in sorted(PLUGIN.rglob("*.py"))
    }


@cache
def store_tables():
    files = (PLUGIN / "store" / "schema").rglob("*.sql")
    schema = "\n".join(path.read_text(encoding="utf-8") for path in files)
    return set(re.findall(r"(?:CREATE (?:VIRTUAL )?(?:TABLE|VIEW)|RENAME TO) (\w+)", schema))


def store_tables_in(tree):
    """Return the store's tables that SQL in a module's strings names."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            # Prose says "from sessions" too, so lower case counts only in a whole statement.
            is_statement = re.match(r"\s*(select|insert|update|delete|replace|with)\s", node.value)
            named = r"\b(?:FROM|JOIN|INTO|UPDATE|TABLE)\s+(?:main\.)?\"?(\w+)"
            found.update(re.findall(named, node.value, re.IGNORECASE if is_statement else 0))
    return found & store_tables()


def makes_served(tree):
    """Say whether a module calls `Served`, or casts to a type that has it."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = [(ast.unparse(call.func).rpartition(".")[2], call.args) for call in calls]
    return any(
        name == "Served" or (name == "cast" and "Served" in ast.unparse(args[0]))
        for name, args in names
    )


def test_no_sql_on_the_store_s_tables_stands_outside_the_store():
    found = {
        name: tables
        for name, tree in modules().items()
        if not name.startswith("store/") and (tables := store_tables_in(tree))
    }

    assert found == NAMESAKES


@pytest.mark.parametrize(
    ("source", "tables"),
    [
        ('db.execute("SELECT text FROM versions")', {"versions"}),
        ('db.execute("select text from versions")', {"versions"}),
        ('f"SELECT {columns} FROM own JOIN postings ON {key}"', {"postings"}),
        ('"INSERT OR IGNORE INTO statements VALUES (?)"', {"statements"}),
        ('"UPDATE meta SET value = 1"', {"meta"}),
        ('"Leave out messages from sessions that are open"', set()),
    ],
)
def test_the_search_for_sql_tells_it_from_prose(source, tables):
    assert store_tables_in(ast.parse(source)) == tables


def test_only_the_gate_makes_a_served_record():
    assert [name for name, tree in modules().items() if makes_served(tree)] == ["store/gate.py"]


@pytest.mark.parametrize("source", ["Served(r)", "gate.Served(r)", "cast(list[Served], found)"])
def test_each_way_of_making_a_served_record_is_noticed(source):
    assert makes_served(ast.parse(source))


def classes():
    for name, tree in modules().items():
        yield from ((name, node) for node in ast.walk(tree) if isinstance(node, ast.ClassDef))


def test_no_class_name_is_defined_twice():
    places = {}
    for module, node in classes():
        places.setdefault(node.name.lstrip("_"), []).append(module)

    assert {name: found for name, found in places.items() if len(found) > 1} == {}
