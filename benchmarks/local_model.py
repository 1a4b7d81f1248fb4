"""Tasks per second of the local engine, against a loop over transformers' `generate`.

Both answer the same generated text-to-SQL prompts, greedily, with the same threads and number
format: a schema that all share, four examples of each task's own, and a question. The engine starts
with an empty cache. Loading is not timed.
"""

import argparse
import asyncio
import json
import random
import time
from typing import Any

from seasoned.models.base import Request
from seasoned.models.local.model import LocalModel, usable_cores
from seasoned.records import Message

TABLES = ("orders", "refunds", "invoices", "shipments", "quotes", "repairs", "rentals", "deposits")
TOWNS = ("Leeds", "Porto", "Ghent", "Turin", "Malmo", "Graz", "Lille", "Brno")
MEASURES = {"total": "SUM", "average": "AVG", "largest": "MAX", "smallest": "MIN"}
SYSTEM = "Answer with one SQLite query and nothing else.\n" + "\n".join(
    f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES "
    "customers (id), town TEXT NOT NULL, year INTEGER NOT NULL, month INTEGER NOT NULL, "
    "amount REAL NOT NULL, tax REAL NOT NULL, discount REAL NOT NULL DEFAULT 0, "
    "status TEXT NOT NULL CHECK (status IN ('open', 'closed', 'void')), note TEXT);"
    for table in TABLES
)


def make_request(seed: int) -> Request:
    chance = random.Random(seed)
    messages = [Message(role="system", content=SYSTEM)]
    for _ in range(5):
        table, town, year = chance.choice(TABLES), chance.choice(TOWNS), chance.randint(2001, 2024)
        measure, column = chance.choice(list(MEASURES)), chance.choice(("amount", "tax"))
        question = f"What was the {measure} {column} of {table} in {town} in {year}?"
        query = (
            f"SELECT {MEASURES[measure]}({column}) FROM {table} "
            f"WHERE town = '{town}' AND year = {year};"
        )
        messages += Message(role="user", content=question), Message(role="assistant", content=query)
    return Request(messages=tuple(messages[:-1]), max_tokens=60)


WARM_UP = Request(messages=(Message(role="user", content="Hello."),), max_tokens=4)


async def time_engine(
    model: LocalModel, requests: list[Request], concurrency: int
) -> tuple[float, list[str]]:
    slots = asyncio.Semaphore(concurrency)

    async def answer(request: Request) -> str:
        async with slots:
            return (await model.complete(request)).message.content

    await answer(WARM_UP)
    start = time.perf_counter()
    answers = await asyncio.gather(*map(answer, requests))
    return time.perf_counter() - start, answers


def time_loop(name: str, device: str, requests: list[Request]) -> tuple[float, list[str]]:
    # Imported only after LocalModel has set up OpenMP, as in a real run.
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from seasoned.models.local.loading import best_dtype

    torch.set_num_threads(usable_cores())
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=best_dtype(device)).to(device)

    def answer(request: Request) -> str:
        prompt = tokenizer.apply_chat_template(
            [message.model_dump(include={"role", "content"}) for message in request.messages],
            add_generation_prompt=True,
            enable_thinking=False,
            return_tensors="pt",
        ).to(device)
        output = model.generate(**prompt, max_new_tokens=request.max_tokens, do_sample=False)
        reply = output[0, prompt["input_ids"].shape[1] :]
        return str(tokenizer.decode(reply, skip_special_tokens=True))

    answer(WARM_UP)
    start = time.perf_counter()
    answers = [answer(request) for request in requests]
    return time.perf_counter() - start, answers


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--tasks", type=int, default=32)
    parser.add_argument("--concurrency", type=int, default=16)
    options = parser.parse_args()
    requests = [make_request(seed) for seed in range(options.tasks)]

    model = LocalModel(options.model)
    engine_seconds, answers = await time_engine(model, requests, options.concurrency)
    counts = await model.counts()
    await model.close()
    loop_seconds, expected = time_loop(model.name, model.device, requests)

    report = {
        "model": model.name,
        "device": model.device,
        "cores": usable_cores(),
        "tasks": options.tasks,
        "engine_tasks_per_second": round(options.tasks / engine_seconds, 3),
        "loop_tasks_per_second": round(options.tasks / loop_seconds, 3),
        "ratio": round(loop_seconds / engine_seconds, 2),
        "same_replies": sum(a == b for a, b in zip(answers, expected, strict=True)),
        "engine_counts": vars(counts),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    asyncio.run(main())
