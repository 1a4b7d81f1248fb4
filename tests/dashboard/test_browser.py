"""The dashboard in Chromium. The tests share one tab, and so one event loop."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from seasoned.core.documents import LIFT
from seasoned.core.errors import IsolatedError, OutageError
from seasoned.core.records import Assignment, Scores, Usage
from seasoned.stats.lift.log import LiftLog
from tests import conftest as benches
from tests.gateway.conftest import chat, exchange, recall, record, said, stored
from tests.service import conftest as services
from tests.service.test_outages import Switch, degraded
from tests.support.programs import program

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = (
    '"></pre></textarea></style><img src=x onerror="hacked=1"><script>hacked=1</script>{{7*7}}'
)
PATIENCE = 60_000
# Without its toolbar and its compilers, Chromium takes half of the CPU time.
FRUGAL = [
    *("--kiosk", "--disable-gpu", "--in-process-gpu", "--js-flags=--jitless"),
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,"
    "SpareRendererForSitePerProcess,AutofillServerCommunication,Translate,PaintHolding,"
    "RenderDocument",
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab(tmp_path_factory):
    """One for all tests, since a new window costs as much as a test does."""
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        window = await playwright.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("chromium"),
            executable_path=program("chromium", "chromium-browser"),
            args=FRUGAL,
            timezone_id="Asia/Tokyo",
            reduced_motion="reduce",
        )
        window.set_default_timeout(PATIENCE)
        yield window.pages[0]
        await window.close()


@pytest_asyncio.fixture(loop_scope="module")
async def serve(tmp_path, monkeypatch, request):
    """The usual `serve`, on the browser's event loop."""
    making = asynccontextmanager(benches.make_bench.__wrapped__)(tmp_path, monkeypatch, request)
    async with making as make_bench:
        # The service idles while the browser works, and at the usual pace that takes a core.
        monkeypatch.setattr("seasoned.core.concurrency.Pace.SELDOM", 0.2)
        async with asynccontextmanager(services.serve.__wrapped__)(make_bench) as serve:
            yield serve


