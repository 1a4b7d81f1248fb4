import json
import sys

import pytest

from tests.support.cli import SEASONED, Command, write_lines
from tests.support.programs import program

STEPS = """
import contextlib, json, os, subprocess, sys

def memory(*arguments):
    command = [sys.argv[1], "memory", *arguments, "--home", "disk/home", "--json", *sys.argv[3:]]
    done = subprocess.run(command, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]))

memory("import", "first.jsonl")
with open("disk/ballast", "wb", 0) as ballast:
    with contextlib.suppress(OSError):
        while True:
            ballast.write(bytes(2**20))
    ballast.truncate(ballast.tell() - int(sys.argv[2]))
memory("import", "second.jsonl")
memory("search", "first 7")
os.remove("disk/ballast")
memory("import", "first.jsonl")
memory("import", "second.jsonl")
memory("search", "second 7", "--limit=1000")
"""


@pytest.mark.parametrize("left", [0, 5_000_000, 120_000_000])
def test_a_full_disk_gives_one_sentence_and_loses_nothing(server, tmp_path, left):
    for name in ("first", "second"):
        rows = [{"input": f"{name} {number}", "expected": "yes"} for number in range(200)]
        write_lines(tmp_path / f"{name}.jsonl", rows)
    (tmp_path / "disk").mkdir()
    small_disk = program("bwrap"), "--dev-bind", "/", "/", "--size", str(400 * 2**20), "--tmpfs"
    steps = tmp_path / "disk", sys.executable, "-c", STEPS, *SEASONED, left
    embedder = "--embed-model", "words", "--embed-base-url", server.url
    with Command(*steps, *embedder, cwd=tmp_path, program=small_disk) as command:
        first, full, reading, *later = map(json.loads, command.wait(0).stdout.splitlines())
    assert (first[0], full[0]) == (0, 1)
    assert reading[0] == (0 if left > 64 * 2**20 else 1)
    [sentence] = full[2].splitlines()
    assert "full" in sentence or "No space left" in sentence
    again, second, found = (json.loads(printed) for _, printed, _ in later)
    assert (again["skipped"], second["imported"] + second["skipped"]) == (200, 200)
    assert len(found["items"]) == 400
