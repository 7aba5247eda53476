"""The HTML report, in a real browser."""

import os
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

from tests.simulation.scenes import L4, job, pool

HOSTILE = "<img src=x onerror=alert(1)></table>$x^{$&amp;"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        assert not os.environ.get("CI"), "chromium is not on PATH"
        pytest.skip("THE REPORT IS NOT TESTED IN A BROWSER: chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser, gpuscale, tmp_path):
    def open_report(*arguments):
        path = tmp_path / "report.html"
        outcome = gpuscale("simulate", *arguments, "--report", path, "-o", "json").json
        page, trouble = browser.new_page(offline=True), []
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(path.as_uri())
        assert trouble == []
        return page, outcome

    return open_report


def test_it_shows_the_totals_the_charts_and_every_decision(opened):
    page, found = opened("--example", "--vary", "unneededTime=5m,20m")
    costs = page.get_by_role("row").filter(has_text="Cost").first.locator("td").all_inner_texts()
    assert costs == ["Cost", *(f"${each['cost']:,.2f}" for each in found["policies"])]
    titles = ["GPUs bought against used", "Group a100", "Group cpu", "Group t4", "Pods waiting"]
    figures = page.locator("figure").all()
    assert [figure.get_attribute("aria-label") for figure in figures] == ["Cost against waiting", *titles * 2]
    assert all(figure.locator("svg").bounding_box()["height"] > 100 for figure in figures)
    assert {"#1", "#2"} <= set(figures[0].locator("text").all_text_contents())
    reasons = page.locator("details").first.locator("td:last-child").all_inner_texts()
    assert reasons == [decision["summary"] for decision in found["policies"][0]["decisions"]]
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_are_only_ever_text(opened, tmp_path):
    policy = tmp_path / "<b>$a^{$.yaml"
    policy.write_text("{apiVersion: gpuscale.dev/v1alpha1, kind: AutoscalingPolicy, metadata: {name: default}}")
    objects = [pool("l4", None, L4), job(HOSTILE, "0", "1h", gpus=1), job(HOSTILE + "2", gpus=9)]
    page, _ = opened("-f", objects, "--policy", policy, "--vary", "unneededTime=5m,6m")
    assert page.locator("img, b, script").count() == 0
    text = page.inner_text("body")
    assert text.count(HOSTILE) == 4
    assert "<b>$a^{$ unneededTime=5m" in text


def test_a_run_in_which_nothing_happens_has_a_report(opened):
    page, _ = opened("-f", [pool("l4")], "--vary", "unneededTime=5m,6m")
    assert "0 pods over 1h" in page.inner_text("body")


def test_without_matplotlib_it_says_what_to_install(gpuscale, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for name in ("html", "charts"):
        monkeypatch.delitem(sys.modules, f"gpuscale.simulation.report.{name}", raising=False)
        monkeypatch.delattr(f"gpuscale.simulation.report.{name}", raising=False)
    result = gpuscale("simulate", "--example", "--report", tmp_path / "report.html")
    assert (result.code, result.out) == (2, "")
    assert "pip install 'gpuscale[report]'" in result.err
