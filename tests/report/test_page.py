import shutil
from dataclasses import replace

import pytest

import sbi_core as sc
from sbi_core.report.page import render

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(BROWSER is None, reason="needs chromium on PATH: apt-get install chromium")
def test_the_page_stands_alone_in_a_browser(report, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    fault = sc.Finding("ranks", "failed", "'<b>' is too narrow.", "Simulate more.")
    report = replace(report, findings=(fault, *report.findings))
    images = {name: figure.png() for name, figure in report.plots().items()}
    file = tmp_path / "report.html"
    file.write_text(render(report, images, {"problem": "<i>.py"}), encoding="utf-8")

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=BROWSER).new_page()
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.set_viewport_size({"width": 400, "height": 800})
        page.goto(file.as_uri())

        assert (requests, messages) == ([file.as_uri()], [])
        assert page.inner_text("#verdict.failed") == report.verdict
        assert "'<b>' is too narrow." in page.inner_text("#findings")
        assert "Simulate more." in page.inner_text(".advice")
        assert page.locator("#summary tbody th").all_inner_texts() == ["t", "=<b>$_$"]
        assert "<i>$^$" in page.inner_text("#summary")
        assert "<i>.py" in page.inner_text("#settings")
        assert "jax" in page.inner_text("#versions")
        assert page.locator("script, i").count() == 0
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(images)
        assert min(widths) > 400
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
