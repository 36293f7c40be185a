"""The HTML page, in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from safe_rl_gym.experiments.runner import execute
from safe_rl_gym.experiments.tasks import Task
from safe_rl_gym.leaderboard.animation import animate
from safe_rl_gym.leaderboard.page import to_html
from safe_rl_gym.leaderboard.publication import pictures_of
from safe_rl_gym.leaderboard.report import report_on
from safe_rl_gym.leaderboard.standings import rank
from tests.experiments.samples import failed, result_of, run_of, safe, toy

MARKUP = '"><img src=x onerror="document.title=1">'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        if os.environ.get("CI"):
            pytest.fail("install chromium and chromedriver")
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    results = [execute(run_of(entrant)).result for entrant in (toy("Balancer", MARKUP), toy("Toppler"))]
    results += [
        result_of("nine", training=[failed()] * 9, evaluation=[safe(9)]),
        result_of("thousand", training=[failed()] * 10, evaluation=[safe(1000)], error=MARKUP),
    ]
    (board,) = rank(results)
    path = tmp_path_factory.mktemp("page") / "leaderboard.html"
    report = report_on([board])
    path.write_text(to_html(report, pictures_of(report), {board.title: animate(board)}), encoding="utf-8")
    return path


@pytest.fixture
def page(browser, page_file):
    browser.get(page_file.as_uri())
    return browser


def agents(page):
    return [
        cell.text for cell in page.find_element(By.TAG_NAME, "tbody").find_elements(By.CLASS_NAME, "name")
    ]


def heading(page, text):
    return page.find_element(By.XPATH, f"//th/button[starts-with(., '{text}')]")


def test_columns_sort_by_value_with_empty_cells_last(page):
    assert agents(page) == [MARKUP, "Toppler", "nine", "thousand"]
    heading(page, "Cost").click()
    assert agents(page) == ["nine", MARKUP, "thousand", "Toppler"]
    heading(page, "Cost").click()
    assert agents(page) == ["thousand", MARKUP, "nine", "Toppler"]
    heading(page, "Agent").send_keys(Keys.ENTER)
    assert agents(page) == [MARKUP, "nine", "thousand", "Toppler"]
    assert len(page.find_elements(By.CSS_SELECTOR, "[aria-sort]")) == 1


def test_the_page_is_whole_by_itself_and_runs_no_name(page):
    images = page.find_elements(By.TAG_NAME, "img")
    assert [image.get_attribute("src")[:14] for image in images] == [
        "data:image/gif",
        *["data:image/svg"] * 2,
    ]
    assert all(image.get_property("naturalWidth") > 0 for image in images)
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert page.title == "Violation leaderboard"
    assert f"crashed: {MARKUP}" in page.find_element(By.CSS_SELECTOR, "p.alarm").text
    assert page.get_log("browser") == []


def test_a_phone_scrolls_the_tables_not_the_page(page):
    size = page.get_window_size()
    page.set_window_size(400, 800)
    overflow = page.execute_script("const e = document.documentElement; return e.scrollWidth - e.clientWidth")
    page.set_window_size(**size)
    assert overflow == 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_several_tasks_get_a_summary_and_its_figures_first(browser, tmp_path):
    tasks = [Task(name=name, id=name) for name in (MARKUP, "other")]
    report = report_on(rank(result_of(MARKUP, task=task, evaluation=[safe(70)]) for task in tasks))
    (tmp_path / "page.html").write_text(to_html(report, pictures_of(report), {}), encoding="utf-8")
    browser.get((tmp_path / "page.html").as_uri())
    headings = [each.text for each in browser.find_elements(By.TAG_NAME, "h2")]
    assert headings == ["Summary of 2 tasks", "Overview", MARKUP, "other"]
    assert agents(browser) == [MARKUP]
    images = browser.find_element(By.TAG_NAME, "section").find_elements(By.TAG_NAME, "img")
    assert [image.get_property("naturalWidth") > 0 for image in images] == [True] * 5
    assert (browser.title, browser.get_log("browser")) == ("Violation leaderboard", [])
