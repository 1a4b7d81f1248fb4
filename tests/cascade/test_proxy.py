"""The cascade in the proxy, through the providers' own SDKs."""

import json
import re
from pathlib import Path

import anthropic
import openai
import pytest

from seasoned.core.plugins import DEFAULT_LEARNERS
from seasoned.core.text import estimate_tokens
from seasoned.experience.registry import Registry
from seasoned.gateway.codecs.base import data_line
from seasoned.gateway.codecs.writer import chunks_of
from seasoned.learners.from_cases import CaseLearner
from tests.cascade.conftest import LOOSE, TOPICS, messages, topic_of
from tests.gateway.conftest import chat, feedback, recall, said, stored
from tests.support import protocols
from tests.support.openai_server import completion, error
from tests.support.waiting import until

SYSTEM = "Name the topic of the ticket."
TOOL = {"name": "open_ticket", "parameters": {"type": "object", "required": ["number"]}}


def reply(body):
    text = json.dumps(body.get("messages") or body["input"])
    if "input" in body:
        return protocols.response(body, protocols.output_text(topic_of(text)))
    if "system" in body:
        return protocols.message(body, protocols.text(topic_of(text)))
    if body.get("stream"):
        events = map(data_line, chunks_of(completion(topic_of(text))))
        return 200, {"Content-Type": "text/event-stream"}, b"".join(events)
    if not body.get("tools") or body["messages"][-1]["role"] == "tool":
        return topic_of(text)
    arguments = {"number": re.findall(r"ticket (\d+)", text)[-1], "topic": topic_of(text)}
    function = {"name": TOOL["name"], "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": "theirs", "type": "function", "function": function}]}


class Desk:
    def __init__(self, rig, **fields):
        self.rig, self.fields, self._texts = rig, fields, iter(messages(2000))

    async def ask(self, text=None, system=SYSTEM, headers=None, **fields):
        sent = [said("system", system), said("user", text or next(self._texts))]
        body = {"model": "big", "max_tokens": 1000, "messages": sent} | self.fields | fields
        return await self.rig.http.post("/v1/chat/completions", json=body, headers=headers)

    async def tiers(self, count, **options):
        return {(await self.ask(**options)).headers["x-seasoned-tier"] for _ in range(count)}

    async def warm(self, **options):
        """Until it has served a few answers."""

        async def fitted():
            return len((await self.rig.bench.view()).serving.fits) == len(DEFAULT_LEARNERS)

        await self.tiers(CaseLearner.every, **options)
        await until(fitted)
        for _ in range(30):
            await self.tiers(4, **options)
            if (await self.figures())["served"] > 2:
                return self
        raise AssertionError(await self.figures())

    async def figures(self):
        return (await self.rig.stats())["cascade"]

    async def served(self, send):
        """The first reply that is not an audit's. `send` returns its tier and what to check."""
        for _ in range(30):
            tier, found = await send(text := next(self._texts))
            if tier != "executor":
                return text, found
        raise AssertionError(await self.figures())


@pytest.fixture
def desk(proxied, upstream):
    async def desk(settings=(), **fields):
        upstream.script = reply
        return Desk(
            await proxied(cascade=LOOSE, service={"recall_seconds": 60}, **dict(settings)), **fields
        )

    return desk


def sdks(rig):
    options = {"api_key": rig.key, "max_retries": 0}
    return (
        openai.AsyncOpenAI(base_url=f"{rig.url}/v1", **options),
        anthropic.AsyncAnthropic(base_url=rig.url, **options),
    )