@pytest_asyncio.fixture(loop_scope="module")
async def page(tab, serve):
    """It fails the test if a script raises an error, or if it asks for anything from elsewhere."""
    errors, requests = [], []
    listeners = {
        "pageerror": lambda e: errors.append(e),
        "request": lambda r: requests.append(r.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    await tab.set_viewport_size({"width": 1000, "height": 600})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    await tab.context.set_offline(False)
    await tab.evaluate("sessionStorage.clear()")
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in requests)


async def sign_in(page, key):
    await page.get_by_label("Key").fill(key)
    await page.get_by_role("button", name="Sign in").click()


async def enter(page, rig, view="overview"):
    await page.goto(f"{rig.url}/#/{view}")
    await sign_in(page, rig.key)
    await expect(page.locator("main > *").first).to_be_attached()


async def go(page, name):
    link = page.locator("nav").get_by_role("link", name=name)
    await link.click()
    await expect(link).to_have_attribute("aria-current", "page")
    await expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def told(page, outcome, text):
    await expect(page.locator(f"#told.{outcome}")).to_contain_text(text)
    await expect(page.locator("#told")).to_be_in_viewport(ratio=1)


async def rows(page, *texts):
    await expect(page.locator(".row .first")).to_have_text(list(texts))


async def add_lesson(page, when, advice, agent=""):
    await page.get_by_text("Add a lesson").click()
    await page.get_by_label("When it applies").fill(when)
    await page.get_by_label("Advice").fill(advice)
    await page.get_by_label("The agent that it is for").fill(agent)
    await press(page, "Add")


async def test_from_a_wrong_key_to_a_first_episode_a_new_tab_and_out(serve, page, monkeypatch):
    rig = await serve()
    await page.goto(rig.url)
    await expect(page.locator("#sign-in")).to_contain_text("SEASONED_API_KEY")
    await sign_in(page, "wrong")
    await expect(page.locator("#refusal")).to_have_text("The service refused that key.")
    await sign_in(page, rig.key)
    await expect(page.locator("#start")).to_contain_text(f"submit tasks.jsonl --url {rig.url}")
    monkeypatch.setenv("SEASONED_API_KEY", rig.key)
    for example in (await page.locator("pre.code").all_inner_texts())[:2]:
        await asyncio.to_thread(exec, example, {})
    await expect(page.locator(".tiles dd").first).to_have_text("2")

    other = await page.context.new_page()
    await other.goto(page.url + "#/episodes")
    await rows(other, "When do you open?", "When do you open?")
    await press(other, "Sign out")
    for tab in page, other:
        await tab.wait_for_url(f"{rig.url}/")
        await expect(tab.get_by_label("Key")).to_be_visible()
        assert await tab.evaluate("sessionStorage.length + localStorage.length") == 0
    await other.close()


async def test_the_admin_chooses_a_namespace_and_a_namespaces_key_has_one(serve, page):
    rig = await serve(approve_lessons=True)
    key = (await rig.call("POST", "/v1/keys", 201, namespace="acme"))["key"]
    await page.goto(f"{rig.url}/?namespace=default#/lessons")
    await sign_in(page, key)
    await expect(page.locator("main")).to_contain_text("This key opens only namespace 'acme'")
    await page.get_by_role("link", name="Go to your overview").click()
    await expect(page.locator("#start")).to_contain_text('namespace="acme"')
    await expect(page.get_by_label("Namespace")).to_be_disabled()
    await go(page, "Lessons")
    await add_lesson(page, "a refund", "Ask for the receipt.")
    await told(page, "partly", "awaits an admin's approval")
    await page.get_by_role("link", name="Open it").click()
    await expect(page.locator("main")).to_contain_text("until an admin approves it")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    shared = page.url
    await rig.call("POST", f"/v1/dashboard/{shared.split('#/')[1]}/approve", 403, key=key)
    await press(page, "Sign out")
    await page.wait_for_url(f"{rig.url}/")

    await sign_in(page, rig.key)
    await expect(page.get_by_label("Namespace").locator("option")).to_have_text(["acme", "default"])
    await page.goto(shared)
    await press(page, "Approve")
    await told(page, "done", "The lesson is approved.")
    await page.goto(f"{rig.url}/?namespace=acmee#/lessons")
    await expect(page.locator("main")).to_contain_text("no namespace 'acmee'. Did you mean 'acme'?")
    await page.get_by_label("Namespace").select_option("acme")
    await add_lesson(page, "a late parcel", "Apologise.")
    await told(page, "done", "The lesson is added")
    await rows(page, "Apologise.", "Ask for the receipt.")
    assert await stored(rig, "lesson") == []
    assert (await rig.call("GET", "/v1/namespaces"))["namespaces"] == ["acme"]


async def test_filters_apply_at_once_and_live_in_the_address(serve, page, monkeypatch):
    monkeypatch.setattr("seasoned.experience.provenance.listing._PAGE", 8)
    monkeypatch.setattr("seasoned.dashboard.listings.MOST_READ", 30)
    rig = await serve()
    run = {"task_id": "airline-7", "input": "move my flight", "reward": 0}
    run["messages"] = exchange("move my flight", "Booking ZFA04Y is moved.")
    await rig.call("POST", "/v1/memory/import", json={"tasks": [[run]]})
    await record(rig, "acme refund", "Done.", 0, metadata={"customer": "acme"}, agent="desk")
    await record(rig, "customer acme refund", "Done.", metadata={"customer": "globex"})
    others = [[{"input": f"parcel {n}", "reward": 1}] for n in range(40)]
    await rig.call("POST", "/v1/memory/import", json={"tasks": others})
    await enter(page, rig, "episodes")
    await page.locator(".row").last.scroll_into_view_if_needed()
    place = await page.evaluate("scrollY")
    await page.locator(".row").last.click()
    await expect(page.locator(".thread")).to_contain_text("parcel 15")
    await page.go_back()
    await expect(page.locator(".row")).to_have_count(25)
    assert await page.evaluate("scrollY") == place > 0
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(".row")).to_have_count(18)

    search = page.get_by_label("Search", exact=True)
    for text, found in ("zfa04y", run["input"]), ("customer=acme", "acme refund"):
        await search.fill(text)
        await rows(page, found)
    with monkeypatch.context() as patch:
        patch.setattr("seasoned.dashboard.listings.MOST_READ", 14)
        patch.setattr("seasoned.dashboard.listings.MOST_UNASKED", 28)
        await search.fill("nowhere")
        await expect(page.locator("#rows")).to_contain_text("34 episodes searched so far. Search f")
        await page.get_by_role("link", name="Search further").click()
        await expect(page.locator("#rows")).to_contain_text("No episode matches.")
    await search.fill("airline-7")
    await rows(page, run["input"])
    await page.get_by_label("Search by").select_option("Meaning")
    await search.fill("customer=acme")
    await rows(page, "acme refund")
    await search.fill("")
    await page.get_by_label("Only").select_option("failed")
    await rows(page, "acme refund", run["input"])
    await page.get_by_text("More filters").click()
    await page.get_by_label("Agent").fill("desk")
    await rows(page, "acme refund")
    await page.get_by_label("Metadata").fill("acme")
    await expect(page.locator("#rows")).to_contain_text("KEY=VALUE")
    await page.get_by_label("Metadata").fill("customer=acme")
    await page.get_by_label("Before").fill("2020-01-01T09:00")
    await expect(page).to_have_url(re.compile("where=customer%3Dacme&until=2020-01-01T00%3A00"))
    await page.reload()
    await expect(page.locator("#rows")).to_contain_text("No episode matches")
    await expect(page.get_by_label("Before")).to_have_value("2020-01-01T09:00")
    await page.get_by_label("Before").fill("")
    await rows(page, "acme refund")


