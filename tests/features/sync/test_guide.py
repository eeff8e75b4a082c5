import re
import shlex
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs" / "sharing.md"


def test_the_commands_of_the_guide_work(cli, laptop, database, rushdb):
    laptop.memory.remember("Drinks oolong")
    laptop.sync()
    commands = re.findall(r"^\$ deltos (.*)", GUIDE.read_text(encoding="utf-8"), re.MULTILINE)
    for command in [*commands, "sync"]:
        run = cli(*shlex.split(re.sub(r"postgresql://\S+", database.url, command)))
        assert run.code == 0, run.err
    assert rushdb.held("MEMORY_FACT", "text") == ["Drinks oolong"]