async def test_every_protocol_gets_a_well_formed_reply_and_the_figures_add_up(desk, upstream):
    desk = await (await desk({"input_price": 2, "output_price": 10})).warm()
    gpt, claude = sdks(desk.rig)

    async def ask(create, read, **body):
        raw = await create(model="big", **body)
        parsed = raw.parse()
        whole = await parsed if hasattr(parsed, "__await__") else parsed
        return raw.headers["x-seasoned-tier"], read(
            [e async for e in whole] if body["stream"] else whole
        )

    def calls(text, stream):
        chats = gpt.chat.completions.with_raw_response.create
        yield ask(
            chats,
            lambda r: r[0].choices[0].delta.content if stream else r.choices[0].message.content,
            messages=[said("system", SYSTEM), said("user", text)],
            stream=stream,
        )
        yield ask(
            gpt.responses.with_raw_response.create,
            lambda r: (r[-1].response if stream else r).output_text,
            instructions=SYSTEM,
            input=text,
            stream=stream,
        )
        yield ask(
            claude.messages.with_raw_response.create,
            lambda r: (
                next(e.delta.text for e in r if e.type == "content_block_delta")
                if stream
                else r.content[0].text
            ),
            system=SYSTEM,
            messages=[said("user", text)],
            max_tokens=2000,
            stream=stream,
        )

    served = set()
    for number, text in enumerate(messages(20, seed=1)):
        for protocol, call in enumerate(calls(text, stream := number % 2 == 1)):
            tier, answer = await call
            assert answer == topic_of(text)
            served |= {(protocol, stream)} if tier == "head" else set()
        if len(served) == 6:
            break
    assert len(served) == 6

    async def first_turn(text):
        raw = await gpt.responses.with_raw_response.create(
            model="big", instructions=SYSTEM, input=text
        )
        return raw.headers["x-seasoned-tier"], raw.parse().id

    text, id = await desk.served(first_turn)
    await gpt.responses.create(model="big", input="Why?", previous_response_id=id)
    assert "previous_response_id" not in upstream.requests[-1]
    assert [item["content"] for item in upstream.requests[-1]["input"]] == [
        *(text, topic_of(text), "Why?")
    ]
    await gpt.close()
    await claude.close()

    figures = await desk.figures()
    assert figures["tasks"] - figures["served"] == len(upstream.requests)
    assert figures["tiers"]["head"] == figures["share"] == figures["served"] / figures["tasks"]
    assert figures["saved"]["money"] > 0
    assert (await desk.rig.stats())["memory"]["cases"] == 0
    assert (await recall(desk.rig, text))["items"] == []
    metrics = (await desk.rig.call("GET", "/metrics")).text
    assert f'mode="live",tier="head"}} {figures["served"]}.0' in metrics
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    documented = re.findall(r"^\| `(seasoned_cascade\w+)`", manual, re.M)
    assert set(re.findall(r"^seasoned_cascade\w+", metrics, re.M)) == set(documented)
    assert "# TYPE seasoned_judge_agreement" in metrics
    assert "Money saved" in (await desk.rig.call("GET", "/v1/dashboard/overview")).text


async def test_a_saved_call_is_priced_without_the_guidance_that_audits_get(desk, upstream):
    desk = await desk({"memory": "cases"})
    for text in messages(6, seed=2):
        await feedback(desk.rig, (await desk.ask(text)).json()["id"], reward=1)

    def billed(body):
        tokens = sum(estimate_tokens(each["content"]) for each in body["messages"])
        usage = {"prompt_tokens": tokens, "completion_tokens": 1}
        return 200, {}, json.dumps(completion(reply(body)) | {"usage": usage}).encode()

    await until(lambda: stored(desk.rig, "case"))
    upstream.script = billed
    await desk.warm()
    plain = estimate_tokens(SYSTEM) + max(map(estimate_tokens, messages(200)))
    assert estimate_tokens(json.dumps(upstream.requests[-1]["messages"])) > 3 * plain
    saved = (await desk.figures())["saved"]
    assert 0 < saved["tokens"] / saved["calls"] < 1.5 * plain


async def test_a_tool_call_is_served_and_its_turn_goes_on_with_the_executor(desk, upstream):
    tools = [{"type": "function", "function": TOOL}]
    desk = await (await desk(tools=tools)).warm()

    async def send(text):
        response = await desk.ask(text)
        return response.headers["x-seasoned-tier"], response.json()["choices"][0]

    text, choice = await desk.served(send)
    [call] = choice["message"]["tool_calls"]
    assert choice["finish_reason"] == "tool_calls"
    wanted = {"number": text.split()[-1], "topic": topic_of(text)}
    assert json.loads(call["function"]["arguments"]) == wanted
    result = {"role": "tool", "tool_call_id": call["id"], "content": "opened"}
    sent = [said("system", SYSTEM), said("user", text), choice["message"], result]
    await chat(desk.rig, sent, tools=tools)
    assert upstream.requests[-1]["messages"][-1] == result
    turn = (await stored(desk.rig, "episode"))[-1]
    assert (turn.routed.tier, turn.output) == ("template", topic_of(text))
    assert await desk.tiers(2, thinking={"type": "enabled"}) == {"executor"}