async def test_a_write_says_what_happened_where_it_can_be_seen(serve, page):
    rig = await serve(env="choice", labels=("refund", "delivery"))
    long = {"input": "my parcel", "messages": exchange("my parcel", "refund") * 20}
    id = (await record(rig, "", "", 0, **long))["episode"]
    await rig.settle()
    await page.set_viewport_size({"width": 380, "height": 600})
    await enter(page, rig, f"item/{id}")
    await press(page, "Save")
    await told(page, "failed", "Nothing was saved: give a score")
    await page.get_by_label("The right answer").fill("delivry")
    await press(page, "Save")
    await told(page, "failed", "Nothing was saved. correction: 'delivry' is not a label.")
    await expect(page.get_by_label("The right answer")).to_have_value("delivry")
    await page.get_by_label("The right answer").fill("delivery")
    await page.get_by_label("A comment").fill("Read it again.")
    await press(page, "Save")
    await told(page, "partly", "is now a case. The comment is stored. The memory method `cases`")
    await expect(page.locator("#descendants .second")).to_have_text("delivery")
    await press(page, "Wrong")
    await told(page, "done", "Nothing changed")

    held = (await record(rig, "money back", "refund", 0))["episode"]
    await rig.call("POST", f"/v1/memory/{held}/rollback", json={"confirm": True})
    await page.goto(f"{page.url.split('#')[0]}#/item/{held}")
    await expect(page.locator("h2 .badge")).to_have_text("quarantined")
    await press(page, "Right")
    await told(page, "partly", "in quarantine, so nothing is learned")
    await go(page, "Lessons")
    await add_lesson(page, "always", "Be brief.", agent="dsek")
    await told(page, "partly", "No episode here is from an agent named 'dsek'")
    await add_lesson(page, "always", "Be brief.", agent="dsek")
    await told(page, "partly", "This lesson was already there.")


