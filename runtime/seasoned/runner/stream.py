"""One run: feed a stream of tasks to the workers, then evaluate what was learned."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from seasoned.core.batching import batched
from seasoned.core.concurrency import race
from seasoned.core.documents import Evaluation, Manifest, Queue
from seasoned.core.errors import DeposedError, HaltError, InputError, SpendCapError
from seasoned.core.records import Role, Task, Usage
from seasoned.experience.registry import Registry
from seasoned.experience.resources import Resources
from seasoned.experience.transfer import adopt
from seasoned.loops.actor_pool import ActorPool
from seasoned.loops.schedule import Schedule
from seasoned.runner.evaluation import arms_to_run, plan_evaluation
from seasoned.runner.feeder import Feeder, Observer, each_result, known_statuses
from seasoned.runner.history import History, count_done
from seasoned.runner.taskfile import Workload
from seasoned.storage.leadership import Leadership
from seasoned.storage.ledger.base import Ledger
from seasoned.storage.namespaces import NamespaceRegistry
from seasoned.storage.view import View

_PAGE = 256


async def as_begun(ledger: Ledger, workload: Workload) -> Workload:
    """If the first release ran some of these tasks, keep the ids that it made for them."""
    for file in workload.files:
        ids = (id for id in file.former_ids.values() if id not in file.lines)
        async for _ in each_result(ledger, workload.settings.namespace, ids):
            return workload.under_former_ids()
    return workload


async def check_workload(ledger: Ledger, workload: Workload) -> None:
    """Refuse tasks that could be confused with an earlier run's."""
    settings, ids = workload.settings, workload.task_ids
    served = settings.namespace in (await NamespaceRegistry(ledger).namespaces()).served
    # On Redis the service may be running, and its workers would take this run's tasks.
    if served and (
        settings.redis_url or set(await ledger.unfinished(settings.namespace)).difference(ids)
    ):
        raise InputError(
            f"Namespace {settings.namespace!r} is in use by the service: send it tasks with "
            "`seasoned submit`, or give another --namespace."
        )
    for page in batched(workload.tasks, _PAGE):
        if conflicts := await ledger.conflicts(settings.namespace, page):
            raise InputError(
                f"{workload.locate(conflicts[0])}: an earlier run used the id {conflicts[0]!r} for "
                "a different task. Change the id, or start afresh with another --namespace."
            )
    if settings.eval_split:
        await _check_unseen(ledger, workload)
    earlier_profile, earlier_terms = set[tuple[str, str]](), set[tuple[str, str]]()
    async for result in each_result(ledger, settings.namespace, ids):
        earlier_profile.update(result.profile.items())
        earlier_terms.update(result.terms.items())
    for name, now in settings.profile().items():
        for earlier in (value for key, value in earlier_profile if key == name):
            if now and earlier and now != earlier:
                raise InputError(
                    f"These tasks already ran in namespace {settings.namespace!r} with --{name} "
                    f"{earlier}. To run them with --{name} {now}, give another --namespace."
                )
    terms = settings.terms()
    for name, earlier in earlier_terms:
        if terms.get(name, earlier) != earlier:
            raise InputError(
                f"These tasks already ran in namespace {settings.namespace!r} with another {name}. "
                "To run them with this one, give another --namespace."
            )


async def _check_unseen(ledger: Ledger, workload: Workload) -> None:
    """An earlier run with a smaller split, or none, streamed tasks that are now held out."""
    namespace = workload.settings.namespace
    for page in batched(workload.eval_tasks, _PAGE):
        known = await ledger.results(namespace, [task.id for task in page])
        if seen := [t.id for t in page if t.id in known and known[t.id].input == t.input]:
            raise InputError(
                f"{workload.locate(seen[0], held_out=True)}: --eval-split holds out this task, but "
                f"an earlier run in namespace {namespace!r} learned from it. Give another "
                "--namespace."
            )


Begun = Callable[[Manifest], Awaitable[None]]
"""Is told of a run before any of its tasks starts."""


