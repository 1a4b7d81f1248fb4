"""What the benchmarks share: their texts, their servers, and the real `seasoned` command."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from statistics import median
from urllib.request import urlopen

import httpx
import psutil

from seasoned_client.schemas.service import KEY_VARIABLE
from tests.support.cli import Command, wait_for, write_lines

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ.get("SEASONED_TEST_WORK", ROOT / "build" / "benchmarks"))
STUB_EMBEDDER = "--embed-model", "benchmarks.stubs:Embedder"
JSON = {"Content-Type": "application/json"}
ROLES = {
    "worker": "Worker",
    "consolidator": "Consolidator",
    "store": "StoreOwner",
    "api": "ServeReplica:seasoned:Api",
}


def data(name):
    return Path(os.environ["SEASONED_DATA"], name)


def texts(count, seed):
    """Bank customers' messages from Banking77, two to a text so that there are enough."""
    with data("banking77/train.csv").open(newline="") as file:
        messages = [row["text"] for row in csv.DictReader(file)]
    random = Random(seed)
    return [" ".join(random.sample(messages, 2)) for _ in range(count)]


def write_tasks(path, count, seed):
    rows = ({"input": text, "expected": "yes"} for text in texts(count, seed))
    return write_lines(path, rows)


def fresh(name):
    shutil.rmtree(WORK / name, ignore_errors=True)
    (WORK / name).mkdir(parents=True)
    return WORK / name


def start(*arguments, env=None):
    return Command(*arguments, cwd=ROOT, env=env, watch_seconds=5)


def finish(command):
    command.process.wait()
    return command.wait(0)


def filled(name, cases, *flags):
    """A new home with this many cases, each with its episode."""
    home = fresh(name)
    runs = [
        {"input": text, "messages": [], "reward": number % 2, "correction": "yes"}
        for number, text in enumerate(texts(cases, "seeds"))
    ]
    file = write_lines(home / "seeds.jsonl", runs)
    finish(start("memory", "import", file, "--home", home, *STUB_EMBEDDER, *flags))
    return home


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(url):
    """Over plain HTTP. With `verify`, httpx spends 70 ms of each call on loading certificates."""
    return httpx.get(url, trust_env=False, verify=False)


def answers(url):
    with suppress(httpx.TransportError):
        return get(url).is_success


def ended(url):
    """How many tasks the stub has seen end."""
    time.sleep(0.2)
    with urlopen(f"{url}/ended") as reply:
        return int(reply.read())


@contextmanager
def stub(seconds, module="benchmarks.stubs"):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with subprocess.Popen(
        [sys.executable, "-m", module, str(port), str(seconds)], cwd=ROOT
    ) as server:
        try:
            wait_for(lambda: answers(f"{url}/log"))
            yield url
        finally:
            server.kill()


@contextmanager
def service(home, model_url, *flags, key=""):
    models = *(("--base-url", f"{model_url}/v1") if model_url else ()), *STUB_EMBEDDER
    place = "--home", home, "--port", (port := free_port())
    with start("serve", *place, *models, *flags, env={KEY_VARIABLE: key}) as command:
        command.until(lambda: "Serving on" in command.stderr, 280)
        command.url = f"http://127.0.0.1:{port}"
        wait_for(lambda: "seasoned_workers 1" in get(f"{command.url}/metrics").text)
        yield command


def by_role(command, read):
    """The sum of `read(process)` for each kind of process that a command has."""
    totals = Counter()
    for process in (psutil.Process(command.process.pid), *command.descendants()):
        with suppress(psutil.Error):
            title = " ".join(process.cmdline()) if process.pid != command.process.pid else None
            named = (role for role, mark in ROLES.items() if title and mark in title[:60])
            totals[next(named, "ray" if title else "command")] += read(process)
    return totals


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def poster(url):
    """Posts JSON over one connection, with as little work of its own as can be."""
    connection = HTTPConnection(url.removeprefix("http://"))

    def ask(path, body=None, namespace=None):
        headers = JSON | {"X-Seasoned-Namespace": namespace} if namespace else JSON
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body).encode(), headers
        )
        reply = connection.getresponse()
        assert reply.status < 300, reply.read()
        return reply.read()

    return ask


def caught_up(url):
    """Whether both of the consolidator's loops have reached the end of every journal."""
    lines = poster(url)("/metrics").decode().splitlines()
    lags = [line.split()[-1] for line in lines if line.startswith("seasoned_consolidator_lag")]
    return set(lags) == {"0.0"}


def milliseconds(call, arguments):
    """How long each call takes."""
    times = []
    for argument in arguments:
        began = time.perf_counter()
        call(argument)
        times.append(1000 * (time.perf_counter() - began))
    return times


def p50(call, arguments, warming=50):
    return median(milliseconds(call, arguments)[warming:])


def report(name, **figures):
    def rounded(value):
        if isinstance(value, dict):
            return {key: rounded(each) for key, each in value.items()}
        return float(f"{value:.3g}") if isinstance(value, float) else value

    print(json.dumps({name: rounded(figures)}), flush=True)
