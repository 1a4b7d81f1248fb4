"""Which cases a finished task yields, and which older ones they replace.

A case's id follows from its question and answer, and every change is stamped with the position of
the event behind it. So a repeated task adds nothing, and a replayed journal changes nothing.
"""

from collections.abc import Container, Iterator, Sequence

from seasoned.entries import question_label
from seasoned.experience import Experience, Turnover
from seasoned.records import Case, Committed, Episode, Event, Lesson, Revised, digest
from seasoned.text import transcript

MAX_PARENTS = 16
_STEPS_CHARACTERS = 3000


async def admit(
    experience: Experience, events: Sequence[tuple[int, Event]], barred: Container[str] = ()
) -> Turnover:
    """Bring the store up to these events. The `barred` cases are not learned again."""
    committed = {at: event for at, event in events if isinstance(event, Committed)}
    await experience.insert(
        [(at, episode) for at, event in committed.items() for episode in event.episodes]
    )
    yielded = {
        at: [case for case in cases_of(event.episodes) if case.id not in barred]
        for at, event in committed.items()
    }
    answers = await experience.answers([case for cases in yielded.values() for case in cases])

    changes: dict[str, tuple[int, Case | Lesson]] = {}
    for position, event in events:
        if isinstance(event, Revised):
            for item in event.items:
                changes[item.id] = (position, item)
                for known in answers.values():
                    known.pop(item.id, None)
        for case in yielded.get(position, ()):
            known = answers[question_label(case)]
            if same := known.pop(case.id, None):
                parents = tuple(dict.fromkeys(same.parents + case.parents))[:MAX_PARENTS]
                case = same.model_copy(update={"parents": parents})
            for older in known.values():
                changes[older.id] = (position, older.model_copy(update={"state": "superseded"}))
            answers[question_label(case)] = {case.id: case}
            changes[case.id] = (position, case)
    return await experience.apply(list(changes.values()))


def cases_of(episodes: Sequence[Episode]) -> Iterator[Case]:
    """One case for the task if a right answer is known, and one for each later read on the way."""
    successes = [episode for episode in episodes if episode.succeeded]
    best = min(successes, key=lambda episode: len(episode.messages), default=episodes[-1])
    if best.state == "forgotten":
        return
    task, *rest = best.messages
    answered = bool(rest) and rest[-1].role == "assistant" and not rest[-1].tool_calls
    steps = transcript(rest[:-1] if answered else rest, _STEPS_CHARACTERS)
    own = rest[-1].content if answered else best.output
    trusted = best.succeeded and best.state == "logged"
    # A correction is surely right, where a success may be luck. But it shows none of the steps.
    if best.correction and not (trusted and steps):
        wrong = None if best.succeeded else digest(best.output)
        yield _case(
            best, best.input, task.content, best.correction, source="correction", corrects=wrong
        )
    elif trusted and (own or steps):
        yield _case(best, best.input, task.content, own, source="success", steps=steps)
    if trusted:
        for read in best.reads[1:]:
            if action := transcript(best.messages[read.turn : read.turn + 1], _STEPS_CHARACTERS):
                yield _case(best, read.state, read.state, action, source="success", scope="step")


def _case(episode: Episode, input: str, prompt: str, answer: str, **fields: str | None) -> Case:
    case = Case.model_validate(
        {"id": "", "input": input, "prompt": prompt, "answer": answer, "parents": [episode.id]}
        | {"env": episode.env, "metadata": episode.metadata, **fields}
    )
    return case.model_copy(update={"id": "c" + digest(question_label(case), answer)[:15]})
