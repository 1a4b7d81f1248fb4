"""The head is killed and replaced, and then an API node, while proxied calls and scores flow."""

import json
import time

import pytest

from checks.chaos.rig import SERVED_MODEL
from checks.cluster.nodes import wait_for
from checks.cluster.rig import API, PROBE_SECONDS, ClusterRig, answers
from checks.cluster.traffic import PAUSE_SECONDS, Traffic

pytestmark = pytest.mark.timeout(1800)

CALLERS = 10
OUTAGE_SECONDS = 70
"""More than the 60 seconds after which a node gives up on a head, by Ray's default."""
MODEL = "ServeReplica:seasoned:model"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    # Nothing calls this model, so it is never loaded. Its replica stands for an engine's.
    settings = {"parammem": {"model": SERVED_MODEL}, "service": {"max_workers": 1}}
    with ClusterRig(tmp_path_factory.mktemp("rig"), settings | {"concurrency": 4}, [1]) as rig:
        rig.submit(1)
        wait_for(lambda: rig.cpus[0].runs("ConsolidatorActor"))
        rig.cpus.append(rig.cluster.add_node(1))  # For the worker: the model has the first's core.
        yield rig


def tasks(numbers):
    teams = "billing", "shipping"
    return [
        {"id": f"team{n}", "input": f"about {teams[n % 2]} task{n}", "expected": teams[n % 2]}
        for n in numbers
    ]


def episodes(rig):
    rows = map(json.loads, rig.get("/v1/memory/export").splitlines())
    return [row["episode"] for row in rows if "episode" in row]


def test_a_learners_version_reaches_a_worker_on_another_node(rig):
    client, fitted = rig.client(), 'seasoned_learner_failed{learner="head",'
    list(client.wait(client.submit(tasks(range(24)))))
    wait_for(lambda: fitted in rig.get("/metrics"), 60)
    assert 'seasoned_up{part="bucket"} 1.0' in rig.get("/metrics")
    list(client.wait(client.submit(tasks(range(24, 32)))))
    assert [bool(node.runs("WorkerActor")) for node in rig.cpus] == [False, True]

    def proposers():
        reads = (read for episode in episodes(rig) for read in episode.get("reads", ()))
        return {each["learner"] for read in reads for each in read.get("proposed", ())}

    wait_for(lambda: "head" in proposers(), 15)


def test_calls_are_answered_and_nothing_is_lost_without_the_head_or_an_api_node(rig):
    client, apis = rig.client(), rig.apis

    def replicas():
        return [*(node.runs(API) for node in apis), rig.cpus[0].runs(MODEL)]

    before, traffic = replicas(), Traffic(rig, CALLERS, scoring=True)
    assert [len(each) for each in before] == [1, 1, 1] and not rig.head.runs(API)
    with traffic.flowing():
        time.sleep(5)
        accepted = client.submit(tasks(range(32, 96)))
        wait_for(lambda: client.stats().tasks["running"], 30)
        traffic.begin("without the head")
        rig.head.kill()
        accepted += client.submit(tasks(range(96, 104)))
        time.sleep(OUTAGE_SECONDS)
        assert not rig.unfinished()  # The worker goes on with the namespace that it had.
        for node in *apis, *rig.cpus:  # The chart's liveness probe.
            assert answers(f"http://{node.address}:{node.agent_port}/api/healthz")

        traffic.begin("while a new head starts")
        began = time.monotonic()
        rig.start_head()
        wait_for(lambda: "seasoned_workers 1" in rig.get("/metrics"), 180)
        print(f"It had started a worker after {time.monotonic() - began:.0f} s.")
        accepted += client.submit(tasks(range(104, 112)))
        wait_for(lambda: not rig.unfinished())
        assert replicas() == before

        traffic.begin("without an API node")
        apis[1].kill()
        time.sleep(15)

    wait_for(lambda: not client.stats().behind["admission"], 120)
    stored = {episode["id"]: episode.get("reward") for episode in episodes(rig)}
    lost = [id for id, reward in traffic.scores.items() if stored.get(id) != reward]
    print(f"Lost: {len(lost)} of {len(traffic.scores):,} acknowledged scores.")
    assert not lost
    assert {task.status for task in client.wait(accepted)} <= {"succeeded", "failed"}
    counts = traffic.counts["without the head"] + traffic.counts["while a new head starts"]
    assert counts["calls"] >= 1000
    assert min(counts["answered"], counts["scored"]) >= 0.99 * counts["calls"]
    # Callers reach a dead node until its probe fails.
    counts = traffic.counts["without an API node"]
    assert counts["calls"] - counts["answered"] <= CALLERS * (1 + PROBE_SECONDS / PAUSE_SECONDS)
    assert counts["answered"] > counts["calls"] / 2
