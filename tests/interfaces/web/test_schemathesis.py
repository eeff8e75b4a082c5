import subprocess
import sys
from pathlib import Path

from tests.support.doors import TOKEN
from tests.support.needs import need_module

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


def test_generated_requests_get_no_5xx_and_the_answers_that_are_described(
    served, memory, chats, tmp_path
):
    need_module("schemathesis", "schemathesis")
    chats.terminal().say("The kiln fires on Fridays")
    memory.remember("The glaze is celadon")
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run"),
            *(f"{served.url}/v1/openapi.json", "--header", f"Authorization: Bearer {TOKEN}"),
            *("--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "12", "--seed", "7"),
            *("--suppress-health-check", "all", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert memory.run("status")["incidents"] == []
