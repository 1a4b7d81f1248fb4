"""The product as users get it: installed, with no checkout in reach."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.cli import seasoned
from tests.support.quiz import served_by, write_quiz

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT)
    [built] = folder.glob("*.whl")
    return built


def git_url(folder):
    """A repository of what git would take from the checkout, committed yet or not."""
    names = call(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in filter(lambda name: (CHECKOUT / name).is_file(), names.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in (("init",), ("add", "."), (*author, "commit", "-m", "Snapshot")):
        call("git", *step, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.ray
@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_a_stream(package, server, tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    # A folder named in a .pth file gives its packages, but not its own .pth files: so this
    # environment has our dependencies without the editable install.
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    flags = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"
    call(python, "-m", "pip", "--quiet", "install", *flags, package(tmp_path / "source"))
    where = call(python, "-c", "import seasoned_actors as a; print(a.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(environment)

    command = {"cwd": tmp_path, "program": [environment / "bin/seasoned"]}
    if package is wheel:
        write_quiz(tmp_path / "tasks.jsonl", 8)
        summary = seasoned("run", "tasks.jsonl", *served_by(server), "--json", **command).json
    else:
        server.script = lambda body: "SELECT 1"
        flags = "--limit", 8, "--eval-limit", 2, "--json"
        summary = seasoned("demo", *served_by(server), *flags, **command).json
        assert summary["generated"]
        assert summary["eval"]["tasks"] == 2
        assert summary["report"].startswith(".seasoned-demo/")
    assert summary["succeeded"] + summary["failed"] == summary["memory"]["episodes"] == 8
    assert (tmp_path / summary["report"]).exists()
