import json
from dataclasses import dataclass

from deltos.interfaces.cli.main import main


@dataclass
class Run:
    code: int
    out: str
    err: str


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return Run(code, *self._capsys.readouterr())

    def json(self, *arguments):
        run = self(*arguments, "--json")
        assert run.code == 0, run.err or run.out
        return json.loads(run.out)