class Stream:
    def __init__(
        self,
        resources: Resources,
        pool: ActorPool,
        observer: Observer,
        label: str = "",
        plan: Callable[[Workload, View, str], Evaluation] = plan_evaluation,
    ) -> None:
        self._resources, self._pool, self._observer, self._plan = resources, pool, observer, plan
        self._settings, self._ledger = resources.settings, resources.ledger
        self._label, self._opening = label, dict[Role, Usage]()
        self._history = History(resources)

    async def run(
        self, workload: Workload, generated: bool = False, begun: Begun | None = None
    ) -> Manifest:
        """Do whatever an earlier run of the same workload left undone."""
        lock = Leadership(self._ledger, f"{self._settings.namespace}/run", self._settings)
        try:
            return await lock.lead(
                lambda _: self._run(workload, generated, begun), self._observer.say
            )
        except DeposedError as error:
            raise HaltError(str(error)) from error

    async def _run(self, workload: Workload, generated: bool, begun: Begun | None) -> Manifest:
        ledger, namespace, history = self._ledger, self._settings.namespace, self._history
        await check_workload(ledger, workload)
        await self._resources.experience.open()
        await adopt(ledger, self._resources.store, self._settings)
        await history.close_abandoned()
        known = await known_statuses(ledger, namespace, workload.task_ids)
        resumed = await history.resumed_by(workload, known)
        learning = count_done(known) < len(workload.tasks)
        if resumed and not learning and await self._stands(resumed, workload):
            self._observer.say(f"Run {resumed.number} is finished, and is reported as it ended.")
            await history.runs.save(resumed)
            return resumed
        self._opening = await ledger.charge(namespace, {})
        run = await history.open(workload, known, resumed, self._opening, generated)
        del known  # It has an item for each task.
        return await self._work(run, workload, learning, begun)

    async def _stands(self, run: Manifest, workload: Workload) -> bool:
        """Whether to leave it alone. Evaluating it again would credit it with later runs' work."""
        same_tasks = len(run.task_ids) == len(workload.tasks)
        finished = run.state in ("finished", None)
        if not (same_tasks and finished and await self._history.superseded(run)):
            return False
        if not workload.eval_tasks:
            return True
        done, planned = run.evaluation, await self._planned(workload)
        return bool(done and done.terms == planned.terms and await self._history.is_complete(done))

    async def _work(
        self, run: Manifest, workload: Workload, learning: bool, begun: Begun | None
    ) -> Manifest:
        started, state = time.monotonic(), "halted"
        try:
            if begun:
                await begun(run)
            await self._learn(workload.tasks)
            if workload.eval_tasks:
                evaluation = await self._planned(workload)
                run = run.model_copy(update={"evaluation": evaluation})
                await self._history.runs.save(run)
                await self._evaluate(workload, evaluation)
            state = "finished"
        except (asyncio.CancelledError, SpendCapError) as error:
            state = "capped" if isinstance(error, SpendCapError) else "interrupted"
            raise
        finally:
            seconds = run.seconds + time.monotonic() - started
            run = run.model_copy(update={"state": state, "seconds": seconds, "ended": time.time()})
            # An earlier command's evaluation is out of date once the run has learned more.
            if learning and run.evaluation and not workload.eval_tasks:
                head = await self._ledger.head(self._settings.namespace)
                if run.evaluation.position != head:
                    run = run.model_copy(update={"evaluation": None})
            run = await self._history.close(run)
        return run

    async def _learn(self, tasks: Sequence[Task]) -> None:
        settings, queue = self._settings, Queue(name=self._settings.namespace)
        feeder = Feeder(settings, self._ledger, queue, self._observer)
        schedule = Schedule(settings, self._ledger)
        registry = await Registry.read(self._ledger, settings.namespace)

        async def feed() -> None:
            await feeder.feed()
            await schedule.finish(registry, self._observer.say)

        if await feeder.open(tasks, self._labelled("Learning")) or await schedule.due():
            await race(
                feed(),
                self._pool.work(settings, queue, self._opening),
                self._pool.consolidate(settings, self._opening),
            )

    async def _planned(self, workload: Workload) -> Evaluation:
        view = await View.read(self._ledger, self._settings.namespace)
        return self._plan(workload, view, self._resources.functions.version)

    async def _evaluate(self, workload: Workload, evaluation: Evaluation) -> None:
        """Run the held-out tasks. The consolidator has stopped, so memory does not change."""
        settings = self._settings.model_copy(update={"rollouts": self._settings.eval_rollouts})
        await self._history.tidy_evaluations()
        for label, queue in arms_to_run(evaluation, settings.namespace).items():
            if queue.bare and not settings.eval_baseline:
                continue
            feeder = Feeder(settings, self._ledger, queue, self._observer)
            if await feeder.open(workload.eval_tasks, self._labelled(label)):
                await race(feeder.feed(), self._pool.work(settings, queue, self._opening))

    def _labelled(self, phase: str) -> str:
        return f"{self._label}, {phase.lower()}" if self._label else phase