async def test_a_rollback_lists_all_and_says_if_it_outgrew_its_preview(serve, page):
    rig = await serve()
    lesson = {"when": "always", "advice": "Refuse."}
    [id] = (await rig.call("POST", "/v1/memory/lessons", 201, json=lesson))["ids"]

    async def refuse(numbers):
        for number in numbers:
            found = await rig.call("POST", "/v1/recall", json={"input": f"refund {number}"})
            await record(rig, f"refund {number}", "No.", 0, recall_id=found["id"])
        await rig.settle()

    await refuse(range(14))
    await enter(page, rig, f"item/{id}")
    await page.get_by_role("link", name="All 14 episodes").click()
    await expect(page.locator("#rows .row")).to_have_count(14)
    await page.go_back()
    await page.get_by_role("link", name="Preview a rollback").click()
    await expect(page.locator("#preview h2")).to_have_text("A rollback would quarantine 15 records")
    await page.locator("#preview").get_by_role("link", name="Next").click()
    await expect(page.locator("#preview .first")).to_have_text(
        [f"refund {n}" for n in (11, 12, 13)]
    )
    await refuse([14, 15])
    await press(page, "Roll back")
    await told(
        page, "partly", "1 lesson, 16 episodes. That is 17 records, where the preview had 15"
    )
    assert await stored(rig, "lesson") == []
    await page.locator("#held").get_by_role("link", name="16 episodes").click()
    await expect(page.locator("#rows .quarantined")).to_have_count(16)
    await page.go_back()
    await press(page, "Undo the rollback")
    await told(page, "done", "That released 17 records.")
    assert len(await stored(rig, "lesson")) == 1


async def test_it_stays_live_and_says_when_the_service_hangs_or_fails(serve, page, monkeypatch):
    rig = await serve()
    await record(rig, "first", "a")
    await enter(page, rig, "episodes")
    await page.get_by_text("More filters").click()
    await record(rig, "second", "a")
    await rows(page, "second", "first")
    await expect(page.get_by_label("Agent")).to_be_visible()

    await go(page, "Overview")
    await page.locator("#verdict h2").select_text()
    await record(rig, "third", "a")
    await rig.settle()
    async with page.expect_response("**/dashboard/overview"):
        pass
    async with page.expect_request("**/dashboard/status"):  # That update is over.
        pass
    await expect(page.locator("#paused")).to_be_visible()
    assert "effect of memory" in await page.evaluate("getSelection().toString()")
    await page.evaluate("getSelection().empty()")
    await expect(page.locator(".tiles dd").first).to_have_text("3")

    alert, released = page.locator("#connection"), asyncio.Event()

    async def hang(*arguments):
        await released.wait()
        raise OutageError("Nobody is waiting for this any more.")

    async def fail(*arguments):
        raise OutageError("The store's disk is gone.")

    await page.evaluate("PATIENCE_MILLISECONDS.poll = 8_000")
    with monkeypatch.context() as patch:
        patch.setattr(rig.bench.store, "count", hang)
        await expect(alert).to_contain_text("not answering. This page was last updated at")
        await expect(page.locator("body")).to_have_class("stale")
        for method in "count", "stamp":
            patch.setattr(rig.bench.store, method, fail)
        # The call that hangs is never answered, so the page has to give up on it and ask again.
        await page.evaluate("PATIENCE_MILLISECONDS.poll = 60_000")
        await expect(alert).to_contain_text("The store's disk is gone.")
        await expect(page.locator("#notices")).to_contain_text("The store's disk is gone.")
        await expect(page.locator(".tiles dd").first).to_have_text("3")
    released.set()
    await expect(alert).to_be_hidden()

    await go(page, "Lessons")
    await page.context.set_offline(True)
    await add_lesson(page, "always", "Be brief.")
    await told(page, "failed", "not confirmed. The service cannot be reached.")
    await expect(page.get_by_label("Advice")).to_have_value("Be brief.")
    await go(page, "Cases")
    await expect(page.locator("main")).to_contain_text("The service cannot be reached.")
    await page.context.set_offline(False)
    await rows(page, "third", "second", "first")


