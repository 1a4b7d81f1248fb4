"""A worker, the leader, the head and Redis's primary are cut off while tasks and calls flow.

Afterwards the chaos run's checker recounts everything.
"""

import asyncio
import time
from collections import Counter

import psutil
import pytest

from checks.chaos.checker import Recount, violations
from checks.chaos.evidence import gather
from checks.cluster.network import HUB, Network, cut
from checks.cluster.nodes import wait_for
from checks.cluster.rig import API, ClusterRig
from checks.cluster.traffic import Traffic
from seasoned.core.records import Usage
from seasoned.storage.ledger.redis import RedisLedger
from tests.support.redis import RedisProcess

pytestmark = pytest.mark.timeout(1800)

LEASE_SECONDS = 6
CUT_SECONDS = 2 * LEASE_SECONDS
BACKLOG = 80
"""Tasks that are waiting as a phase begins. They last for half a minute or more."""
SETTINGS = {
    "env": "checks.chaos.environment:Slow",
    "concurrency": 4,
    "lease_seconds": LEASE_SECONDS,
    "service": {"min_workers": 2, "max_workers": 2},
}


async def test_a_call_that_was_given_up_is_not_delivered_when_the_cut_ends(tmp_path):
    with (
        Network() as network,
        RedisProcess(tmp_path, password="secret", host=network.add_host()) as server,
    ):
        ledger = RedisLedger(server.url)
        once = await ledger.charge("queue", {"executor": Usage(calls=1)})
        with cut([HUB], [server.host]), pytest.raises(TimeoutError):
            await asyncio.wait_for(ledger.charge("queue", once), 0.3)
        await asyncio.sleep(2)
        assert await ledger.charge("queue", {}) == once
        await ledger.close()


class Partitions:
    """Each method cuts one node off from Redis, then from everything, and joins it up again."""

    def __init__(self, rig, traffic):
        self.rig, self.traffic = rig, traffic
        self.stalled = []
        """The phases in which work did not go on. The run goes on, so that it is recounted."""
        # Each node has a worker and a consolidator, of which only the leader has work.
        before = {node: _consolidator_seconds(node) for node in rig.cpus}
        time.sleep(5)
        self.worker, self.leader = sorted(
            rig.cpus, key=lambda n: _consolidator_seconds(n) - before[n]
        )

    def cut_worker(self):
        self.begin("a worker without Redis")
        with cut([self.worker.host], self.rig.redis_hosts):
            self.expect_progress(CUT_SECONDS)
            self.begin("a worker without anything")
            with cut([self.worker.host], self.peers_of(self.worker)):
                self.expect_progress(CUT_SECONDS)

    def cut_leader(self):
        """The other consolidator takes over once the supervisor gets no answer from this one."""
        self.begin("the leader without Redis")
        with cut([self.leader.host], self.rig.redis_hosts):
            self.expect_progress(CUT_SECONDS, learning=False)
            self.begin("the leader without anything")
            with cut([self.leader.host], self.peers_of(self.leader)):
                self.expect_progress(0)
        self.begin("the former leader's return")
        self.expect_progress(CUT_SECONDS)

    def cut_head(self):
        """It outlives a short cut. In a long one its liveness probe fails, and it is replaced."""
        rig, head = self.rig, self.rig.head
        self.begin("the head without Redis")
        with cut([head.host], rig.redis_hosts):
            self.expect_progress(CUT_SECONDS)
            assert rig.head_is_live()
            self.begin("the head without anything, briefly")
            with cut([head.host], self.peers_of(head)):
                time.sleep(CUT_SECONDS)
        self.begin("the head's return")
        self.expect_progress(CUT_SECONDS)
        self.begin("the head without anything", 3 * BACKLOG // 2)
        with cut([head.host], [*rig.redis_hosts, *self.peers_of(head)]):
            probe = rig.release.container("head")["livenessProbe"]
            for _ in range(probe["failureThreshold"]):
                next_probe = time.monotonic() + probe["periodSeconds"]
                assert not rig.head_is_live()
                time.sleep(max(0, next_probe - time.monotonic()))
            head.kill()
            self.expect_progress(0)
        self.begin("a new head's start", 0)
        rig.start_head()
        rig.until(lambda: "seasoned_workers 2" in rig.get("/metrics"), 150)
        self.begin("a new head", BACKLOG // 3)
        self.expect_progress(0)

    def cut_primary(self):
        """An API node stays with the old primary, whose writes no replica confirms."""
        (first, others), api = self.rig.redis_hosts, self.rig.apis[1].host
        rest = {node.host for node in self.rig.cluster.nodes} - {api}
        self.begin("Redis's primary and an API node without the other servers")
        with cut([first], [others, *rest]), cut([api], [others]):
            self.rig.redis.fail_over()
            self.expect_progress(CUT_SECONDS)
        self.begin("the former primary's return")
        self.expect_progress(CUT_SECONDS)

    def begin(self, phase, backlog=BACKLOG):
        self.rig.submit(max(0, backlog - self.rig.unfinished()))
        self.traffic.begin(phase)

    def peers_of(self, node):
        """The other nodes, the models, the store, the bucket and Ray's own Redis."""
        return [HUB, *(each.host for each in self.rig.cluster.nodes if each is not node)]

    def stats(self):
        time.sleep(1)
        return self.rig.client().stats()

    def expect_progress(self, seconds, learning=True):
        """Wait, and then see that tasks still end, and that their cases are still admitted."""
        time.sleep(seconds)
        then, deadline = self.stats(), time.monotonic() + 30
        while time.monotonic() < deadline:
            self.rig.agents.check()
            now = self.stats()
            learned = now.memory.version > then.memory.version
            if _ended(now) > _ended(then) and (learned or not learning):
                return
        self.stalled.append(self.traffic.phase)


def _consolidator_seconds(node):
    [pid] = node.runs("ConsolidatorActor")
    return psutil.Process(pid).cpu_times().user


def _ended(stats):
    return stats.tasks["succeeded"] + stats.tasks["failed"]


def test_nothing_is_lost_or_counted_twice(tmp_path):
    with ClusterRig(tmp_path, SETTINGS, cores=[1, 1], failover=True) as rig:
        # Few learned lessons are shown in a short run, so this one gives it uses to recount.
        rig.client().add_lesson("area0 area1 area2", "Answer in one word.")
        rig.submit(BACKLOG)
        wait_for(lambda: rig.client().stats().tasks["running"] == 2 * SETTINGS["concurrency"])
        wait_for(lambda: rig.client().stats().memory.cases)
        traffic = Traffic(rig, callers=2, scoring=False)
        partitions, replicas = Partitions(rig, traffic), [node.runs(API) for node in rig.apis]
        with traffic.flowing(), rig.agents.running(pause=1):
            partitions.cut_worker()
            partitions.cut_leader()
            partitions.cut_primary()
            partitions.cut_head()
        traffic.begin("settling")
        rig.settle()
        evidence, survivors = gather(rig), [node.runs(API) for node in rig.apis]
    print(Recount(evidence).summary())
    assert (violations(evidence), partitions.stalled, survivors) == ({}, [], replicas)
    counts = sum(traffic.counts.values(), Counter())
    assert counts["answered"] >= 0.99 * counts["calls"] > 0
