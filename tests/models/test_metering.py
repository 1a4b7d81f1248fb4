import asyncio

import pytest
from pydantic import BaseModel

from seasoned.core.errors import (
    ContextOverflowError,
    OutageError,
    SpendCapError,
    UnreadableReplyError,
)
from seasoned.core.records import Message, Usage
from seasoned.core.settings import Endpoint, Settings
from seasoned.models.base import Reply
from seasoned.models.metering import STRUCTURED_TRIES, Account, Models, cost
from seasoned.models.remote import RemoteModel
from seasoned.storage.ledger.connect import open_ledger
from tests.support.openai_server import OpenAIServer, completion, error
from tests.support.scripted import ScriptedModel

CALL = Usage(calls=1, prompt_tokens=100, completion_tokens=10)


class Advice(BaseModel):
    text: str


def metered(ledger, model=None, opening=None, **settings):
    reply = Reply(message=Message(role="assistant", content="ok"), finish="stop", usage=CALL)
    model = model or ScriptedModel(lambda request: reply)
    account = Account(ledger, Settings(**settings), opening or {})
    return Models({"executor": model, "summarizer": model}, account), account


@pytest.fixture
async def ledger(tmp_path):
    ledger = open_ledger(Settings(home=tmp_path))
    yield ledger
    await ledger.close()


def test_each_role_is_charged_at_its_own_prices():
    settings = Settings(input_price=1, output_price=2, summarizer=Endpoint(input_price=0))
    assert cost({"executor": CALL, "summarizer": CALL}, settings) == pytest.approx(140e-6)


@pytest.mark.parametrize(
    "cap", [{"max_total_tokens": 220}, {"max_spend": 0.2, "input_price": 1000, "output_price": 0}]
)
async def test_no_call_starts_once_the_cap_is_reached(ledger, cap):
    models, _ = metered(ledger, **cap)
    await models.write("executor", "a", 9)
    await models.write("summarizer", "b", 9)
    with pytest.raises(SpendCapError, match="run again"):
        await models.write("executor", "c", 9)
    assert models.usage == {"executor": CALL, "summarizer": CALL}


async def test_processes_share_one_cap_and_a_later_run_starts_afresh(ledger):
    (first, first_account), (second, second_account) = (
        metered(ledger, max_total_tokens=200) for _ in range(2)
    )
    await first.write("executor", "a", 9)
    await second.write("executor", "b", 9)
    for account in first_account, second_account, first_account:
        await account.settle()
    for models in first, second:
        with pytest.raises(SpendCapError):
            await models.write("executor", "c", 9)

    spent = await ledger.charge("default", {})
    assert spent == {"executor": CALL + CALL}
    later, account = metered(ledger, opening=spent, max_total_tokens=200)
    await account.settle()
    assert await later.write("executor", "d", 9) == "ok"


async def test_callers_that_give_up_on_a_slow_ledger_are_charged_once_and_together(
    ledger, monkeypatch
):
    async def late_reply(queue, usage):
        trips.append(totals := await charge(queue, usage))
        charged.set()
        await answered.wait()
        return totals

    charge, trips, charged, answered = ledger.charge, [], asyncio.Event(), asyncio.Event()
    monkeypatch.setattr(ledger, "charge", late_reply)
    _, account = metered(ledger)
    account.record("executor", CALL)
    impatient = asyncio.create_task(account.settle())
    await charged.wait()
    impatient.cancel()
    others = asyncio.gather(*(account.settle() for _ in range(300)))
    answered.set()
    await others
    assert trips == [{"executor": CALL}] * 2


async def test_half_an_object_is_retried_within_bounds_and_every_call_is_metered(ledger):
    half = (200, {}, completion('{"text": "che', finish="length", prompt_tokens=30))
    with OpenAIServer(lambda body: half) as server:
        model = RemoteModel(Endpoint(base_url=server.url), timeout=30, retries=4)
        models, account = metered(ledger, model)
        with pytest.raises(UnreadableReplyError, match="no readable Advice: cut short"):
            await models.structured("summarizer", "advise", Advice, 50)
        await model.close()
    await account.settle()
    [usage] = (await ledger.charge("default", {})).values()
    assert usage.calls == usage.unreadable == len(server.requests) == STRUCTURED_TRIES
    assert usage.prompt_tokens == 30 * STRUCTURED_TRIES
    assert server.requests[1]["max_tokens"] > server.requests[0]["max_tokens"]


async def test_an_outage_is_not_taken_for_an_unreadable_reply(ledger):
    with OpenAIServer(lambda body: error(429, "slow")) as server:
        model = RemoteModel(Endpoint(base_url=server.url), timeout=30, retries=0)
        models, _ = metered(ledger, model)
        with pytest.raises(OutageError, match="429"):
            await models.structured("summarizer", "advise", Advice, 50)
        await model.close()
    assert models.usage == {}


async def test_a_second_try_can_mend_a_reply(ledger):
    replies = iter(['{"words": 1}', '<think>{a}</think>```json\n{"text": "b"}\n```'])
    models, _ = metered(ledger, ScriptedModel(lambda request: next(replies)))
    assert await models.structured("summarizer", "advise", Advice, 50) == Advice(text="b")
    assert (models.usage["summarizer"].calls, models.usage["summarizer"].unreadable) == (2, 1)


async def test_a_prompt_that_does_not_fit_is_counted_and_not_sent_again(ledger):
    def overflow(request):
        raise ContextOverflowError("too long")

    model = ScriptedModel(overflow)
    models, _ = metered(ledger, model)
    with pytest.raises(UnreadableReplyError, match="too long"):
        await models.structured("summarizer", "advise", Advice, 50)
    assert (len(model.requests), models.usage["summarizer"].unreadable) == (1, 1)
