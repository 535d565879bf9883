import shutil

import pytest
from samples import blank, customers, shuffled

import stayfit


def test_the_report_renders_offline_on_a_desk_and_a_phone(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    name = "<img src=x onerror=alert(1)>"
    history, batch = (customers(n, n).rename({"c": name}) for n in (6000, 1000))
    old = stayfit.refresh(history[:3000], target="y", time="day", domain="region", trials=1).model
    run = stayfit.refresh(history, baseline=old, batch=shuffled(blank(batch, name), "b"), trials=3)
    run.save(report := tmp_path / "report.html")
    requests, errors = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(report.as_uri())
        assert page.inner_text("h1").lower().startswith(run.verdict)
        assert page.locator("svg").count() >= 4 and name in page.inner_text("main")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (requests, errors) == ([report.as_uri()], [])
