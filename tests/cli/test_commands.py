"""What the command does without Ray: help, dry runs, and refusals before any work."""

import json
import signal
import socket
import sqlite3
import sys
from importlib.metadata import version

import pytest

from seasoned.core.errors import InputError
from seasoned.core.settings import Settings
from seasoned_deploy.cli.output import check_out
from tests.support.cli import Command, refusal, seasoned, write_lines
from tests.support.openai_server import OpenAIServer
from tests.support.quiz import served_by, write_quiz

SLOW_TO_IMPORT = {
    *("ray", "torch", "transformers", "openai", "onnxruntime", "scipy", "sklearn", "redis"),
    *("qdrant_client", "qdrant_edge", "huggingface_hub"),
}


@pytest.fixture
def tasks(tmp_path):
    return write_quiz(tmp_path / "tasks.jsonl", 3)


@pytest.mark.parametrize(
    "arguments", [("--help",), ("run", "--help"), ("run", "tasks.jsonl", "--dry-run")]
)
def test_help_and_dry_runs_import_nothing_slow_and_write_nothing(arguments, tasks, tmp_path):
    program = sys.executable, "-X", "importtime", "-m", "seasoned_deploy.cli"
    command = seasoned(*arguments, program=program, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in command.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & SLOW_TO_IMPORT
    assert list(tmp_path.iterdir()) == [tasks]


def test_version(tmp_path):
    assert seasoned("--version", cwd=tmp_path).stdout == f"seasoned {version('seasoned')}\n"


def test_a_dry_run_takes_flags_variables_and_a_file(tmp_path):
    (tmp_path / "s.toml").write_text('input_field = "q"')
    command = seasoned(
        *("run", "-", "--dry-run", "--config", "s.toml", "--limit", 1),
        stdin="id,q,a\n1,two plus two,4\n2,three plus two,5\n",
        env={"SEASONED_EXPECTED_FIELD": "a"},
        cwd=tmp_path,
    )
    assert command.json == {"id": "1", "input": "two plus two", "expected": "4"}


def test_a_dry_run_of_the_demo_makes_no_home(tmp_path):
    command = seasoned("demo", "--dry-run", "--limit", 2, cwd=tmp_path)
    assert [json.loads(line)["expected"][:6] for line in command.stdout.splitlines()] == [
        "SELECT"
    ] * 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("run", "absent.jsonl"), "absent.jsonl"),
        (("run", "tasks.jsonl", "--set", "concurency=2"), "did you mean concurrency?"),
        (("run", "tasks.jsonl", "--memory", "srpd"), "Unknown memory 'srpd'"),
        (("run", "tasks.jsonl", "--agent", "absent:Agent"), "Cannot load the agent"),
        (("run", "tasks.jsonl", "--out", "./tasks.jsonl"), "would overwrite an input"),
        (("run", "tasks.jsonl", "--home", "tasks.jsonl"), "Cannot use tasks.jsonl as the home"),
        (("run", "\x1b[2Jtwo\nlines"), r"\x1b[2Jtwo\nlines"),
        (("run", "tasks.jsonl", "--memory", "srpd", "--dry-run"), "Unknown memory 'srpd'"),
        (("run", "tasks.jsonl", "--db", "tasks.jsonl"), "add --env sql"),
        (("run", "tasks.jsonl", "--out", "-"), "--out takes a file"),
        (("report",), "holds no run yet"),
        (("memory", "list"), "holds no run yet"),
        (("savings",), "seasoned memory import FILE"),
        (("savings", "--cascade", "95"), "such as 0.95"),
    ],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(arguments, cause, tasks, tmp_path):
    before = tasks.read_bytes()
    assert cause in refusal(*arguments, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [tasks]
    assert tasks.read_bytes() == before


def test_out_is_checked_without_being_touched(tasks, tmp_path):
    home, db, held_out = tmp_path / "home", tmp_path / "db.sqlite", tmp_path / "heldout.jsonl"
    sqlite3.connect(db).close()
    write_lines(held_out, [])
    (tmp_path / "link").symlink_to(tasks)
    (tmp_path / "hard").hardlink_to(tasks)
    settings = Settings(home=home, db=db, eval=held_out)
    for out, cause in {
        tmp_path: "is a folder",
        tmp_path / "absent/out.jsonl": "No such file or directory",
        tasks / "out.jsonl": "Not a directory",
        tmp_path / "link": "overwrite an input",
        tmp_path / "hard": "overwrite an input",
        db: "overwrite an input",
        held_out: "overwrite an input",
        home / "ledger.sqlite": "own data",
        home / "store/spaces.json": "own data",
    }.items():
        with pytest.raises(InputError, match=cause):
            check_out(out, settings, [tasks, None])
    for out in (tmp_path / "out.jsonl", home / "out.jsonl"):
        check_out(out, settings, [tasks])
        assert not out.exists()


def before_ray(folder, *flags, **options):
    sentence = refusal("run", "tasks.jsonl", *flags, cwd=folder, **options)
    assert not (folder / ".seasoned/ray-logs").exists()
    return sentence


@pytest.mark.parametrize("flag", ["--base-url", "--embed-base-url"])
def test_an_unreachable_model_or_embedder(flag, tasks, tmp_path):
    with OpenAIServer() as server, socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{nobody.getsockname()[1]}"
        flags = *served_by(server), flag, f"http://{address}/v1", "--set", "request_retries=0"
        assert address in before_ray(tmp_path, *flags)


def test_a_wrong_key_is_not_repeated(tasks, tmp_path):
    with OpenAIServer(key="right") as server:
        sentence = before_ray(tmp_path, *served_by(server), env={"OPENAI_API_KEY": "sk-mistaken"})
    assert "OPENAI_API_KEY" in sentence
    assert "sk-mistaken" not in sentence


def test_ctrl_c_while_a_check_waits(tasks, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        with Command("run", "tasks.jsonl", "--base-url", url, cwd=tmp_path) as command:
            connection, _ = silent.accept()
            with connection:
                command.process.send_signal(signal.SIGINT)
                command.wait(130)
    assert command.stderr == "Stopped. Nothing is lost, and the same command resumes.\n"
