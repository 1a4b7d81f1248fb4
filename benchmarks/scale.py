"""`seasoned run` on 100,000 tasks against 10,000, with a stub that answers at once."""

import re
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx

from benchmarks import harness


def journal_length(home):
    with suppress(sqlite3.Error), closing(sqlite3.connect(home / "ledger.sqlite")) as ledger:
        return ledger.execute("SELECT count(*) FROM events").fetchone()[0]
    return 0


def peak_megabytes(process):
    """The most memory that it has held by the time that it ends, its report included."""
    peak = 0
    while process.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1]) * 1024 / 1e6
        time.sleep(0.2)
    return peak


def measure(url, count):
    """Memory is in megabytes, when a quarter of the tasks have ended and when nearly all have."""
    home = harness.fresh("scale")
    tasks = harness.write_tasks(home / "tasks.jsonl", count, "tasks")
    flags = "--home", home, "--base-url", f"{url}/v1", "--concurrency", 128, *harness.STUB_EMBEDDER
    memory, journal = {}, 0
    with harness.start("run", tasks, *flags) as run:
        for share in (0.25, 0.95):
            while harness.ended(url) < share * count:
                assert run.process.poll() is None, run.stderr
                time.sleep(0.3)
                journal = max(journal, journal_length(home) if harness.ended(url) else 0)
            memory[share] = harness.by_role(run, lambda process: process.memory_info().rss / 1e6)
        peak = peak_megabytes(run.process)
        harness.finish(run)
    log = httpx.get(f"{url}/log").json()
    each = 1000 * (log["ended"][-1] - log["first"]) / count
    figures = {"longest_journal": journal, "memory": memory, "command_peak": peak}
    harness.report(count, milliseconds_per_task=each, **figures)
    return each


if __name__ == "__main__":
    with harness.stub(0) as url:
        times = [measure(url, int(count)) for count in sys.argv[1:] or (10_000, 100_000)]
    harness.report("scale", ratio=times[-1] / times[0])
