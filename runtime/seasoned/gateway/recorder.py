"""Recording the episodes that outside agents report, and the scores of any episode."""

import asyncio
import time
from contextlib import suppress
from hashlib import sha256

from seasoned.core.documents import RECALL_RECORDS, RECALLS
from seasoned.core.errors import ConflictError, NotFoundError, OutageError
from seasoned.core.records import Committed, Earlier, Episode, Read, Result, Scorer
from seasoned.core.settings import Settings
from seasoned.core.text import clip
from seasoned.experience.admission import barring_ids, cases_of
from seasoned.experience.episode_log import Known
from seasoned.experience.episodes import build, commented, corrected, scored
from seasoned.experience.presentation import unframed
from seasoned.experience.provenance.screening import barred_among
from seasoned.experience.retention import DAY
from seasoned.gateway import schemas
from seasoned.gateway.conversations import Conversations
from seasoned.gateway.guidance import RecallRecord, new_id
from seasoned.service.context import Workspace
from seasoned.storage.ledger.base import ConditionalWrite


class Recorder:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._settings = workspace, workspace.settings
        self._ledger, self._namespace = workspace.ledger, workspace.namespace
        self._redact, self._log = workspace.service.redact, workspace.log
        self._conversations = Conversations(workspace)

    async def record(self, given: schemas.NewEpisode) -> schemas.Receipt:
        input = unframed(given.input) or given.input
        messages = [message.stored() for message in given.messages]
        name = given.id or new_id("e")
        if given.recall_id and not given.id:  # A retry of the same body gets the same id.
            name = "e" + sha256(given.model_dump_json().encode()).hexdigest()[:15]
        metadata, agent = given.metadata or {}, given.agent or ""
        episode = build(name, "recorded", input, messages, metadata, self._settings, agent=agent)
        episode = commented(episode, given.comment)
        episode = self._redact(await self._scored(episode, given.reward, given.correction))
        known = await self._log.load(episode.id) if given.id else None
        if known is None and episode.corrected:
            await self._require_learnable(episode)
        while known is None and not await self._begin(episode, given.recall_id):
            known = await self._log.load(episode.id)
        if known and known.episode.state != "forgotten" and not _repeats(episode, known.episode):
            raise ConflictError(
                f"The id {name!r} already names a different episode. /v1/feedback changes a score."
            )
        return schemas.Receipt(id=name, episode=episode.id)

    async def score(self, feedback: schemas.Feedback) -> schemas.Receipt:
        credited = await self._conversations.credited(feedback.id)
        succeeded = (feedback.reward or 0.0) >= self._settings.success_threshold
        # A later fault explains neither a success, nor the score of a reply that was picked out.
        own_merit = succeeded or feedback.requested
        await self._conversations.require_finished(feedback.id, credited, own_merit)
        first, *others = credited.episodes or [await self._answer_of(feedback.id)]
        await self._score(first, feedback)
        # A correction or a comment is about the run's answer, and not about a sub-agent's reply.
        plain = feedback.model_copy(update={"correction": None, "comment": None})
        for known in others:
            with suppress(ConflictError, NotFoundError):  # It was forgotten, or has expired.
                await self._score(known, plain)
        return schemas.Receipt(id=feedback.id, episode=first.episode.id)

    async def _score(self, known: Known | None, feedback: schemas.Feedback) -> None:
        correction, comment = self._redact(feedback.correction), self._redact(feedback.comment)
        while known:
            old = known.episode
            if old.state == "forgotten":
                raise ConflictError(f"{feedback.id!r} has been forgotten, and takes no score.")
            idle_days = (time.time() - old.created - old.seconds) / DAY
            awaited = old.origin == "proxied" and old.reward is None and not old.comment
            if awaited and idle_days > self._settings.unscored_days:
                break
            # To repeat a rating on request leaves it what it was.
            requested = feedback.requested and feedback.reward != old.scores.reward
            by: Scorer | None = "request" if requested else None
            new = await self._scored(commented(old, comment), feedback.reward, correction, by)
            if correction and new.corrected:
                input = await self._conversations.input_of(known)
                await self._require_learnable(new.model_copy(update={"input": input}))
            if new == old:
                return
            along = ConditionalWrite(result=await self._result(new))
            if await self._log.save(new, known, "scored", along):
                return
            known = await self._log.load(old.id)
        raise NotFoundError(f"{feedback.id!r} expired unscored (unscored_days).")

    async def _begin(self, episode: Episode, recall_id: str | None) -> bool:
        if recall_id is None:
            return await self._log.append(Committed(episodes=(episode,)))
        key, notes_key = RECALLS + recall_id, RECALL_RECORDS + recall_id
        found = await self._ledger.ttl_entries(self._namespace, [key, notes_key])
        if key not in found:
            raise NotFoundError(
                f"recall_id: namespace {self._namespace!r} has no recall {clip(recall_id, 200)!r}, "
                "or it has expired (unscored_days)."
            )
        recall = RecallRecord.model_validate_json(found[key].body)
        if episode.agent and recall.agent not in ("", episode.agent):
            raise ConflictError(f"agent: recall {recall_id!r} was made for another agent.")
        read = Read.model_validate_json(found[notes_key].body) if notes_key in found else None
        place = {"turn": episode.reads[0].turn, "state": episode.input}
        read = (read or recall.read).model_copy(update=place)
        changes: dict[str, object] = {
            "reads": (read,),
            "agent": episode.agent or recall.agent,
            "metadata": recall.where | episode.metadata,
            "created": recall.created,
            "seconds": episode.created - recall.created,
        }
        if recall.used_by:  # The recall had one draw, which only its first episode counts.
            reads = (read.model_copy(update={"draws": (), "mode": "", "mode_probability": None}),)
            further = episode.model_copy(update=changes | {"reads": reads, "rollout": 1})
            return await self._log.append(Committed(episodes=(further,)))
        changes |= {"assignment": recall.assignment, "usage": recall.usage}
        counted = recall.assignment and recall.assignment.holdout < 1
        earlier = Earlier(change="recorded", born=found[key].position) if counted else None
        used = recall.model_copy(update={"used_by": episode.id}).model_dump_json()
        ttl_entries = {key: (used, self._settings.unscored_days * DAY)}
        along = ConditionalWrite(ttl_entries=ttl_entries, expected={key: found[key].body})
        event = Committed(episodes=(episode.model_copy(update=changes),), earlier=earlier)
        return await self._log.append(event, along)

    async def _scored(
        self,
        episode: Episode,
        reward: float | None,
        correction: str | None,
        by: Scorer | None = None,
    ) -> Episode:
        settings = await self._terms_of(episode)
        if reward is not None:
            episode = scored(episode, reward, None, settings, by)
        if correction is None:
            return episode
        # An environment's check may read a database.
        return await asyncio.to_thread(corrected, episode, correction, settings)

    async def _terms_of(self, episode: Episode) -> Settings:
        """Its environment's settings, with the threshold that its task was run under."""
        settings = self._workspace.service.settings_of(episode.env)
        if episode.origin == "task":
            found = await self._ledger.results(self._namespace, [episode.task_id])
            terms = found[episode.task_id].terms if found else {}
            if threshold := terms.get("success_threshold"):
                return settings.model_copy(update={"success_threshold": float(threshold)})
        return settings

    async def _require_learnable(self, episode: Episode) -> None:
        """Refuse a correction that admission would drop."""
        corrections = (case for case in cases_of([episode]) if case.source == "correction")
        ids = [id for case in corrections for id in barring_ids(case)]
        with suppress(OutageError):  # Recording goes on while the store is down.
            store = await self._workspace.service.supervision.store()
            if barred := barred_among(await store.get(self._namespace, ids)):
                raise ConflictError(
                    f"correction: this answer was rolled back or forgotten as case {min(barred)}, "
                    "and is not learned again."
                )

    async def _answer_of(self, task_id: str) -> Known:
        """The episode that gave a task its result."""
        ledger, namespace = self._ledger, self._namespace
        if (result := (await ledger.results(namespace, [task_id])).get(task_id)) is None:
            raise NotFoundError(
                f"Namespace {namespace!r} has no reply, conversation, run, episode or task "
                f"{task_id!r}. One that is never scored expires (unscored_days)."
            )
        if not result.episodes:
            raise ConflictError(f"Task {task_id!r} is {result.status}, with no answer to score.")
        if (answer := await self._last_attempt(result)) is None:  # It has only just finished.
            await self._workspace.service.admitted(namespace, await ledger.head(namespace))
            if (answer := await self._last_attempt(result)) is None:
                raise NotFoundError(f"The episodes of task {task_id!r} are no longer stored.")
        return answer

    async def _last_attempt(self, result: Result) -> Known | None:
        last = None
        for id in result.episodes:
            if (known := await self._log.load(id)) is None or known.episode.rollout:
                break
            last = known
        return last

    async def _result(self, episode: Episode) -> Result | None:
        """Its task's result under the new score."""
        if episode.origin != "task" or episode.rollout or episode.reward is None:
            return None
        found = await self._ledger.results(self._namespace, [episode.task_id])
        if (result := found.get(episode.task_id)) is None or episode.id not in result.episodes:
            return None
        changes: dict[str, object] = {}
        if not episode.attempt:
            unasked = episode.scores.model_copy(update={"judged": None})
            changes["first_reward"] = episode.reward
            changes["first_scores"] = unasked if episode.scored_by else None
        if (last := await self._last_attempt(result)) and last.episode.id == episode.id:
            status = "succeeded" if episode.succeeded else "failed"
            changes |= {"reward": episode.reward, "status": status, "fields": {}}
        return result.model_copy(update=changes)


def _repeats(sent: Episode, stored: Episode) -> bool:
    same = ("input", "messages", "reward", "correction", "comment")
    return (
        sent.metadata.items() <= stored.metadata.items()
        and sent.agent in ("", stored.agent)
        and all(getattr(sent, name) == getattr(stored, name) for name in same)
    )