async def test_errors_are_grouped_by_cause_and_run_again(serve, page):
    broken = True

    def executor(request):
        text = request.messages[-1].content
        if broken and "order" in text:
            raise IsolatedError(f"Request req_9{len(rig.bench.executor.requests):03} is too long.")
        if broken and "hostile" in text:
            raise IsolatedError(HOSTILE)
        return "fine"

    rig = await serve(executor, ledger={"failures": 1})
    await rig.submit(*(f"order {n}" for n in range(5)), "hostile")
    assert await rig.settle() == {"error": 6}
    await enter(page, rig)
    await page.locator(".tiles").get_by_role("link", name="6").click()
    await expect(page.locator(".cause h2")).to_have_text(["5 tasks", "1 task"])
    await expect(page.locator(".cause pre")).to_contain_text(["is too long", HOSTILE])
    await page.get_by_role("link", name="All 5").click()
    await expect(page.locator(".failed-task")).to_have_count(6)
    broken = False
    await press(page, "Run them again")
    await told(page, "done", "Queued 5 tasks again.")
    await expect(page.locator(".cause h2")).to_have_text(["1 task"])
    assert await rig.settle() == {"error": 1, "failed": 5}


async def test_conversations_read_as_such_and_their_text_is_inert_on_a_phone(serve, page):
    rig = await serve(lambda request: "An answer.", memory="auto", summarizer=lambda request: "")
    await rig.call("POST", "/v1/memory/lessons", 201, json={"when": HOSTILE, "advice": HOSTILE})
    call = {"id": "c", "function": {"name": "orders", "arguments": json.dumps({HOSTILE: HOSTILE})}}
    result = '[{"id": 3.10, "state": "sent"}, {"id": 4, "state": "\\ud800"}]'
    messages = [said("user", HOSTILE), {"role": "assistant", "tool_calls": [call]}]
    messages += [{"role": "tool", "tool_call_id": "c", "content": result}, said("assistant", "x")]
    fields = {"id": HOSTILE, "metadata": {HOSTILE: HOSTILE}, "agent": HOSTILE, "messages": messages}
    fields |= {"correction": HOSTILE, "comment": HOSTILE}
    await record(rig, HOSTILE, "", 0, recall_id=(await recall(rig, HOSTILE))["id"], **fields)
    await chat(rig, [said("user", HOSTILE)], "ticket")
    await chat(rig, [*exchange(HOSTILE, "An answer."), said("user", "And then?")], "ticket")
    await rig.settle()
    await page.set_viewport_size({"width": 380, "height": 800})

    async def check_inert():
        assert await page.locator("main img, main script, main style").count() == 0
        wide = "document.documentElement.scrollWidth > innerWidth"
        assert await page.evaluate(f"['hacked' in window, {wide}]") == [False, False]

    await enter(page, rig, "review")
    await check_inert()
    for view in "Lessons", "Cases", "Episodes":
        await go(page, view)
        heights = "rows => [...new Set(rows.map(row => row.offsetHeight))]"
        assert len(await page.locator(".row").evaluate_all(heights)) == 1
        await check_inert()
        await page.locator(".row").last.click()
        await expect(page.locator("main h2").first).to_contain_text(view[:-1])
        await expect(page.locator("main pre").first).to_have_text(HOSTILE)
        await check_inert()
    await expect(page.locator(".tool > b")).to_have_text(["Call to orders", "Result of orders"])
    await expect(page.locator(".tool :is(th, td)")).to_have_text(
        ["id", "state", "3.10", "sent", "4", "\\ud800"]
    )
    assert "logged" not in await page.locator("main").inner_text()

    await go(page, "Episodes")
    await page.locator(".row").nth(1).click()
    await expect(page.locator(".thread .user pre")).to_have_text([HOSTILE, "And then?"])
    await press(page, "Wrong")  # The first turn has its conversation's id.
    await expect(page.locator(".thread .badge")).to_have_text(["failed", "unscored"])


