"""`seasoned memory`"""

import json as json_format
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

from seasoned.records import Case, Episode, Lesson
from seasoned.settings import Settings
from seasoned_deploy.cli import flags, interrupts, orders

_CLIP = 100

app = typer.Typer(no_args_is_help=True, help="Look at what a namespace has learned, or change it.")

Stored = Episode | Case | Lesson
Count = Annotated[int, typer.Option("--limit", metavar="N", min=1, max=100_000, help="At most N.")]


class Kind(StrEnum):
    case = "case"
    lesson = "lesson"
    episode = "episode"


class State(StrEnum):
    pending = "pending"
    retired = "retired"
    quarantined = "quarantined"


@app.command("list")
@flags.with_settings(flags.STORAGE)
def list_(
    settings: Settings,
    kind: Annotated[Kind | None, typer.Option(help="Default: lessons, then cases.")] = None,
    state: Annotated[State | None, typer.Option(help="Default: active items.")] = None,
    limit: Count = 20,
    json: flags.Json = False,
) -> None:
    """List the newest cases and lessons, or episodes."""
    from seasoned_deploy.storage import open_storage

    async def newest() -> list[Stored]:
        kinds = [kind] if kind else [Kind.lesson, Kind.case]
        async with open_storage(settings) as (_, experience):
            found = [
                await experience.newest(each.value, limit, state and state.value) for each in kinds
            ]
        return [record for records in found for record in records]

    _print_all([(record, None) for record in interrupts.run(newest())[:limit]], json)


@app.command()
@flags.with_settings(flags.STORAGE)
def show(
    settings: Settings, id: Annotated[str, typer.Argument(metavar="ID")], json: flags.Json = False
) -> None:
    """Print a case, lesson or episode, with its sources, its influence and its evidence."""
    import yaml

    from seasoned.provenance.history import provenance
    from seasoned.provenance.lineage import Lineage
    from seasoned_deploy.display import plain
    from seasoned_deploy.storage import open_storage

    async def find() -> dict[str, Any]:
        async with open_storage(settings) as (ledger, experience):
            found = await provenance(ledger, Lineage(experience.store, settings.namespace), id)
        return found.item | {"provenance": found.model_dump(mode="json", exclude={"item"})}

    fields = interrupts.run(find())
    if json:
        print(json_format.dumps(fields))
    else:
        print(plain(yaml.safe_dump(fields, allow_unicode=True, sort_keys=False, width=100)), end="")


@app.command()
@flags.with_settings(flags.STORAGE, flags.EMBEDDER, {"env": flags.LATEST_ENV})
def search(
    settings: Settings,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    limit: Count = 10,
    json: flags.Json = False,
) -> None:
    """Find the cases and lessons nearest to a text."""
    from seasoned.experience import Near
    from seasoned_deploy.storage import latest_env, open_storage

    async def nearest() -> list[Near[Stored]]:
        async with open_storage(settings) as (ledger, experience):
            await experience.open()
            experience.env = await latest_env(ledger, settings)
            found = await experience.near(text, cases=limit, lessons=limit)
            return [*found.lessons, *found.cases]

    hits = sorted(interrupts.run(nearest()), key=lambda hit: -hit.similarity)[:limit]
    _print_all([(hit.record, hit.similarity) for hit in hits], json)


for order in (orders.forget, orders.rollback, orders.approve):
    app.command()(order)


@app.command()
@flags.with_settings(flags.STORAGE, flags.EMBEDDER)
def reindex(settings: Settings, json: flags.Json = False) -> None:
    """Embed everything in the namespace again, with the embedder that the flags name."""
    from seasoned.reindex import reindex as embed_again
    from seasoned_deploy.storage import open_storage

    async def move() -> int:
        async with open_storage(settings) as (_, experience):
            return await embed_again(experience.store, experience.embedder, settings.namespace)

    count = interrupts.run(move())
    if json:
        print(json_format.dumps({"reindexed": count, "embedder": settings.embed_model}))
    else:
        print(f"Reindexed {count:,} entries of {settings.namespace!r} with {settings.embed_model}.")


@app.command()
@flags.with_settings(flags.STORAGE)
def copy(
    settings: Settings,
    to_redis_url: Annotated[str, typer.Option(metavar="URL", help="The target's ledger.")],
    to_qdrant_url: Annotated[str, typer.Option(metavar="URL", help="The target's store.")],
    to_adapter_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The target's bucket, if there are adapters.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Copy all that the namespace has learned to servers that do not have it yet."""
    from seasoned.configuration import override
    from seasoned_deploy.storage import copy_namespace

    urls = {"redis_url": to_redis_url, "qdrant_url": to_qdrant_url, "adapter_url": to_adapter_url}
    count = interrupts.run(copy_namespace(settings, override(settings, urls)))
    if json:
        print(json_format.dumps({"copied": count}))
    else:
        print(f"Copied {count:,} entries of {settings.namespace!r}.")


def _print_all(found: Sequence[tuple[Stored, float | None]], as_json: bool) -> None:
    from seasoned.provenance.history import fields_of
    from seasoned_deploy.display import plain

    if as_json:
        items = [
            fields_of(record) | ({} if similarity is None else {"similarity": similarity})
            for record, similarity in found
        ]
        print(json_format.dumps({"items": items}))
        return
    if not found:
        print("Nothing found.")
    for record, similarity in found:
        detail, asked, answered = _gist(record)
        nearness = "" if similarity is None else f", similarity {similarity:.2f}"
        print(plain(f"{record.id}  {fields_of(record)['kind']}, {detail}{nearness}"))
        for text in (asked, answered):
            line = " ".join(text.split())
            print(f"    {plain(line[:_CLIP])}{'...' if len(line) > _CLIP else ''}")


def _gist(record: Stored) -> tuple[str, str, str]:
    match record:
        case Case():
            return record.source, record.input, record.answer
        case Lesson():
            standing = f", {record.trials.standing}" if record.trials else ""
            return f"used {record.uses} times{standing}", record.scenario, record.content
        case Episode():
            score = "unscored" if record.reward is None else f"reward {record.reward:g}"
            return score, record.input, record.output
