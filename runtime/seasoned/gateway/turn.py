"""One proxied call's part in its turn: the guidance that it gets, and what is recorded of it."""

import time
from dataclasses import replace

from seasoned.core.documents import FINGERPRINTS
from seasoned.core.records import Episode, Message, Read, Usage, digest
from seasoned.experience.cascade.routing import Route
from seasoned.experience.chat import context_of, fingerprint, history_of, media_in
from seasoned.experience.episode_log import Known
from seasoned.experience.episodes import build
from seasoned.experience.preceding import Exchange
from seasoned.experience.recall import UNAVAILABLE
from seasoned.experience.retention import DAY
from seasoned.gateway.continuation import Fingerprints, continued
from seasoned.gateway.conversations import INTERRUPTIONS, INTERRUPTIONS_AFTER, Conversations
from seasoned.gateway.groups import Conversation, TurnSummary
from seasoned.gateway.guidance import RecallRecord, recall_for
from seasoned.gateway.locating import Call, Place
from seasoned.gateway.placement import Guidance, Placement, first_guided, tokens_in
from seasoned.models.metering import combine
from seasoned.service.context import Workspace
from seasoned.storage.ledger.base import ConditionalWrite, TtlEntries


class Turn:
    def __init__(self, call: Call) -> None:
        self.call, self._sent, self._started = call, call.sent, time.time()
        self.place = Place(call)
        self.recall: RecallRecord | None = None
        self._fresh = False
        """True if this call read memory, and did not reuse an earlier call's recall."""
        self._placement: Placement | None = None
        self.route: Route | None = None
        """Set if the call was put to the cascade."""
        messages, request = call.sent.messages, call.sent.request
        self._request = None if request is None else messages[request]
        self.query = call.query or (self._request or messages[-1]).content or "(nothing)"
        earlier = messages[call.sent.first : request or 0]
        self.history, self.media = history_of(earlier), media_in(messages)
        self._exchange = Exchange.ending(earlier)

    @property
    def id(self) -> str:
        return self.place.turn.id

    @property
    def guidance(self) -> Guidance:
        if not self._placement or (self.call.history_is_upstream and not self._fresh):
            return {}
        return self._placement.around(self.recall.guidance if self.recall else "")

    async def begin(self, workspace: Workspace) -> None:
        """Read memory, unless the cascade has served an answer."""
        place = self.place
        state = place.state or await place.find(workspace)
        if served := self.route and self.route.served:
            # It is not kept, so if the answer calls a tool, the turn's next call reads memory.
            read = served.recall().logged(Read(turn=1, state=self.query, version=0))
            self.recall = RecallRecord(created=time.time(), assignment=state.assignment, read=read)
            return
        placement = Placement(workspace, place.conversation, place.turn.agent, self._sent)
        self.recall = await placement.read(place.base, place.continues)
        self._placement = placement
        if self.recall:
            return
        # If the last request's guidance is still in the prompt, its topic needs no second search.
        covered = placement.covers_last_request
        if place.base and (place.continues or not self._sent.replies):
            await self._complete_from(workspace, base := await workspace.log.load(place.base.id))
            covered |= bool(self.call.history_is_upstream and base and base.episode.shown)
        room = workspace.settings.service.guidance_tokens
        if place.base and self.call.history_is_upstream:  # None can be taken out again.
            room = min(room, placement.limit - place.base.guidance_tokens) if self._request else 0
        self.recall, _ = await recall_for(
            workspace,
            self.id,
            state.assignment,
            self.query,
            self.call.scope,
            self.media,
            context_of(self._sent.instructions, self.history),
            place.turn.agent,
            self._exchange,
            leaning=not covered,
            room=room,
        )
        self._fresh = True

    def unguided(self, usage: Usage) -> Usage:
        """About what the call would have used as its client sent it."""
        tokens = max(usage.prompt_tokens - tokens_in(self.guidance), 0)
        return usage.model_copy(update={"prompt_tokens": tokens})

    def do_without(self) -> None:
        """Record that this call gets no new guidance. That of earlier requests stays in place."""
        self.recall, self._fresh = None, False

    def drop_guidance(self) -> None:
        """Take out all guidance, to make room."""
        self.do_without()
        self._placement = None

    async def finish(self, workspace: Workspace, reply: Message, usage: Usage, cut: bool) -> bool:
        """Record the call. False if its conversation has been forgotten."""
        place, link = self.place, dict[str, tuple[str, float]]()
        state = place.state or await place.find(workspace, keep_id=True)
        if not self.call.conversation:
            history = [*self._sent.history(), fingerprint(reply)]
            link |= place.links(workspace).after(history, place.conversation)
        base = await workspace.log.load(place.base.id) if place.base else None
        if recorded := not _is_forgotten(base):
            if place.continues and not self.recall:
                await self._complete_from(workspace, base)
            episode = self._episode(workspace, state, reply, usage)
            episode = episode.model_copy(update={"stop": "tokens"}) if cut else episode
            known, entries = base if place.continues else None, self._entries(workspace, reply)
            if not known:
                entries |= workspace.vector_entry(episode)
            while recorded and not await self._save(
                workspace, state, episode, known, link | entries
            ):
                known = await workspace.log.load(self.id)
                recorded = not _is_forgotten(known)
        if not recorded:  # Its link is kept, or the next call would store the history again.
            await workspace.file(ConditionalWrite(ttl_entries=link))
        place.link = None
        return recorded

    async def abandon(self, workspace: Workspace, cause: str, reply: str | None) -> None:
        """Note that the call was not recorded. `reply` is its id, if the client got one."""
        place, keys = self.place, [INTERRUPTIONS + reply] if reply else []
        if not place.turn.side:
            nameable = reply or place.base or self.call.conversation
            keys += [INTERRUPTIONS + place.conversation] if nameable else []
            keys += [INTERRUPTIONS + place.run] if place.run else []
            keys += [INTERRUPTIONS_AFTER + place.base.id] if place.base else []
        marks = dict.fromkeys(keys, (cause, workspace.settings.unscored_days * DAY))
        if entries := {**marks, **place.released(workspace)}:
            await workspace.file(ConditionalWrite(ttl_entries=entries))

    async def _complete_from(self, workspace: Workspace, base: Known | None) -> None:
        """Take what the client may have left out from the turn that it continues or follows."""
        if base is None or _is_forgotten(base):
            return
        stored = base.episode
        self.media = tuple(dict.fromkeys((*stored.media, *self.media)))
        if self.place.continues:
            self.query = await Conversations(workspace).input_of(base)
            self.history = stored.history
        else:
            self._exchange = Exchange.of(stored.input, stored.output)
            self.history = digest(stored.history, stored.input, stored.output)

    def _episode(
        self, workspace: Workspace, state: Conversation, reply: Message, usage: Usage
    ) -> Episode:
        """This call as an episode, without the messages that earlier turns have."""
        place, sent, recall = self.place, self._sent, self.recall
        read = Read(turn=1, state=self.query, version=0, mode=UNAVAILABLE)
        start = sent.first  # A first turn also holds any history that the client came with.
        if place.base:
            start = (sent.request or sent.first) if place.continues else sent.start
        return build(
            self.call.conversation or place.conversation,
            "proxied",
            (recall.read if recall else read).state,
            [*sent.messages[: sent.first], *sent.messages[start:], reply],
            self.call.metadata,
            workspace.settings,
            reads=[recall.read if recall else read],
            request=self._request,
            started=self._started,
            id=self.id,
            agent=place.turn.agent,
            conversation=place.conversation,
            previous=place.base.id if place.base and not place.continues else "",
            history=self.history,
            media=self.media,
            run=place.run or "",
            draw=state.draw,
            side=place.turn.side,
            stages={"read": recall.seconds if recall else 0.0},
            usage=combine(
                {"executor": usage} if usage.calls else {},
                recall.usage if recall and self._fresh else {},
                self.route.usage if self.route else {},
            ),
            routed=self.route.log if self.route else None,
            assignment=state.assignment,
        )

    def _entries(self, workspace: Workspace, reply: Message) -> dict[str, tuple[str, float]]:
        """What later calls need from this one."""
        place, links = self.place, self.place.links(workspace)
        entries: dict[str, tuple[str, float]] = {}
        if place.link and not place.continues:
            entries |= links.spare(place.link)
        if reply.tool_calls:
            entries |= links.delegations(reply, place.conversation)
        elif self._request and not place.turn.side:
            exchange = self._request.content, reply.content
            entries |= links.quotable(*exchange, place.conversation, place.turn.agent)
        if self._fresh and self._placement and self.recall:
            entries |= self._placement.entries(self.id, self.recall, self.guidance)
        return entries

    def _summary(self, reply: Message) -> TurnSummary:
        placed, base = self.guidance, self.place.base
        upstream = base.guidance_tokens if base and self.call.history_is_upstream else 0
        changes = {
            "reply": fingerprint(reply),
            "open": bool(reply.tool_calls),
            "guided_from": first_guided(self._sent, placed),
            "guidance_tokens": upstream + tokens_in(placed),
        }
        return self.place.turn.model_copy(update=changes)

    async def _save(
        self,
        workspace: Workspace,
        state: Conversation,
        episode: Episode,
        known: Known | None,
        entries: TtlEntries,
    ) -> bool:
        """Journal what this call adds. False if another has changed any of it meanwhile."""
        place, summary = self.place, self._summary(episode.messages[-1])
        along = await Conversations(workspace).adding(summary, place.conversation, state, place.run)
        entries, kept = {**entries, **along.ttl_entries}, None
        if known:
            if self._request is None and len(episode.messages) > 2:  # `build` made up the first.
                episode = episode.model_copy(update={"messages": episode.messages[1:]})
            old = await self._stored_fingerprints(workspace, known)
            sent = dict(zip(map(id, self._sent.messages), self._sent.prints, strict=True))
            prints = tuple(sent.get(id(each)) or fingerprint(each) for each in episode.messages)
            new = Fingerprints(messages=prints, instructions=digest(episode.instructions))
            added = continued(known.episode, old, episode, new, self._fresh)
            episode, kept, seconds = added.episode, added.kept, workspace.log.pointer_seconds
            entries[FINGERPRINTS + self.id] = added.fingerprints.model_dump_json(), seconds
        along = replace(along, ttl_entries=entries)
        return await workspace.log.save(episode, known, "continued", along, kept)

    async def _stored_fingerprints(self, workspace: Workspace, known: Known) -> Fingerprints:
        if known.episode.segments and (entry := await workspace.ttl_entry(FINGERPRINTS + self.id)):
            return Fingerprints.model_validate_json(entry.body)
        return Fingerprints.of(await Conversations(workspace).whole(known))


def _is_forgotten(known: Known | None) -> bool:
    return bool(known and known.episode.state == "forgotten")
