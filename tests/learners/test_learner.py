"""The Learner plug-in and the registry, through the example that uses public names alone."""

import inspect
import json

import pytest

import seasoned
from examples.word_counts import WordCounts
from seasoned.core import learning
from seasoned.core.configuration import load_settings
from seasoned.core.documents import Serving
from seasoned.core.errors import InputError, OutageError
from seasoned.core.plugins import make_learners
from seasoned.core.records import AdminCommand, Revised, digest
from seasoned.environments.answer import Answer
from seasoned.experience.registry import Registry
from seasoned.loops.offline import apply_through, carry_out
from tests.support.bench import tasks_of, text_of
from tests.support.imports import private_names
from tests.support.lessons import lesson

EXAMPLE = "examples.word_counts:WordCounts"
TOPICS = (("my parcel is lost", "delivery"), ("refund this invoice", "billing"))
TASKS = tasks_of(*((f"{text} {n}", label) for n in range(40) for text, label in TOPICS))
FIRST, LATER = TASKS[:50], TASKS[50:60]


class Sending(Answer):
    """A subclass may do anything with a reply."""


class BrokenProposals(WordCounts):
    async def propose(self, lookup, artefact):
        raise ZeroDivisionError("A bug.")


class BrokenFit(WordCounts):
    async def fit(self, fitting):
        await fitting.store({"half": b"done"})
        raise ZeroDivisionError("A bug.")


@pytest.fixture
def bench_for(make_bench):
    def make(learners=EXAMPLE, **settings):
        usual = {"env": "choice", "labels": ("delivery", "billing"), "memory": "none", "holdout": 0}
        return make_bench(lambda request: "billing", learners=learners, **usual | settings)

    return make


async def versions(bench):
    return (await Registry.read(bench.ledger, bench.settings.namespace)).versions


def test_the_example_imports_public_names_alone():
    assert private_names(inspect.getsource(inspect.getmodule(WordCounts))) == []


@pytest.mark.parametrize("memory", ["none", "auto"])
async def test_a_sure_learner_answers_without_the_executor(bench_for, memory):
    bench = bench_for(memory=memory, memory_options={"modes": ["none"]} if memory == "auto" else {})
    await bench.run(FIRST)
    [version], calls = await versions(bench), len(bench.executor.requests)
    assert (version.state, version.evidence) == ("promoted", "accuracy 1.000")
    results = await bench.run(LATER)
    assert {(each.status, each.stop) for each in results} == {("succeeded", "reused")}
    assert len(bench.executor.requests) == calls
    [episode] = (await bench.experience.episodes(results[0].episodes)).values()
    assert [note.source for note in episode.reads[0].notes] == [f"{EXAMPLE}:{version.name}"]


async def test_a_given_lesson_is_shown_to_the_model_though_a_learner_is_sure(bench_for):
    bench = bench_for(memory="cases")
    await bench.run(FIRST)
    given = lesson("given", "a lost parcel", "Say billing.", given=True, env="choice", parents=())
    position = await bench.ledger.append(bench.settings.namespace, Revised(items=(given,)))
    await apply_through(bench.resources(), position)
    parcel, invoice = await bench.run(LATER[:2])
    assert (parcel.output, parcel.shown, invoice.stop) == ("billing", ("given",), "reused")


async def test_an_unsure_learner_only_advises(bench_for):
    bench = bench_for()
    await bench.run(FIRST)
    [result] = await bench.run(tasks_of(("lost parcel refund", "delivery"), prefix="mixed"))
    assert result.stop == "answered"
    assert "most often: delivery" in text_of(bench.executor.requests[-1])


async def test_it_never_answers_in_an_environment_that_has_not_opted_in(bench_for):
    bench = bench_for(env=f"{__name__}:Sending")
    await bench.run(FIRST)
    assert {result.stop for result in await bench.run(LATER)} == {"answered"}
    assert "most often" in text_of(bench.executor.requests[-1])


def test_it_advises_the_callers_own_solve_and_never_stands_in_for_it(tmp_path):
    guidance = []

    def run(tasks):
        rows = [task.model_dump(include={"id", "input", "expected"}) for task in tasks]
        settings = {"env": "choice", "memory": "none", "holdout": 0, "learners": EXAMPLE}
        embedder = "tests.support.embedder:WordEmbedder"
        seasoned.run(rows, solve=solve, home=tmp_path, embed_model=embedder, **settings)

    def solve(input, text):
        guidance.append(text)
        return "billing"

    run(FIRST)
    run(LATER)
    assert len(guidance) == len(FIRST) + len(LATER)
    assert "most often" in guidance[-1]


