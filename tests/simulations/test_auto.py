"""`auto` against fixed methods, on streams that each favour another."""

import re
from collections import Counter
from statistics import fmean

import pytest

from tests.support.bench import text_of
from tests.support.world import LABELS, TOPICS, asked, luck, make_tasks, open_world, scribe

FIXED = {
    "none": {"memory": "none"},
    "cases": {"memory": "cases"},
    "srdp": {"memory": "srdp"},
    "gated": {"memory": "gated"},
    "guidance": {"memory": "anti-persistence", "memory_options": {"mode": "strategic"}},
    "nearest": {"memory": "nearest"},
}
AUTO = {"memory": "auto", "holdout": 0.1}
# The chance of success with nothing, and with a case, a lesson or guidance on the task's topic.
STREAMS = {
    "cases": lambda topic: (0.3, 0.8, 0.3, 0.3),
    "gated": lambda topic: (0.3, 0.3, 0.8, 0.3),
    "guidance": lambda topic: (0.3, 0.4, 0.3, 0.8),
    "nearest": lambda topic: (0.3, 0.6, 0.4, 0.4),
    "none": lambda topic: (0.7, 0.4, 0.4, 0.4),
    "mixed": lambda topic: (0.8, 0.2, 0.2, 0.2) if topic < 3 else (0.2, 0.8, 0.2, 0.2),
}


async def final_success(stream, settings, seed, count):
    """With memory frozen after `count` tasks, and the model calls per task until then."""
    labelled = stream == "nearest"

    def answer(topic, number):
        if not labelled:
            return f"a{number}"
        return LABELS[topic if luck(seed, number, "odd") < 0.95 else TOPICS]

    def agent(request):
        topic, number = asked(prompt := text_of(request))
        plain, *helped = STREAMS[stream](topic)
        shown = (len(re.findall(rf"topic{topic} area{topic} field{topic} detail", prompt)) > 1,)
        shown += (f"rule{topic}" in prompt, f"plan{topic}" in prompt)
        chance = max((c for c, seen in zip(helped, shown, strict=True) if seen), default=plain)
        return answer(topic, number) if luck(seed, number) < chance else LABELS[-1]

    summarizer = scribe(lambda prompt: f"Follow rule{asked(prompt)[0]}.")
    env = {"env": "choice", "labels": LABELS} if labelled else {}
    async with open_world(agent, summarizer, seed=seed, **env, **settings) as world:
        await world.stream(make_tasks(seed, 0, count, answer))
        calls = len(world.bench.executor.requests) + len(world.bench.summarizer.requests)
        return await world.evaluate(make_tasks(seed, 10**6, 200, answer)), calls / count


@pytest.mark.parametrize("stream", STREAMS)
async def test_auto_ends_within_three_points_of_the_best_fixed_method(sized, stream):
    seeds, count = range(sized(1, 5)), 480
    rivals = sized([stream if stream in FIXED else "cases"], FIXED)
    means = {}
    for name, settings in {"auto": AUTO, **{name: FIXED[name] for name in rivals}}.items():
        runs = [await final_success(stream, settings, seed, count) for seed in seeds]
        means[name], calls = (fmean(column) for column in zip(*runs, strict=True))
        print(f"\n{stream} stream, {name}: {means[name]:.1%} at {calls:.2f} calls", end="")
    # In one run a lesson may be retired by chance. A wrong mode would cost over 20 points.
    assert means.pop("auto") >= max(means.values()) - sized(0.08, 0.03)


async def tasks_to_recover(settings, seed, before, after):
    """Until the last 48 tasks succeed 90% as often as the 160 before every answer changed."""

    def imitator(request):
        topic, number = asked(prompt := text_of(request))
        seen = re.findall(rf"topic{topic} area[^\n]*task\d+\n(label\d+)", prompt)
        seen += re.findall(rf"topic{topic} takes (label\d+)", prompt)
        heeds = seen and luck(seed, number) < 0.95
        return Counter(seen[::-1]).most_common(1)[0][0] if heeds else "?"

    def advice(prompt):
        return f"topic{asked(prompt)[0]} takes {re.findall(r'label[0-9]+', prompt)[-1]}."

    async with open_world(imitator, scribe(advice), seed=seed, **settings) as world:
        early = await world.stream(make_tasks(seed, 0, before, lambda topic, _: LABELS[topic]))
        target, late = 0.9 * fmean(early[-160:]), []
        assert target > 0.6
        changed = make_tasks(seed, before, after, lambda topic, _: LABELS[TOPICS + topic])
        for start in range(0, after, 16):
            late += await world.stream(changed[start : start + 16])
            if len(late) >= 48 and fmean(late[-48:]) >= target:
                break
        return len(late)


async def test_auto_recovers_from_changed_answers_sooner_than_cases_and_reme(sized):
    seeds, means = range(sized(1, 3)), {}
    for name, settings in {
        "auto": AUTO,
        "cases": FIXED["cases"],
        "reme": {"memory": "reme"},
    }.items():
        runs = [await tasks_to_recover(settings, seed, 320, sized(560, 960)) for seed in seeds]
        means[name] = fmean(runs)
        print(f"\n{name} recovers after {runs} tasks", end="")
    assert means["auto"] < min(means["cases"], means["reme"])
