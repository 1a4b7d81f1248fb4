"""One queue of the SQLite ledger, as seen from inside one transaction."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel

from seasoned.core.records import Event, Result, Role, Status, Task, Usage
from seasoned.core.settings import LedgerLimits
from seasoned.storage.ledger import common
from seasoned.storage.ledger.base import Claim, Commit, ConditionalWrite, TaskPage, TtlEntry
from seasoned.storage.ledger.rows import (
    PAGE,
    DocumentRow,
    EventRow,
    QueueRow,
    Row,
    TaskRow,
    TtlRow,
    columns,
    row_of,
)

_TABLES: dict[type[Row], str] = {
    TaskRow: "tasks",
    EventRow: "events",
    DocumentRow: "documents",
    TtlRow: "slips",
}


class QueueState(BaseModel):
    """The queue's running totals, which spare every operation a scan."""

    serial: int
    """The source of places, tokens, cursors and fences. It is never behind the clock, in
    microseconds, so a place gives its task's age, and a recreated queue repeats no value."""
    counts: dict[Status, int] = dict.fromkeys(get_args(Status), 0)
    kept: int = 0
    head: int = 0
    trimmed: int = 0
    journal_bytes: int = 0
    leader: str | None = None
    fence: int | None = None
    leads_until: float = 0.0
    usage: dict[Role, Usage] = {}


