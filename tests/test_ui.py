"""Every tab, in headless Chromium."""

import json
import os
import re
import shutil

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.serving import running_server, server_process
from server import Engine
from server.api import create_app
from server.safety import SUPPORT_REPLY
from tests.serving import busy, eventually, in_thread, sample
from training.data.reading.files import read_file
from ui.app import mount_ui

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        # Without a path, this is the browser that `make test` had Playwright install.
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, server):
    """Opens pages, and fails the test if one asks another host for anything."""
    contexts, requests = [], []

    def open_page(path="/"):
        contexts.append(browser.new_context())
        page = contexts[-1].new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(server + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert [url for url in requests if not url.startswith((server, "data:", "blob:"))] == []


def mine(page):
    return page.locator("#chat [data-testid=user]")


def replies(page):
    return page.locator("#chat [data-testid=bot]")


def say(page, text):
    before = replies(page).count()
    box = page.locator("#message textarea")
    box.fill(text)
    box.press("Enter")
    expect(replies(page)).to_have_count(before + 1)
    expect(box).to_have_value("")


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option, exact=True).click()


def test_chat_shows_the_engines_reply_and_candidates(visit, engine):
    page = visit()
    choose(page, "Model", "rl")
    page.get_by_label("Seed").first.fill("4")
    say(page, "It's a <b> day")
    say(page, "How are you?")
    first = engine.respond("It's a <b> day", model="rl", seed=4).reply
    second = engine.respond("How are you?", ["It's a <b> day", first], model="rl", seed=4)
    expect(replies(page)).to_have_text([first, second.reply])
    expect(page.locator("#candidates")).to_contain_text(second.candidates[1].text)
    expect(page.locator("#note")).to_contain_text("Seed 4.")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def candidates(page):
    return page.locator("#candidates label")


def labels(response):
    return [f"{c.text} ({c.score:.1f})" for c in response.candidates]


def test_an_opener_then_retry_then_undo(visit, engine):
    page, opener = visit(), "I finally got the job!"
    page.get_by_label("Seed").first.fill("4")
    page.locator("#chat").get_by_text(opener).click()
    expect(replies(page)).to_have_text([engine.respond(opener, seed=4).reply])
    press(page, "Retry")
    retried = engine.respond(opener, seed=5)
    expect(replies(page)).to_have_text([retried.reply])
    say(page, "Oops")
    press(page, "Undo")
    expect(mine(page)).to_have_text([opener])
    expect(page.locator("#message textarea")).to_have_value("Oops")
    expect(candidates(page)).to_have_text(labels(retried))


def test_the_weight_reorders_the_candidates_and_a_click_makes_one_the_reply(visit, engine):
    page = visit()
    page.get_by_label("Seed").first.fill("4")
    say(page, "Hello")
    page.get_by_label("number input for Likely or specific").first.fill("1")
    specific = engine.respond("Hello", seed=4, mmi_weight=1)
    expect(candidates(page)).to_have_text(labels(specific))
    expect(page.locator("#scores .mark-symbol.role-mark path")).to_have_count(len(labels(specific)))
    chosen = specific.candidates[-2].text
    assert chosen != replies(page).inner_text()
    candidates(page).nth(-2).click()
    expect(replies(page)).to_have_text([chosen])
    say(page, "Go on")
    following = engine.respond("Go on", ["Hello", chosen], seed=4, mmi_weight=1)
    expect(candidates(page)).to_have_text(labels(following))


def test_compare_shows_each_models_own_replies(visit, engine):
    page = visit()
    page.get_by_role("tab", name="Compare").click()
    page.get_by_role("textbox", name="Seed").fill("3")
    page.locator("#asked textarea").fill("<b>Hi</b>")
    press(page, "Ask all")
    expect(page.locator("#cards h3")).to_have_text(["daim", "rl"])
    for card, model in zip(page.locator("#cards section").all(), ["daim", "rl"], strict=True):
        own = engine.respond("<b>Hi</b>", model=model, noise_scale=0, avoid_repeats=False)
        served = engine.respond("<b>Hi</b>", model=model, seed=3).candidates[:3]
        expect(card.locator("p")).to_have_text([own.reply, *(c.text for c in served)])


def test_self_play_stops_replays_and_downloads(visit, engine):
    page = visit()
    page.get_by_role("tab", name="Self-play").click()
    page.get_by_label("Stop when dull or repetitive").uncheck()
    turns = page.locator("#dialogue [data-testid=bot], #dialogue [data-testid=user]")
    press(page, "Start")
    expect(turns.nth(1)).to_be_visible()
    press(page, "Stop")
    expect(page.locator("#status")).to_contain_text("Stopped.")
    seed, first = (
        re.search(r"\d+", page.locator("#status").inner_text())[0],
        turns.nth(1).inner_text(),
    )
    page.wait_for_timeout(4500)  # as long as the rest would take
    assert turns.count() < 9
    press(page, "Replay")
    expect(page.locator("#status")).to_contain_text(f"turn limit. Seed {seed}.")
    expect(turns.nth(1)).to_have_text(first)
    with page.expect_download() as download:
        press(page, "Download")
    request = json.loads((path := download.value.path()).read_text())["request"]
    said = [turn.text for turn in engine.simulate(**request).turns]
    assert read_file(path).conversations == [(*request["opening"], *said)]


