"""How memory and a conversation become a prompt that fits the context window.

The system prompt comes first and never varies, so a model server computes it once for all tasks.
"""

from collections.abc import Sequence
from dataclasses import replace

from seasoned.prompts import render
from seasoned.protocols import Prompt, Recall
from seasoned.records import Case, Lesson, Message, Note
from seasoned.text import BYTES_PER_TOKEN, clip, estimate_tokens

_FRAMING_TOKENS = 16


def fit(recall: Recall, tokens: int) -> Recall:
    """As much of a recall as the room allows, best first. `shown` names only what is left."""
    longest = tokens * BYTES_PER_TOKEN // 3
    notes: list[Note] = []
    items: list[Case | Lesson] = []
    for whole in (*recall.notes, *recall.items):
        part = _shortened(whole, longest)
        if (needed := estimate_tokens(_text(part)) + _FRAMING_TOKENS) > tokens:
            continue
        tokens -= needed
        if isinstance(part, Note):
            notes.append(part)
        else:
            items.append(part)
    kept = {item.id for item in items}
    dropped = {item.id for item in recall.items} - kept
    shown = [each for each in recall.shown if each.id in kept or (notes and each.id not in dropped)]
    return replace(recall, items=tuple(items), notes=tuple(notes), shown=tuple(shown))


def compose(
    prompt: Prompt, turns: Sequence[Message], recall: Recall, tools: bool, turn_characters: int
) -> tuple[Message, ...]:
    """The request's messages. The task itself is never cut; later observations may be."""
    cases = [item for item in reversed(recall.items) if isinstance(item, Case)]
    lessons = [item for item in recall.items if isinstance(item, Lesson)]
    task, *later = turns
    content, quoted, examples = task.content, [], []
    # A small model follows examples best as earlier turns, with the closest one last. But a turn
    # that leaps to the answer would teach it to skip the steps, and beside a list of labels it
    # attends to the list and not to the turns.
    if tools or any(case.steps or case.scope == "step" for case in cases):
        quoted = cases
    elif prompt.choices and cases:
        content = render("labelled", cases=cases, task=content)
    else:
        for case in cases:
            examples.append(Message(role="user", content=case.prompt))
            examples.append(Message(role="assistant", content=case.answer))
    if recall.notes or lessons or quoted:
        content = render("memory", cases=quoted, lessons=lessons, notes=recall.notes, task=content)
    return (
        *([Message(role="system", content=prompt.system)] if prompt.system else []),
        *examples,
        Message(role="user", content=content),
        *(_cut(turn, turn_characters) for turn in later),
    )


def _cut(turn: Message, characters: int) -> Message:
    if len(turn.content) <= characters:
        return turn
    return turn.model_copy(update={"content": clip(turn.content, characters)})


def _shortened(part: Note | Case | Lesson, characters: int) -> Note | Case | Lesson:
    # A case's answer is shown whole or not at all: half of one is a wrong example.
    fields = {Note: ("text",), Case: ("prompt", "steps"), Lesson: ("scenario", "content")}
    return part.model_copy(
        update={name: clip(getattr(part, name), characters) for name in fields[type(part)]}
    )


def _text(part: Note | Case | Lesson) -> str:
    if isinstance(part, Note):
        return part.text
    if isinstance(part, Case):
        return part.prompt + part.steps + part.answer
    return part.scenario + part.content