async def test_the_no_memory_arms_get_no_learner(bench_for):
    bench = bench_for()
    await bench.run(FIRST, LATER)
    evaluation = bench.manifest.evaluation
    assert {each.stop for each in await bench.results(LATER, evaluation.memory_lane)} == {"reused"}
    bench.configure(holdout=1)
    without = [*await bench.results(LATER, evaluation.baseline_lane), *await bench.run(LATER)]
    assert {each.stop for each in without} == {"answered"}
    assert not any("most often" in text_of(request) for request in bench.executor.requests)


async def test_forgetting_an_episode_deletes_what_was_fitted_on_it(bench_for):
    bench = bench_for()
    await bench.run(FIRST)
    [version] = await versions(bench)
    await carry_out(bench.resources(), AdminCommand(action="forget", id=version.episodes[0]))
    assert not list((bench.settings.home / "adapters").glob("*/*"))
    assert {result.stop for result in await bench.run(LATER)} == {"answered"}


async def test_a_learner_that_fails_to_propose_fails_no_task(bench_for, caplog):
    bench = bench_for(f"{__name__}:BrokenProposals")
    await bench.run(FIRST)
    assert {result.stop for result in await bench.run(LATER)} == {"answered"}
    assert "goes on without" in caplog.text


async def test_tasks_do_not_each_wait_for_a_bucket_that_is_down(monkeypatch):
    def read(name):
        reads.append(name)
        if len(reads) == 1:
            raise OutageError("The bucket is down.")
        return {"a": b"1"}

    reads, artefact = [], learning.Artefact("v1", read)
    for _ in range(3):
        with pytest.raises(OutageError, match="bucket is down"):
            await artefact.load(dict)
    monkeypatch.setattr(learning, "REREAD_SECONDS", 0)
    assert await artefact.load(dict) == {"a": b"1"}


async def test_one_failed_fit_leaves_no_files_and_stops_no_other_learner(bench_for):
    bench = bench_for(f"{__name__}:BrokenFit, {EXAMPLE}")
    await bench.run(FIRST)
    [version] = await versions(bench)
    folder = bench.settings.home / "adapters"
    assert list(folder.glob("*/*")) == [folder / version.name]
    assert "BrokenFit" in bench.said[-1] and "ZeroDivisionError: A bug." in bench.said[-1]


@pytest.mark.parametrize(
    ("text", "names"), [("none", ()), ("a, b", ("a", "b")), ('["a", "b"]', ("a", "b"))]
)
def test_learners_are_named_as_people_type_them(text, names):
    assert load_settings(assignments=[f"learners={text}"]).learners == names


def test_an_unknown_learner_is_refused():
    with pytest.raises(InputError, match="Unknown learner 'heed'"):
        make_learners(load_settings({"learners": "heed"}))


def test_the_documents_of_format_1_open_whole():
    diversity = {"distance": 0.25, "clusters": 3}
    version = {
        "name": "default/v1-5f0c1a2b",
        "state": "promoted",
        "created": 1.0,
        "env": "code",
        "base": "small",
        "target": "mistakes",
        "parent": None,
        "source": "episodes",
        "episodes": ["e1"],
        "examples": 8,
        "held_back": 2,
        "training_loss": 0.1,
        "loss": 0.5,
        "parent_loss": 1.0,
        "diversity": diversity,
        "parent_diversity": diversity,
        "seconds": 2.0,
        "withdrawn_by": [],
    }
    stored = {"versions": [version], "made": 1, "trained_at": 30, "failure": "It died."}
    registry = Registry.model_validate_json(json.dumps(stored))
    assert registry.serving == {digest("code", "small", "mistakes"): version["name"]}
    assert version.items() <= registry.versions[0].model_dump(mode="json").items()
    assert (registry.fits["parammem"].began_at, registry.failure) == (30, "It died.")
    polled = Serving.model_validate_json('{"adapters": {}, "trained_at": 30, "failed": true}')
    assert polled.fits["parammem"].began_at == 30 and polled.failure