async def test_a_run_of_agents_a_comment_by_keys_the_cascade_and_a_part_that_is_down(serve, page):
    rig = await serve(lambda request: "Done.", cascade=0.9, retry_seconds=0.1)
    for agent in "buyer", "clerk":
        headers = {"X-Seasoned-Run": "order-7", "X-Seasoned-Agent": agent}
        await chat(rig, [said("user", f"a job for the {agent}")], headers=headers)
    await rig.settle()
    await enter(page, rig, "review?agent=clerk")
    await expect(page.locator(".card")).to_be_focused()
    await page.keyboard.type("cSay how many.\n")
    await expect(page.locator("#told")).to_contain_text("The comment is stored.")
    await page.get_by_role("link", name="Open it").click()
    await expect(page.locator(".thread h2")).to_have_text("Run")
    await expect(page.locator(".turn-head bdi")).to_have_text(["buyer", "clerk"])
    await expect(page.locator(".current .memory pre")).to_have_text("Say how many.")

    Switch(rig.bench.executor, "complete")
    await rig.submit("a task")
    await degraded(rig, "executor")
    await page.goto(f"{rig.url}/#/overview")
    await expect(page.locator("#cascade")).to_contain_text("its promise of 90.0% agreement")
    await expect(page.locator("#notices")).to_contain_text("executor is down: Connection refused.")
    await expect(page.locator("#parts .troubled")).to_have_text(["halted", "down or slow"])


async def test_on_redis_the_queue_is_worked_by_keys_and_a_learner_is_shown(serve, page, redis_url):
    labels, settings = ("card", "loan", "cash"), {"input_price": 1, "output_price": 2}
    settings |= {"redis_url": redis_url, "env": "choice", "learners": ["head"], "holdout": 0.5}
    rig = await serve(lambda request: "card", labels=labels, **settings)
    known = [{"input": f"my {w} number {n}", "expected": w} for w in labels[:2] for n in range(10)]
    texts = [f"the cash machine ate note {n}" for n in range(3)] + ["hello", "stolen plastic"]
    await rig.submit(*known, *({"input": text} for text in texts))
    await rig.settle()
    await enter(page, rig, "review")
    card, asked = page.locator(".card:visible"), []

    async def next_turn():
        await expect(page.locator(".card")).to_have_count(5 - len(asked))
        asked.append(await card.locator(".user pre").inner_text())

    await next_turn()
    assert "cash machine" in asked[0]
    await expect(card).to_contain_text("nearest case for 2 other waiting turns")
    await page.keyboard.type("acash\n")
    await told(page, "done", "Its score is 0. The right answer is now a case.")
    for key, text in ("r", "Its reply is now a case"), ("s", "Skipped"), ("w", "it made no case"):
        await next_turn()
        await page.keyboard.press(key)
        await told(page, "done", text)
    await next_turn()
    await page.keyboard.press("s")
    await expect(page.locator("main")).to_contain_text("Nothing to review")
    assert not any("cash machine" in text for text in asked[1:3])
    await rig.settle()

    await go(page, "Learners")
    serving = page.locator(".version", has=page.locator(".serving"))
    await expect(serving).to_contain_text(re.compile(r"Right when left out of the fit\s*\d+\.\d%"))
    await go(page, "Cases")
    await page.get_by_label("Search", exact=True).fill("machine ate")
    await expect(page.locator(".row .second")).to_have_text(["cash"])

    log = LiftLog(holdout=0.5)
    for number in range(1500):
        draw = Assignment(held_out=number % 2, holdout=0.5, seed=0, forecast=(0.5, 0.5))
        usage = Usage(calls=1, prompt_tokens=200 if draw.held_out else 91)
        log.add(draw, Scores(reward=not draw.held_out), usage)
    await rig.bench.ledger.put_document("default", LIFT, log.model_dump_json())
    await go(page, "Overview")
    for text in "Tasks 1 to 1,000", "Tasks 1,001 to 1,500", "Memory saves 109 tokens a task":
        await expect(page.locator("main")).to_contain_text(text)
    await expect(page.locator("#cost")).to_contain_text("in the currency of the prices")
    await expect(page.locator("polyline").first).to_be_attached()
