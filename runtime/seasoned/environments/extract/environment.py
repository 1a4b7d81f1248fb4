"""Fields from a text, as a JSON object with decoding held to its schema."""

import json
import logging
from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean

from seasoned.core.errors import InputError, TaskError
from seasoned.core.protocols import Environment, Prompt, Score
from seasoned.core.records import Task
from seasoned.core.settings import Settings
from seasoned.core.templates import render
from seasoned.core.text import clip
from seasoned.environments.extract.comparison import (
    Object,
    compare,
    filled_fields,
    is_in_text,
    read_object,
)
from seasoned.environments.extract.inference import copied_fields, infer_schema
from seasoned.environments.extract.loosening import Loosened, loosened
from seasoned.environments.extract.schema import COPIED, Schema, read_schema

OTHER_FIELDS = "(others)"
"""Reports put the fields that a model made up under this one name."""

log = logging.getLogger(__name__)


class Extract(Environment):
    reads_expected = True
    reads_field_columns = True
    any_case_helps = True
    single_reply = True
    explorable = True

    @classmethod
    def infer(cls, stream: Sequence[Task], settings: Settings) -> Settings:
        def examples() -> Iterator[tuple[str, Object]]:
            return ((task.input, answer) for task in stream for answer in _right_answers(task))

        if not any(answer for _, answer in examples()):
            return settings
        given = settings.json_schema
        schema = json.loads(given) if given else infer_schema(answer for _, answer in examples())
        if COPIED not in schema:
            schema[COPIED] = [*copied_fields(examples())]
        return settings.model_copy(update={"json_schema": json.dumps(schema, ensure_ascii=False)})

    @classmethod
    def prepare(cls, tasks: Sequence[Task], settings: Settings) -> Settings:
        schema = read_schema(settings.json_schema)
        answers = (answer for task in tasks for answer in _right_answers(task))
        names = {
            name for answer in answers for name in answer if filled_fields({name: answer[name]})
        }
        if schema.for_decoding.get("additionalProperties") is False and (
            missing := names - {field.name for field in schema.fields}
        ):
            log.warning(
                "The schema lacks these expected fields, so no answer can have them right: %s.",
                clip(", ".join(map(repr, sorted(missing))), 200),
            )
        if without := _for_executor(settings).without:
            _warn_of_unenforced(without)
        return settings

    @classmethod
    def check_correction(cls, correction: str, settings: Settings) -> str:
        if (answer := read_object(correction)) is None:
            raise InputError(f"correction: {clip(correction, 60)!r} is not a JSON object.")
        return read_schema(settings.json_schema).written(answer)

    @property
    def _schema(self) -> Schema:
        return read_schema(self.settings.json_schema)

    async def prompt(self) -> Prompt:
        return Prompt(
            system=render("environments/extract", fields=self._schema.fields),
            user=self.task.input,
            max_tokens=512,
            json_schema=_for_executor(self.settings).schema,
        )

    async def plausible(self, reply: str) -> bool:
        """A value that this task does not mention was most likely taken from another task."""
        if (answer := read_object(reply)) is None or not self._schema.allows(answer):
            return False
        fields = filled_fields(answer)
        copied = (fields[name] for name in self._schema.copied if name in fields)
        return all(is_in_text(value, self.task.input) for value in copied)

    async def score(self, reply: str) -> Score:
        given = read_object(reply)
        answer = reply if given is None else json.dumps(given, ensure_ascii=False)
        if not (right := _right_answers(self.task)):
            return Score(reward=None, answer=answer)
        expected = max(right, key=lambda each: _share(compare(given or {}, each)))
        verdicts = compare(given or {}, expected)
        reward = 0.0 if given is None else _share(verdicts)
        cause = (
            "That is not a JSON object." if given is None else "Some fields are wrong or missing."
        )
        known = {field.name for field in self._schema.fields}.union(filled_fields(expected))
        return Score(
            reward=reward,
            answer=answer,
            correction=self._schema.written(expected),
            feedback=cause if reward < 1 else "",
            fields={name if name in known else OTHER_FIELDS: it for name, it in verdicts.items()},
        )


def _for_executor(settings: Settings) -> Loosened:
    """A server gets the whole schema, in the prompt if it cannot decode to it."""
    schema, executor = read_schema(settings.json_schema), settings.endpoint("executor")
    served = executor.base_url or executor.vllm
    return Loosened(schema.for_decoding) if served else loosened(schema)


@cache  # The service checks the schema again for each request that submits tasks.
def _warn_of_unenforced(keywords: tuple[str, ...]) -> None:
    log.warning(
        "The local model cannot be held to some uses of %s in the schema, so it decodes without "
        "those.",
        ", ".join(keywords),
    )


def _share(verdicts: dict[str, bool]) -> float:
    """Where nothing is to be found, finding nothing is right."""
    return fmean(verdicts.values()) if verdicts else 1.0


def _right_answers(task: Task) -> list[Object]:
    answers = []
    for text in task.answers:
        if (answer := read_object(text)) is None:
            raise TaskError(task, f"the expected answer {clip(text, 60)!r} is not a JSON object")
        answers.append(answer)
    return answers
