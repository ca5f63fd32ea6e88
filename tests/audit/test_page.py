import shutil

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.audit.logs import DOWN, LOCKED, decision, denial, event
from webhook.audit.page import render

MARKUP = '</td><img src=x onerror="document.title=1"><script>document.title=2</script>'
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium on PATH; on Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test if the page logs an error or asks for anything else."""
    page, file, noticed = browser.new_page(), tmp_path / "report.html", []
    page.on("request", lambda request: noticed.append(request.url))
    page.on("console", lambda message: noticed.append(message.text))
    page.on("pageerror", noticed.append)

    def open_report(report, source="audit.log"):
        file.write_text(render(report, [source]))
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert noticed == [file.as_uri()]


def test_tables_sort_by_number_and_by_text(report_of, show):
    counts = {"b": 1000, "c": 9, "a": 20}
    page = show(report_of([denial(namespace=name) for name, count in counts.items() for _ in range(count)]))
    names = page.locator("#denied td.namespace")
    expect(names).to_have_text(["b", "a", "c"])
    for heading, order in (
        ("Requests", "cab"),
        ("Requests", "bac"),
        ("Namespace", "abc"),
        ("Namespace", "cba"),
    ):
        page.get_by_role("button", name=heading).press("Enter")
        expect(names).to_have_text(list(order))
    expect(page.locator("th[aria-sort]")).to_have_text(["Namespace"])


def test_the_timeline_shows_when_things_happened(report_of, show):
    page = show(report_of([decision(), denial(at=1800), denial(at=1801), denial(at=3000), event(DOWN, 3590)]))
    bars = page.locator("svg.denied rect")
    expect(bars).to_have_text(["2025-03-01 12:30:00: 2", "2025-03-01 12:50:00: 1"])
    first, second = (bar.bounding_box() for bar in bars.all())
    assert first["x"] < second["x"] < page.locator("svg.failed_open rect").bounding_box()["x"]
    assert first["height"] == pytest.approx(2 * second["height"], rel=0.05)


def test_markup_in_names_stays_text(report_of, show):
    finding = msgspec.structs.replace(LOCKED, code=MARKUP, image=MARKUP, message=MARKUP)
    report = report_of([denial(name=MARKUP, user="zoë\x1b[2J\u202e", namespace=MARKUP, findings=[finding])])
    report.notes.append(MARKUP)
    page = show(report, MARKUP)
    expect(page.locator("td.object")).to_have_text(f"Pod/{MARKUP}")
    expect(page.locator("td.user")).to_have_text(r"zoë\x1b[2J\u202e")
    assert (page.title(), page.locator("img").count(), page.locator("script").count()) == (
        "pullguard audit",
        0,
        1,
    )


def test_an_empty_report_says_so(report_of, show):
    expect(show(report_of([])).get_by_text("No request matches")).to_be_visible()
