"""Building and scoring an episode, for tasks, outside agents and imports alike."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from seasoned.core.errors import InputError
from seasoned.core.plugins import environment_named
from seasoned.core.records import Episode, Message, Origin, Read, Scorer, digest
from seasoned.core.settings import Settings
from seasoned.experience.chat import last_reply, media_in, request_in, split_instructions

# A codec puts its protocol's prefix before a reply's id, and may add "_" and anything after it.
_OURS = re.compile(r"(?:chatcmpl-|resp_|msg_)?(e[0-9a-f]{15})(?:(-[0-9a-f]{8})(?:_.*)?)?")


def episode_id(name: str) -> str:
    """The episode that a name means: its own id, a completion's id, or an agent's name for it."""
    return ours[1] if (ours := _OURS.fullmatch(name)) else "e" + digest("outside", name)[:15]


def reply_id(name: str) -> str | None:
    """A proxied reply's id without what its codec added, or None if the name is not one."""
    return ours[1] + ours[2] if (ours := _OURS.fullmatch(name)) and ours[2] else None


def scored_as(episode: Episode) -> str:
    """An id that scores this episode. A first turn's own id would score its conversation."""
    return f"{episode.id}-00000000" if episode.origin == "proxied" else episode.id


def stored_id(id: str) -> str:
    """A completion's id, which may be all that a client has, stands for its episode."""
    return episode_id(id) if reply_id(id) else id


def build(
    name: str,
    origin: Origin,
    input: str,
    messages: Sequence[Message],
    metadata: Mapping[str, str],
    settings: Settings,
    reads: Sequence[Read] = (),
    request: Message | None = None,
    started: float | None = None,
    **fields: Any,
) -> Episode:
    """An unscored episode that ends now. `fields` replace what would be inferred.

    `request` is the message that `input` stands for, if the caller knows it.
    """
    instructions, turns = split_instructions(messages)
    # Earlier user messages may be examples or a greeting, so prefer one that quotes the input.
    quoting = [each for each in turns if each.role == "user" and input.strip() in each.content]
    quoting.sort(key=lambda each: each.content != input)  # A short "no" may be in any of them.
    request = request or next(iter(quoting), None) or request_in(turns)
    if request is None or request not in turns:
        request = Message(role="user", content=input)
        turns = (request, *turns)
    first, *later = reads or [Read(turn=1, state=input, version=0)]
    # By identity, since an earlier message may be equal to it.
    turn = next(n for n, each in enumerate(turns, 1) if each is request)
    first = first.model_copy(update={"turn": turn, "state": input})
    output, now = last_reply(turns), time.time()
    inferred = {
        "id": episode_id(name),
        "task_id": name,
        "media": media_in(messages),
        "model": "" if origin == "imported" else settings.profile()["model"],
        "output": output,
        "stop": "answered" if output else "empty",
    }
    return Episode(
        input=input,
        env=settings.env,
        origin=origin,
        metadata=dict(metadata),
        created=started or now,
        seconds=now - (started or now),
        reads=(first, *later),
        messages=turns,
        instructions=instructions,
        reward=None,
        succeeded=False,
        **inferred | fields,
    )


def scored(
    episode: Episode,
    reward: float | None,
    correction: str | None,
    settings: Settings,
    by: Scorer | None = None,
) -> Episode:
    """The episode with this score. A blank correction leaves the earlier one."""
    kept = settings.feedback == "correction" and correction and correction.strip()
    return episode.model_copy(
        update={
            "reward": None if reward is None else float(reward),
            "succeeded": reward is not None and float(reward) >= settings.success_threshold,
            "scored_by": by,
            "unasked": episode.scores.reward if by else None,
            "correction": correction if kept else episode.correction,
        }
    )


def commented(episode: Episode, comment: str | None) -> Episode:
    """The episode with this comment. None keeps the earlier one, and a blank removes it."""
    return episode if comment is None else episode.model_copy(update={"comment": comment.strip()})


def corrected(episode: Episode, correction: str | None, settings: Settings) -> Episode:
    """The episode with a correction that was sent in. Raises InputError if it cannot be used.

    None keeps the earlier one, and a blank removes it. `settings` are its environment's.
    """
    if correction is None:
        return episode
    if not correction.strip():
        return episode.model_copy(update={"correction": None, "corrected": False})
    if settings.feedback != "correction":
        raise InputError(
            f"correction: with feedback={settings.feedback}, only rewards are learned from. "
            "Leave it out, or set feedback=correction."
        )
    environment = environment_named(settings)
    # An outside agent's answers may have any form, unless they can be reused for tasks.
    if episode.env == settings.env and (episode.origin == "task" or environment.reusable):
        correction = environment.check_correction(correction, settings)
    return episode.model_copy(update={"correction": correction, "corrected": True})
