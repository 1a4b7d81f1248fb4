"""The report and the comparison's page in Chromium, over one home that has had several runs.

SEASONED_TEST_SCREENSHOTS names a folder for pictures of every page.
"""

import asyncio
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from seasoned.core.errors import InputError
from seasoned.core.records import Case, Message, Note, Shown, ToolCall
from seasoned.report.page import write_report
from seasoned_deploy.cli.app import app
from tests.report.history import make_history
from tests.report.recording import NAMESPACE, open_recording
from tests.support.programs import program

HOSTILE = '"></pre></title></style><img src=x onerror="hacked=1"><script>hacked=1</script>{{7*7}}'


async def write_hostile_page(folder):
    async with open_recording(folder) as run:
        id = text = HOSTILE
        case = Case(id=id, input=text, prompt="", answer=text, source="success", env="", parents=())
        await run.experience.apply([(1, case)])
        await run.publish({text: {text: 1}})
        call = ToolCall(id=id, name=text, arguments=text)
        notes = [Note(source=text, text=text)]
        await run.task(
            NAMESPACE,
            0,
            input=text,
            output=text + "w" * 300,
            messages=[Message(role="assistant", content=text, tool_calls=[call])],
            instructions=text,
            feedback=text,
            correction=text,
            read={"shown": [Shown(id=id, similarity=1)], "notes": notes, "mode": text},
        )
        await run.error(NAMESPACE, text)
        profile = {"env": "answer", "memory": text, text: text}
        manifest = run.manifest(file=text, profile=profile, settings={"limit": text})
        await write_report(run.ledger, run.experience, manifest, folder / "hostile.html")
    return folder / "hostile.html"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    history = asyncio.run(make_history(tmp_path_factory.mktemp("history")))
    history.pages["hostile"] = asyncio.run(write_hostile_page(tmp_path_factory.mktemp("hostile")))
    return history


