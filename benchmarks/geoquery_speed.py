"""`seasoned run` on GeoQuery with the default model, against one-at-a-time `generate`.

The loop answers the very prompts that the run sent, memory included, greedily and with the same
threads and number format. Neither loading nor start-up is timed.

python -m benchmarks.geoquery_speed [TASKS] [MEMORY]
"""

import asyncio
import sys
import time

from benchmarks import harness
from seasoned.core.protocols import Recall
from seasoned.core.records import Message
from seasoned.core.settings import CPU_MODEL, Settings
from seasoned.environments.sql import Sql
from seasoned.experience.presentation import compose
from seasoned.models.base import Request
from seasoned.models.local.model import LocalModel, usable_cores
from seasoned.runner.home import open_storage
from seasoned.runner.taskfile import load_workload

WARM_UP = Request(messages=(Message(role="user", content="Hello."),), max_tokens=4)


def time_loop(name, device, requests):
    # Imported only after LocalModel has set up OpenMP, as in a real run.
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from seasoned.models.local.loading import best_dtype

    torch.set_num_threads(usable_cores())
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=best_dtype(device)).to(device)

    def answer(request):
        prompt = tokenizer.apply_chat_template(
            [message.model_dump(include={"role", "content"}) for message in request.messages],
            add_generation_prompt=True,
            enable_thinking=False,
            return_tensors="pt",
        ).to(device)
        output = model.generate(**prompt, max_new_tokens=request.max_tokens, do_sample=False)
        reply = output[0, prompt["input_ids"].shape[1] :]
        return tokenizer.decode(reply, skip_special_tokens=True)

    answer(WARM_UP)
    start = time.perf_counter()
    answers = [answer(request) for request in requests]
    return time.perf_counter() - start, answers


async def prompts_of_run(settings, file):
    """Its episodes, and for each an environment and the first request, memory included."""
    tasks = {task.id: task for task in load_workload(file, settings).tasks}
    async with open_storage(settings) as stored:
        experience = stored.experience
        episodes = await experience.newest("episode", len(tasks))
        items = await experience.items([id for episode in episodes for id in episode.shown])
    environments, requests = [], []
    for episode in episodes:
        environments.append(Sql(tasks[episode.task_id], settings, "", None))
        prompt = await environments[-1].prompt()
        shown = sorted(episode.reads[0].shown, key=lambda each: -each.similarity)
        recall = Recall(items=tuple(items[each.id] for each in shown))
        messages = compose(prompt, episode.messages[:1], recall, False, 10**6)
        requests.append(Request(messages=messages, max_tokens=prompt.max_tokens))
    return episodes, environments, requests


async def compare(settings, file):
    episodes, environments, requests = await prompts_of_run(settings, file)
    model = LocalModel(CPU_MODEL)  # It sets OpenMP up as in a real run.
    await model.context_window()
    await model.close()
    seconds, replies = time_loop(model.name, model.device, requests)
    scores = [await each.score(reply) for each, reply in zip(environments, replies, strict=True)]
    ours = max(e.created + e.seconds for e in episodes) - min(e.created for e in episodes)
    harness.report(
        settings.memory,
        seasoned_per_second=len(requests) / ours,
        loop_per_second=len(requests) / seconds,
        ratio=seconds / ours,
        seasoned_right=sum(episode.succeeded for episode in episodes),
        loop_right=sum(score.reward == 1 for score in scores),
    )


if __name__ == "__main__":
    count, memory = [*sys.argv[1:], *("96", "srdp")[len(sys.argv) - 1 :]]
    file, db = harness.data("geoquery/stream.jsonl"), harness.data("geoquery/geo.sqlite")
    settings = Settings(
        home=harness.fresh("geoquery"), env="sql", db=db, limit=count, memory=memory
    )
    flags = "--env", "sql", "--db", db, "--limit", count, "--memory", memory, "--set", "holdout=0"
    harness.finish(harness.start("run", file, "--home", settings.home, *flags))
    asyncio.run(compare(settings, file))