class SqliteQueue:
    """Implements the `Ledger` methods of the same names, inside the caller's transaction."""

    def __init__(self, db: sqlite3.Connection, name: str, limits: LedgerLimits) -> None:
        self._db, self._name, self._limits = db, name, limits
        self._now, self._rows_written = time.time(), db.total_changes
        row = self._sql("SELECT state FROM lanes WHERE name = :lane").fetchone()
        self._stored = row[0] if row else QueueState(serial=int(self._now * 1e6)).model_dump_json()
        self.state = QueueState.model_validate_json(self._stored)

    def save(self) -> None:
        """Every write moves the serial, which is also the queue's revision."""
        if self.state.model_dump_json() != self._stored:
            self._next_serial()
            self._sql("REPLACE INTO lanes VALUES (:lane, :to)", to=self.state.model_dump_json())
        elif self._db.total_changes != self._rows_written:  # This leaves a dropped queue dropped.
            self._next_serial()
            query = "UPDATE lanes SET state = :to WHERE name = :lane"
            self._sql(query, to=self.state.model_dump_json())

    def submit(self, tasks: Sequence[Task]) -> list[str]:
        if taken := self.conflicts(tasks):
            raise common.id_taken(taken[0])
        new = [task for task in common.distinct(tasks) if not self._task("1", task.id)]
        self._require_room(len(new))
        if new:
            self._require_journal_room()
        for task in new:
            self._sql(
                "INSERT INTO tasks (lane, id, fingerprint, place, status, due, task)"
                " VALUES (:lane, :id, :fingerprint, :place, 'queued', 0, :task)",
                id=task.id,
                fingerprint=task.fingerprint,
                place=self._next_serial(),
                task=common.encode(task),
            )
        self.state.counts["queued"] += len(new)
        return [task.id for task in new]

    def conflicts(self, tasks: Sequence[Task]) -> list[str]:
        known = ((task, self._task("fingerprint", task.id)) for task in tasks)
        return [task.id for task, row in known if row and row[0] != task.fingerprint]

    def anything_due(self) -> bool:
        due = self._sql("SELECT 1 FROM tasks WHERE lane = :lane AND due <= :now LIMIT 1")
        return due.fetchone() is not None

    def claim(self, limit: int, seconds: float) -> list[Claim]:
        # An expired lease keeps its token, and so stays good, until the task is claimed again.
        self._sql("UPDATE tasks SET due = 0 WHERE lane = :lane AND due > 0 AND due <= :now")
        oldest = (
            "SELECT id, status, deliveries, lapses, task FROM tasks"
            " WHERE lane = :lane AND due = 0 ORDER BY place LIMIT 1"
        )
        claims: list[Claim] = []
        while len(claims) < limit and (row := self._sql(oldest).fetchone()):
            task_id, status, deliveries, lapses, body = row
            if status == "running":
                lapses += 1
                if lapses >= self._limits.lapses:
                    self._finish(task_id, "error", common.LAPSED)
                    continue
            claim = Claim(common.decode_task(body), self._next_serial(), deliveries + 1, lapses)
            self._move(status, "running")
            self._update(
                task_id,
                status="running",
                due=self._now + seconds,
                token=claim.token,
                deliveries=claim.deliveries,
                lapses=lapses,
            )
            claims.append(claim)
        return claims

    def renew(self, claim: Claim, seconds: float) -> bool:
        if held := self._holds(claim):
            self._update(claim.task.id, due=self._now + seconds)
        return held

    def commit(self, commits: Sequence[Commit]) -> list[int | None]:
        return [self._commit(commit) for commit in commits]

    def _commit(self, commit: Commit) -> int | None:
        stored = common.encode_commit(commit)
        if not self._holds(commit.claim):
            return None
        self._finish(stored.id, stored.status, stored.error, stored.result)
        return self._append(stored.event) if stored.event else 0

    def fail(self, claim: Claim, error: str, delay: float) -> None:
        if not self._holds(claim):
            return
        failures = self._task("failures", claim.task.id)[0] + 1
        if failures >= self._limits.failures:
            self._finish(claim.task.id, "error", json.dumps(error))
        else:
            self._requeue(claim, due=self._now + delay, failures=failures, error=json.dumps(error))

    def release(self, claims: Sequence[Claim]) -> None:
        for claim in filter(self._holds, claims):
            self._requeue(claim, due=0, deliveries=claim.deliveries - 1)

    def retry(self, ids: Sequence[str]) -> list[str]:
        ended = [id_ for id_ in dict.fromkeys(ids) if self._task("status", id_) == ("error",)]
        self._require_room(len(ended))
        for task_id in ended:
            self._move("error", "queued")
            self._update(
                task_id, status="queued", due=0, cursor=None, result=None, failures=0, lapses=0
            )
        self.state.kept -= len(ended)
        return ended

    def withdraw(self, ids: Sequence[str]) -> None:
        for task_id in ids:
            if (row := self._task("status", task_id)) and row[0] in ("queued", "running"):
                self._sql("DELETE FROM tasks WHERE lane = :lane AND id = :id", id=task_id)
                self.state.counts[row[0]] -= 1

    def cancel(self, ids: Sequence[str]) -> list[str]:
        cancelled = []
        for task_id in ids:
            if (row := self._task("status", task_id)) and row[0] in ("queued", "running"):
                self._move(row[0], "running")
                self._finish(task_id, "cancelled", "null")
                cancelled.append(task_id)
        return cancelled

    def unanswered(self, start: str | None, limit: int) -> TaskPage:
        rows = self._sql(
            "SELECT id, place, task FROM tasks INDEXED BY unanswered"
            " WHERE lane = :lane AND task IS NOT NULL AND id >= :start ORDER BY id LIMIT :limit",
            start=start or "",
            limit=limit + 1,
        ).fetchall()
        tasks = [(place / 1e6, common.decode_task(body)) for _, place, body in rows[:limit]]
        return TaskPage(tasks, rows[limit][0] if len(rows) > limit else None)

    def erase_unanswered(self, fence: int, results: Sequence[Result]) -> None:
        self._require_leader(fence)
        for result in results:
            self.cancel([result.id])
            if (row := self._task("status, task IS NOT NULL", result.id)) and row[1]:
                self._move(row[0], "cancelled")
                blank = {"task": None, "error": None, "result": common.encode(result)}
                self._update(result.id, status="cancelled", **blank)

    def waited(self) -> float:
        (place,) = self._sql(
            "SELECT min(place) FROM tasks INDEXED BY unfinished"
            " WHERE lane = :lane AND due IS NOT NULL"
        ).fetchone()
        return max(self._now - place / 1e6, 0.0) if place else 0.0

    def unfinished(self) -> list[str]:
        rows = self._sql(
            "SELECT id FROM tasks INDEXED BY unfinished"
            " WHERE lane = :lane AND due IS NOT NULL ORDER BY place"
        )
        return [task_id for (task_id,) in rows]

    def results(self, ids: Sequence[str]) -> dict[str, Result]:
        rows = ((task_id, self._task("status, error, task, result", task_id)) for task_id in ids)
        return {task_id: common.decode_result(*row) for task_id, row in rows if row}

    def finished(
        self, after: int, limit: int, only_errors: bool = False
    ) -> list[tuple[int, Result]]:
        which = "INDEXED BY errors WHERE status = 'error' AND" if only_errors else "WHERE"
        rows = self._sql(
            f"SELECT cursor, status, error, task, result FROM tasks {which}"
            " lane = :lane AND cursor > :after ORDER BY cursor LIMIT max(:limit, 0)",
            after=after,
            limit=limit,
        )
        return [(cursor, common.decode_result(*row)) for cursor, *row in rows]

    def counts(self) -> dict[Status, int]:
        return self.state.counts

    def head(self) -> int:
        return self.state.head

    def events(self, after: int, limit: int) -> list[tuple[int, Event]]:
        rows = self._sql(
            "SELECT position, body FROM events"
            " WHERE lane = :lane AND position > :after ORDER BY position LIMIT max(:limit, 0)",
            after=after,
            limit=limit,
        )
        return [(position, common.decode_event(body)) for position, body in rows]

    def journal_fill(self) -> float:
        events = self.state.head - self.state.trimmed
        return common.journal_fill(events, self.state.journal_bytes, self._limits)

    def append(self, event: Event) -> int:
        return self._append(common.encode(event))

    def write_if(self, writes: Sequence[ConditionalWrite]) -> list[int | None]:
        if any(write.event for write in writes):
            self._require_journal_room()
        self._sql(
            "DELETE FROM slips WHERE rowid IN"
            " (SELECT rowid FROM slips WHERE lane = :lane AND expires <= :now LIMIT :most)",
            most=common.PRUNE_BATCH * len(writes),
        )
        self._register_queue()
        return [self._write_one(write) for write in writes]

    def ttl_entries(self, keys: Sequence[str]) -> dict[str, TtlEntry]:
        query = "SELECT body, position FROM slips WHERE lane = :lane AND key = :key"
        query += " AND expires > :now"
        return {key: TtlEntry(*row) for key in keys for row in self._sql(query, key=key)}

    def scan_ttl_entries(self, prefix: str, after: str, limit: int) -> dict[str, str]:
        rows = self._sql(
            "SELECT key, body FROM slips WHERE lane = :lane AND key >= :low AND key < :high"
            " AND key != :after ORDER BY key LIMIT :limit",
            low=max(prefix, after),
            high=prefix + common.PAST_ANY_KEY,
            after=after,
            limit=limit,
        )
        return dict(rows)

    def take_ttl_entry(self, prefix: str) -> str | None:
        first = self._ttl_entries_from(
            "SELECT rowid, body", prefix, "AND +expires > :now ORDER BY key"
        )
        if (row := first.fetchone()) is None:
            return None
        self._sql("DELETE FROM slips WHERE rowid = :row", row=row[0])
        return str(row[1])

    def discard_ttl_entries(self, prefix: str) -> None:
        self._ttl_entries_from("DELETE", prefix)

    def overwrite(self, fence: int, events: Mapping[int, Event], results: Sequence[Result]) -> None:
        self._require_leader(fence)
        for position, event in events.items():
            self.state.journal_bytes -= self._event_bytes(position, position)
            query = "UPDATE events SET body = :body WHERE lane = :lane AND position = :at"
            self._sql(query, at=position, body=common.encode(event))
            self.state.journal_bytes += self._event_bytes(position, position)
        for result in results:
            if self._task("result IS NOT NULL", result.id) == (1,):
                self._update(result.id, result=common.encode(result))

    def trim(self, fence: int, through: int) -> None:
        self._require_leader(fence)
        self.state.journal_bytes -= self._event_bytes(0, through)
        self._sql("DELETE FROM events WHERE lane = :lane AND position <= :through", through=through)
        self.state.trimmed = max(self.state.trimmed, min(through, self.state.head))

    def skip_to(self, fence: int, position: int) -> None:
        self._require_leader(fence)
        if not self.state.head:
            self.state.head = self.state.trimmed = position

    def lead(self, holder: str, seconds: float) -> int | None:
        if self.state.leader != holder:
            if self.state.leader is not None and self.state.leads_until > self._now:
                return None
            self.state.leader, self.state.fence = holder, self._next_serial()
        self.state.leads_until = self._now + seconds
        return self.state.fence

    def resign(self, fence: int) -> None:
        if self.state.fence == fence:
            self.state.leader = self.state.fence = None

    def publish(
        self, fence: int, documents: Mapping[str, str], events: Sequence[Event] = ()
    ) -> int:
        self._require_leader(fence)
        for name, body in documents.items():
            self.put_document(name, body)
        for event in events:
            self._append(common.encode(event))
        return self.state.head

    def put_document(self, name: str, body: str) -> None:
        self._register_queue()
        self._sql("REPLACE INTO documents VALUES (:lane, :name, :body)", name=name, body=body)

    def documents(self, names: Sequence[str]) -> dict[str, str]:
        query = "SELECT name, body FROM documents WHERE lane = :lane AND name = :name"
        return dict(row for name in names for row in self._sql(query, name=name))

    def charge(self, usage: Mapping[Role, Usage]) -> dict[Role, Usage]:
        for role, used in usage.items():
            self.state.usage[role] = self.state.usage.get(role, Usage()) + used
        return self.state.usage

    def drop(self) -> None:
        for table in _TABLES.values():
            self._sql(f"DELETE FROM {table} WHERE lane = :lane")
        self._sql("DELETE FROM lanes WHERE name = :lane")

    def dump(self) -> Iterator[list[Row]]:
        if not self._sql("SELECT 1 FROM lanes WHERE name = :lane").fetchone():
            return
        yield [QueueRow(name=self._name, **self.state.model_dump(include={*columns(QueueRow)}))]
        for shape, table in _TABLES.items():
            order = "ORDER BY position" if shape is EventRow else ""
            found = self._sql(
                f"SELECT {', '.join(columns(shape))} FROM {table} WHERE lane = :lane {order}"
            )
            while page := found.fetchmany(PAGE):
                yield [row_of(shape, values) for values in page]

    def load(self, rows: Sequence[Row]) -> None:
        for row in rows:
            values = row.model_dump(exclude={"kind"})
            match row:
                case QueueRow():
                    counts = self.state.counts | row.counts
                    self.state = QueueState(**values | {"counts": counts, "trimmed": row.head})
                    continue
                case TaskRow():
                    values["due"] = 0 if row.cursor is None else None
                    self.state.kept += row.cursor is not None
                case EventRow():
                    self.state.trimmed -= 1
                    self.state.journal_bytes += len(row.body)
            names, marks = ", ".join(values), ", ".join(f":{name}" for name in values)
            self._sql(
                f"REPLACE INTO {_TABLES[type(row)]} (lane, {names}) VALUES (:lane, {marks})",
                **values,
            )

    def _sql(self, query: str, /, **values: object) -> sqlite3.Cursor:
        return self._db.execute(query, {"lane": self._name, "now": self._now, **values})

    def _register_queue(self) -> None:
        self._sql("INSERT OR IGNORE INTO lanes VALUES (:lane, :state)", state=self._stored)

    def _ttl_entries_from(self, action: str, prefix: str, rest: str = "") -> sqlite3.Cursor:
        query = f"{action} FROM slips WHERE lane = :lane AND key >= :low AND key < :high {rest}"
        return self._sql(query, low=prefix, high=prefix + common.PAST_ANY_KEY)

    def _write_one(self, write: ConditionalWrite) -> int | None:
        found = {key: entry.body for key, entry in self.ttl_entries(list(write.expected)).items()}
        if any(found.get(key) != body for key, body in write.expected.items()):
            return None
        if write.event:
            self.append(write.event)
        for key, (body, seconds) in write.ttl_entries.items():
            self._sql(
                "REPLACE INTO slips VALUES (:lane, :key, :body, :head, :now + :seconds)",
                key=key,
                body=body,
                head=self.state.head,
                seconds=seconds,
            )
        if result := write.result:
            row = self._task("status, result IS NOT NULL", result.id)
            if row and row[1] and row[0] != "error":
                self._move(row[0], result.status)
                self._update(result.id, status=result.status, result=common.encode(result))
        return self.state.head

    def _task(self, columns: str, task_id: str) -> tuple[Any, ...]:
        """Those columns of the task's row, or nothing if there is none."""
        query = f"SELECT {columns} FROM tasks WHERE lane = :lane AND id = :id"
        return self._sql(query, id=task_id).fetchone() or ()

    def _update(self, task_id: str, **columns: object) -> None:
        changes = ", ".join(f"{column} = :{column}" for column in columns)
        query = f"UPDATE tasks SET {changes} WHERE lane = :lane AND id = :id"
        self._sql(query, id=task_id, **columns)

    def _holds(self, claim: Claim) -> bool:
        return self._task("token", claim.task.id) == (claim.token,)

    def _next_serial(self) -> int:
        self.state.serial = max(self.state.serial + 1, int(self._now * 1e6))
        return self.state.serial

    def _move(self, old: Status, new: Status) -> None:
        self.state.counts[old] -= 1
        self.state.counts[new] += 1

    def _requeue(self, claim: Claim, **columns: object) -> None:
        self._move("running", "queued")
        self._update(claim.task.id, status="queued", token=None, **columns)

    def _finish(self, task_id: str, status: Status, error: str, result: str | None = None) -> None:
        self._move("running", status)
        self.state.kept += 1
        cursor = self._next_serial()
        ending = {"status": status, "error": error, "result": result, "cursor": cursor}
        spent = {} if status == "error" or result is None else {"task": None}
        self._update(task_id, due=None, token=None, **ending, **spent)
        if (excess := self.state.kept - self._limits.results) > 0:
            self.state.kept -= self._sql(
                "DELETE FROM tasks WHERE rowid IN (SELECT rowid FROM tasks"
                " WHERE lane = :lane AND cursor > 0 ORDER BY cursor LIMIT :excess)",
                excess=min(excess, common.PRUNE_BATCH),
            ).rowcount

    def _append(self, body: str) -> int:
        self.state.head += 1
        self.state.journal_bytes += len(body)  # It is ASCII.
        self._sql("INSERT INTO events VALUES (:lane, :at, :body)", at=self.state.head, body=body)
        return self.state.head

    def _event_bytes(self, first: int, last: int) -> int:
        query = "SELECT total(length(body)) FROM events WHERE lane = :lane"
        query += " AND position BETWEEN :first AND :last"
        return int(self._sql(query, first=first, last=last).fetchone()[0])

    def _require_room(self, tasks: int) -> None:
        unfinished = self.state.counts["queued"] + self.state.counts["running"]
        if tasks and unfinished + tasks > self._limits.queue:
            raise common.queue_full(self._name, self._limits.queue)

    def _require_journal_room(self) -> None:
        if self.journal_fill() >= 1:
            events = self.state.head - self.state.trimmed
            raise common.journal_full(self._name, events, self._limits)

    def _require_leader(self, fence: int) -> None:
        if self.state.fence != fence:
            raise common.deposed(self._name)