@pytest.fixture(scope="module")
def tab(made):
    with sync_playwright() as playwright:
        chromium = program("chromium", "chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


@pytest.fixture
def visit(tab):
    def go(path, width=1280):
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto("about:blank")
        tab.goto(Path(path).as_uri())
        return tab

    return go


def text(page, selector):
    return " ".join(page.locator(selector).inner_text().split())


def cards(page):
    return page.locator(".task:visible")


def open_card(page, search):
    page.get_by_role("searchbox").fill(search)
    expect(cards(page)).to_have_count(1)
    cards(page).locator("summary").first.click()
    return cards(page)


def test_a_run_without_memory_gets_no_credit_and_joins_no_lift(made, visit):
    page = visit(made.bare.report)
    assert text(page, "#verdict h2") == "This run used no memory"
    assert "+" not in text(page, "#verdict") and not page.locator("#live-lift").count()
    assert (made.bare.verdict, made.bare.lift) == ("not measured", None)
    assert made.bare.namespace_lift.with_memory == made.first.lift.with_memory


def test_a_run_keeps_its_own_record_and_page_whatever_runs_after_it(made, visit):
    assert (made.again, made.calls_again) == (made.first, 0)
    assert made.first.usage["executor"].calls == 40 + 2 * 20
    assert made.first.lift == made.first.namespace_lift
    for summary, file in ((made.first, "a.jsonl"), (made.second, "b.jsonl")):
        page = visit(summary.report)
        assert text(page, "h1").endswith(file)
        assert re.search(rf"RUN {summary.run.number} · \d+ \w+ \d{{4}}, ", text(page, ".label"))
    assert "attempts 2" in text(page, "#settings")
    assert text(visit(made.home / "reports/default.html"), "h1").endswith("a.jsonl")


def test_an_interrupted_run_says_so_and_counts_what_was_scored(made, visit):
    for name in ("during learning", "learning", "during evaluating", "evaluating"):
        page = visit(made.pages[name])
        assert text(page, "h1").endswith("d.jsonl" if "learning" in name else "e.jsonl")
        assert text(page, "#verdict h2") == "This run is not finished"
        assert "--eval" not in text(page, "#verdict")
    assert "0 of 6 held-out tasks scored in both arms" in text(page, "#verdict")
    assert "2 scored of 6" in text(page, "#verdict .tiles")
    assert "7 scored of 20" in text(visit(made.pages["learning"]), "#verdict .tiles")


def test_the_expected_answer_is_shown_without_corrections_and_after_an_error(made, visit):
    assert [(line["status"], line["expected"]) for line in made.out[-2:]] == [
        ("failed", "zebra"),
        ("error", "yak"),
    ]
    page = visit(made.second.report)
    for search, answer in (("zebra", "zebra"), ("broken", "yak")):
        expect(open_card(page, search).locator(".expected pre")).to_have_text(answer)


def test_a_card_reads_as_the_prompt_did(made, visit):
    system, *examples, _ = made.requests["code of vault amber amber try 100"].messages
    arm = open_card(visit(made.first.report), "amber try 100").locator(".arm").first
    expect(arm.locator(".system pre")).to_have_text(system.content)
    assert arm.locator(".memory pre").all_inner_texts() == [each.content for each in examples]
    assert len(examples) == 8


def test_guidance_comes_with_the_episodes_that_it_was_written_from(made, visit):
    card = open_card(visit(made.second.report), "try 203")
    card.get_by_text("Written from").first.click()
    expect(card.locator(".sources .memory").first).to_contain_text("code of vault delta")
    assert "no longer stored" not in card.text_content().lower()


def test_the_methods_state_is_in_words(made, visit):
    memory = text(visit(made.second.report), "#memory")
    assert "Write guidance from similar episodes 100.0%" in memory and "shares." not in memory


def test_rates_after_retries_are_labelled_beside_those_of_first_attempts(made, visit):
    page = visit(made.second.report)
    tile = text(page, "#verdict .tiles > div:has-text('no memory')")
    assert tile == "Held out, no memory 100.0% 4 tasks after retries; 0.0% at first"
    assert "success rate after retries" in text(page, "#verdict")
    assert "retries" not in text(visit(made.first.report), "#verdict")


def test_search_reads_whole_tasks_and_the_filters_survive_going_back(made, visit):
    page = visit(made.second.report)
    expect(open_card(page, "needle")).to_contain_text("zebra")
    page = visit(made.first.report)
    page.get_by_label("Part of the run").select_option("held-out")
    page.get_by_label("Outcome").select_option("failed")
    page.goto(Path(made.bare.report).as_uri())
    page.go_back()
    expect(page.get_by_label("Outcome")).to_have_value("failed")
    expect(cards(page)).to_have_count(3)
    arms = open_card(page, "new2").locator(".arm > h3")
    expect(arms).to_have_text([re.compile("With memory"), re.compile("No memory")])


def test_the_answers_come_first_and_a_kind_of_failure_leads_to_its_tasks(made, visit):
    page = visit(made.first.report)
    assert text(page, "#verdict h2") == "Memory helped: +85.0 points"
    assert f"which cost {made.first.cost:.2f}" in text(page, "#spending")
    each = made.first.eval.per_task.cost - made.first.eval.baseline_per_task.cost
    assert f"so 1,000 tasks cost {1000 * each:.2f} more" in text(page, "#spending")
    assert "The executor, shown memory 20 85.0%" in text(page, "#answered-by")
    assert page.locator("#episodes").bounding_box()["y"] < 1300
    page.locator("#failures a").first.click()
    expect(cards(page)).to_have_count(3)
    expect(cards(page).first).to_be_in_viewport()
    assert text(page, "#failures a >> nth=0") == "Expected “99”, answered “42”"
    page.go_back()
    expect(page.locator("#matches")).to_have_text("60 of 60")
    page.get_by_role("button", name="Show more").click()
    expect(cards(page)).to_have_count(60)


def test_a_comparison_gives_a_verdict_on_equal_terms_and_leads_to_each_arms_tasks(made, visit):
    page = visit(made.comparison.files["html"])
    assert text(page, "#verdict h2") == "A tie between cases and nearest"
    verdict = text(page, "#verdict")
    assert "nearest is the cheapest" in verdict
    assert "flaky is not ranked: 7 of 10 tasks ended in error" in verdict
    for arm in ("none", "cases"):  # 8 tasks and one evaluation, though `cases` had two.
        assert text(page, f"#verdict tr:has(bdi:text-is('{arm}')) td >> nth=3") == "18"
    plot = page.locator(".interval-plot").first
    assert plot.locator("circle").count() == 3 and "7 of 10 ended in error" in plot.inner_text()
    assert "cases against nearest +0.0" in text(page, "section:has(h2:text('Arm against arm'))")
    page.locator("#verdict tr", has_text="nearest").get_by_role("link").click()
    assert "no model was called for any held-out task" in text(page, "#spending")
    assert "A copied case 10" in text(page, "#answered-by")


def test_the_command_lists_the_runs_and_opens_any(made, monkeypatch):
    def report(*arguments):
        command = ["report", *arguments, "--home", str(made.home)]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    monkeypatch.setattr("seasoned_deploy.cli.interrupts.run", run_on_a_thread)
    runs = json.loads(report("--list", "--json").stdout)["runs"]
    assert [(run["number"], run["state"], run["verdict"]) for run in runs] == [
        (5, "interrupted", "not measured"),
        (4, "interrupted", "not measured"),
        (3, "finished", "not measured"),
        (2, "finished", "not enough evidence"),
        (1, "finished", "helped"),
    ]
    assert json.loads(report("2", "--json").stdout) == made.second.model_dump(mode="json")
    assert re.search(r"Memory helped\..*\n5 .*not finished", report().stdout, re.DOTALL)
    assert re.search(r"^3 .*used no memory$", report("--list").stdout, re.MULTILINE)
    with pytest.raises(InputError, match="has no run 9"):
        report("9")


def run_on_a_thread(work):
    """Playwright has this thread's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def test_hostile_text_is_inert(made, visit):
    page = visit(made.pages["hostile"])
    active = "script, style, [src], [href]:not([href^='#']), [onerror]"
    assert page.locator(active).evaluate_all("all => all.map(e => e.localName)") == [
        "style",
        "script",
    ]
    texts = page.locator(".task").first.locator("pre").all_text_contents()
    assert [each.rstrip("w") for each in texts] == [HOSTILE] * 10
    script = "Object.assign(document.createElement('script'), {textContent: 'hacked = 1'})"
    page.evaluate(f"document.body.append({script})")
    assert not page.evaluate("'hacked' in window")


def test_the_pages_fit_a_phone(made, visit):
    pages = made.pages | {"comparison": made.comparison.files["html"]}
    pages |= {name: getattr(made, name).report for name in ("first", "second", "bare")}
    folder = os.environ.get("SEASONED_TEST_SCREENSHOTS")
    for name in pages if folder else ("second", "comparison", "hostile"):
        path = pages[name]
        page = visit(path, width=360)
        page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name
        if folder:
            for width, scheme in ((390, "dark"), (1280, "light")):
                visit(path, width).emulate_media(color_scheme=scheme)
                page.screenshot(path=f"{folder}/report {name} {scheme}.png", full_page=True)