async def test_it_leaves_alone_what_it_cannot_judge_and_a_person_outranks_it(desk, upstream):
    desk = await (await desk({"scope_by": ["customer"]}, metadata={"customer": "a"})).warm()
    rig, [text, other] = desk.rig, messages(2, seed=1)
    for options in (
        {"n": 2},
        {"logprobs": True},
        {"metadata": {"customer": "b"}},
        {"headers": {"X-Seasoned-Agent": "another"}},
        {"messages": [said("system", SYSTEM), said("user", text), said("assistant", "It is")]},
    ):
        assert await desk.tiers(2, **options) == {"executor"}, options

    async def send(text):
        response = await desk.ask(text)
        return response.headers["x-seasoned-tier"], response.json()["id"]

    text, id = await desk.served(send)
    await feedback(rig, id, 0, correction="fraud")
    await rig.settle()
    before, again = await desk.figures(), await desk.ask(text)
    assert again.headers["x-seasoned-tier"] == "correction"
    assert again.json()["choices"][0]["message"]["content"] == "fraud"
    padded = await desk.ask(f" {text}\n")
    assert padded.headers["x-seasoned-tier"] == "correction"
    after = await desk.figures()
    assert (after["corrected"], after["served"]) == (1, before["served"])

    first = (await stored(rig, "episode"))[0]
    fitted = (await Registry.read(rig.bench.ledger, "default")).versions[0]
    await rig.call("DELETE", f"/v1/memory/{first.id}")
    await rig.settle()
    registry = await Registry.read(rig.bench.ledger, "default")
    assert first.id in fitted.episodes
    assert not any(first.id in each.episodes for each in registry.versions if each.may_serve)

    lesson = {"when": "always", "advice": "Answer in French.", "metadata": {"customer": "a"}}
    await rig.call("POST", "/v1/memory/lessons", 201, json=lesson)
    await rig.settle()
    assert (await desk.ask(other)).headers["x-seasoned-tier"] == "executor"
    assert not (await stored(rig, "episode"))[-1].routed.teaches


async def test_it_backs_off_and_says_why(desk, upstream, monkeypatch):
    # So that a few dozen calls make the usual traffic, and a change is soon audited.
    monkeypatch.setattr("seasoned.stats.cascade.trust._LATELY", 1 / 4)
    monkeypatch.setattr("seasoned.stats.cascade.trust._USUALLY", 1 / 50)
    monkeypatch.setattr("seasoned.stats.cascade.trust._ALARM", 2.0)
    monkeypatch.setattr("seasoned.stats.cascade.policy.LEAST_CHANCE", 0.5)
    desk = await (await desk()).warm()

    async def alert(**options):
        for _ in range(100):
            await desk.ask(**options)
            if cause := (await desk.figures())["alert"]:
                return cause
        raise AssertionError(await desk.figures())

    async def recover():
        for _ in range(200):
            await desk.ask()
            if not (await desk.figures())["alert"]:
                return
        raise AssertionError(await desk.figures())

    for change in {"model": "bigger"}, {"system": f"{SYSTEM} Be brief."}:
        assert await desk.tiers(1, **change) == {"executor"}
        assert "the executor or its prompt has changed" in (await desk.figures())["alert"]
        await recover()
    metrics = (await desk.rig.call("GET", "/metrics")).text
    assert re.search(r"seasoned_cascade_backed_off\S+ 0.0", metrics)

    upstream.script = lambda body: error(500, "down")
    assert "cannot be audited" in await alert()
    failed = await desk.figures()
    assert (failed["disagreed"], failed["unsettled"] > 0) == (0, True)
    upstream.script = reply
    await recover()

    monkeypatch.setitem(TOPICS, "refund", "returns")
    assert "an answer that it has not learned" in await alert()
    assert await desk.tiers(1) == {"executor"}