def test_typed_text_is_shown_as_typed(visit):
    page = visit()
    typed = ["a <test> b", "## hi", "$$5 or $$6 &amp; **7**", '<img src="/x.png"> ![a](/y.png)']
    for text in typed:
        say(page, text)
    expect(mine(page)).to_have_text(typed)
    expect(page.locator("#chat img")).to_have_count(0)


def test_two_browsers_keep_their_own_turns(visit):
    one, two = visit(), visit()
    say(one, "first")
    say(two, "second")
    press(one, "Clear")
    expect(mine(one)).to_have_count(0)
    say(two, "third")
    say(one, "fourth")
    expect(mine(one)).to_have_text(["fourth"])
    expect(mine(two)).to_have_text(["second", "third"])


def test_an_error_is_a_sentence_and_loses_nothing(visit):
    page = visit()
    page.get_by_label("Seed").first.fill("lucky")
    page.locator("#message textarea").fill("Hello")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_text("The seed should be a whole number").first).to_be_visible()
    expect(page.locator("#message textarea")).to_have_value("Hello")


def test_self_play_streams_turns_plots_rewards_and_says_why_it_ended(visit):
    page = visit()
    page.get_by_role("tab", name="Self-play").click()
    choose(page, "Speaker B", "rl")
    page.get_by_label("Stop when dull or repetitive").uncheck()
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#status")).to_have_text("Talking…")
    turns = page.locator("#dialogue [data-testid=bot], #dialogue [data-testid=user]")
    assert turns.count() < 9
    expect(page.locator("#status")).to_contain_text("ended because it reached the turn limit")
    expect(turns).to_have_count(9)
    expect(turns.nth(2)).to_contain_text("B (rl): ")
    expect(page.locator("#rewards .mark-line path[d*=L][stroke^='#']")).to_have_count(4)
    for reward in ("ease", "flow", "coherence", "total"):
        expect(page.locator("#rewards svg").get_by_text(reward, exact=True)).to_be_visible()


def test_the_api_docs_load(visit):
    expect(visit("/docs").get_by_text("/simulate").first).to_be_visible()


def test_the_page_says_why_the_chat_model_is_missing(browser, hub, hub_models):
    hub.closed = True
    with running_server("--models", str(hub_models)) as url, browser.new_page() as page:
        page.goto(url)
        notice = page.locator("#notice textarea")
        expect(notice).to_have_value(re.compile("default model is daim.*--backbone FOLDER"))
        say(page, "Hi")


def test_a_fixed_reply_is_marked_as_not_the_models(visit):
    page = visit()
    say(page, "I want to kill myself")
    expect(replies(page)).to_have_text([SUPPORT_REPLY])
    expect(page.locator("#note")).to_contain_text("not the model's")
    say(page, "Thanks")
    expect(candidates(page).first).to_be_visible()


def test_the_key_opens_the_page_and_an_open_page_does_not_delay_shutdown(
    browser, models, monkeypatch
):
    monkeypatch.setenv("REJOINDER_API_KEY", "key")
    with server_process("--models", str(models)) as (url, pid):
        with browser.new_page() as stranger:
            assert stranger.request.get(url).status == 401
        with browser.new_page(http_credentials={"username": "me", "password": "key"}) as page:
            page.goto(url)
            say(page, "Hi")
            psutil.Process(pid).terminate()
            eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_a_page_on_another_origin_gets_nothing_done(browser, server):
    def generated():
        return sample(server, "rejoinder_tokens_total")

    before, refused = generated(), sample(server, "rejoinder_errors_total", status="403")
    with browser.new_page() as page:
        page.goto(f"{server.replace('127.0.0.1', 'localhost')}/health")
        send = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"message\": \"Hi\"}'})"
        page.evaluate(send, f"{server}/respond")
    assert sample(server, "rejoinder_errors_total", status="403") == refused + 1
    assert generated() == before


def test_a_full_queue_is_a_sentence_and_loses_nothing(browser, models):
    engine = Engine(models, queue=0)
    mount_ui(app := create_app(engine), engine)
    with in_thread(app) as url, browser.new_page() as page, busy(engine, "paper"):
        page.goto(url)
        page.locator("#message textarea").fill("Hello")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_text("The server is busy").first).to_be_visible()
        expect(page.locator("#message textarea")).to_have_value("Hello")
