import runpy
from pathlib import Path

import pytest

from deltos.model.settings import DEFAULT_MODEL
from deltos.retrieval import embedding_models
from deltos.retrieval.embedding_models import embedder_for
from tests.support.needs import need_module

EXAMPLE = Path(__file__).parents[3] / "examples" / "lancedb_index.py"


@pytest.fixture
def example(semantic):
    need_module("lancedb", "lancedb")
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture
def opened(example, memory, tmp_path):
    embed = embedder_for(DEFAULT_MODEL, None, wait=True).embed
    return lambda: example["LanceIndex"](memory, tmp_path / "lance", embed, dimensions=384)


def texts(index, query, **options):
    return [item.text for item in index.search(query, **options)]


@pytest.mark.filterwarnings("ignore:optimize")
def test_a_withdrawn_hit_is_not_served_even_before_the_index_knows(opened, memory, tmp_path):
    key = memory.put("The spare key is under the blue pot", name="it's the key").ref
    van = memory.put("The van takes diesel").ref
    index = opened()
    index.catch_up()
    assert texts(index, "How do I get into the house?", limit=1) == [memory.read(key).text]

    memory.forget(key, erase=True, apply=True)
    assert key in index.refs()
    assert texts(index, "How do I get into the house?") == ["The van takes diesel"]

    reopened = opened()
    reopened.catch_up()
    assert reopened.refs() == [van]
    reopened.purge()
    files = [file for file in (tmp_path / "lance").rglob("*.lance") if file.is_file()]
    assert [any(ref.version.encode() in f.read_bytes() for f in files) for ref in (van, key)] == [
        True,
        False,
    ]


def test_hits_that_a_person_may_not_see_leave_no_gap(opened, memory):
    memory.run("peer add", id="visitor")
    for number in range(9):
        memory.put(f"The spare key number {number} is in the drawer")
    memory.put("The bell is broken", audience="everyone")
    index = opened()
    index.catch_up()
    assert texts(index, "spare key", peer="visitor", limit=1) == ["The bell is broken"]


def test_a_replay_a_restore_and_a_repair(opened, memory, tmp_path):
    index, cursor = opened(), tmp_path / "lance" / "cursor"
    index.catch_up()
    first_cursor = cursor.read_text()
    kept = memory.put("The van takes diesel").ref
    memory.backup(tmp_path / "backup.db")
    lost = memory.put("The cat is called Biscuit").ref
    for _ in range(2):
        cursor.write_text(first_cursor)
        index.catch_up()
    assert sorted(index.refs()) == sorted([kept, lost])

    memory.restore(tmp_path / "backup.db", apply=True)
    index.catch_up()
    assert index.refs() == [kept]

    corrected = memory.correct(kept, "The van takes petrol").ref
    index.repair()
    assert index.refs() == [corrected]


def test_it_runs_as_a_script(example, memory, home, tmp_path, capsys):
    source, folder = embedding_models.model_folder(DEFAULT_MODEL), tmp_path / "model"
    folder.mkdir()
    for file in source.glob("*.json"):
        (folder / file.name).symlink_to(file)
    (folder / "model.onnx").symlink_to(source / embedding_models.onnx_file(source))
    memory.put("The van takes diesel")
    memory.put("The cat is called Biscuit")
    arguments = [home.store, tmp_path / "lance", "Which fuel?", "--model-folder", folder]
    example["main"](list(map(str, arguments)))
    assert "diesel" in capsys.readouterr().out.splitlines()[0]
