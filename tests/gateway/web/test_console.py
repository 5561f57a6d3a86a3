import time

import pytest
from playwright.sync_api import expect

from fourview_gateway.state.tables import Delivery
from tests.support.archives import Archive
from tests.support.browser import chromium
from tests.support.phantoms import changed, exam, retake, save

TOKEN = "a-token-of-some-length"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a gateway's worklist. No page may raise an error, or ask anything of another address."""
    context, faults = browser.new_context(http_credentials={"username": "reader", "password": TOKEN}), []

    def visit(gateway):
        page, home = context.new_page(), gateway.settings.http_url
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request.url))
        page.goto(home)
        return page

    yield visit
    context.close()
    assert faults == []


def test_upload_worklist_study_retry_and_delete(start, visit, tmp_path):
    archive = Archive()
    gateway = start(
        destinations=[archive.address], http_token=TOKEN, longest_retry_seconds=3600, incomplete_seconds=300
    )
    page = visit(gateway)
    expect(page.get_by_text("No studies yet")).to_be_visible()
    expect(page.get_by_text("Demo model")).to_be_visible()

    images = exam("R")
    save(
        [*images.values(), changed(retake(images["LCC"]), SeriesDescription="L CC spot")],
        tmp_path / "cd/inner",
    )
    (tmp_path / "cd/notes.txt").write_text("stray")
    page.get_by_label("Add a folder").set_input_files(tmp_path / "cd")
    expect(page.get_by_role("status")).to_contain_text("Stored 5 of 6 files.")
    expect(page.locator("tbody tr")).to_contain_text("reported")
    page.get_by_role("link", name="Phantom").press("Enter")

    expect(page.get_by_text("spot compression view")).to_be_visible()
    right, left = (page.get_by_alt_text(view, exact=True) for view in ("RCC", "LCC"))
    expect(right).to_have_js_property("naturalHeight", 1024)
    expect(left).to_have_js_property("naturalHeight", 1024)
    assert 0 <= left.bounding_box()["x"] - right.bounding_box()["x"] - right.bounding_box()["width"] < 4
    expect(page.locator("img.heat").first).to_be_hidden()
    page.get_by_label("Heat maps").press("Space")
    expect(page.locator("img.heat").first).to_have_js_property("naturalHeight", 1024)

    expect(page.get_by_text("cannot reach")).to_be_visible()
    with gateway.database.write() as session:  # as after a long outage
        session.query(Delivery).update({"due_at": time.time() + 3600, "failures": 20})
    with archive:
        page.get_by_role("button", name="Retry now").click()
        expect(page.get_by_text("Delivered 2")).to_be_visible()

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No studies yet")).to_be_visible()


def test_dropped_files_are_scored(gateway, visit, tmp_path):
    page = visit(gateway)
    files = [str(path) for path in save(list(exam("L").values()), tmp_path / "folder")]
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "folder")], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 300, "data": data})
    expect(page.get_by_role("status")).to_contain_text(f"Stored {len(files)} of 4")
    expect(page.locator("tbody .flagged")).to_have_count(1)


def test_search_paging_other_pages_and_text_that_stays_text(gateway, visit):
    name = "<img src=x onerror=boom()>"
    gateway.wait(gateway.send(*(changed(image, PatientName=name) for image in exam().values())))
    gateway.wait(gateway.send(changed(exam()["LCC"], AccessionNumber="A1")))
    page = visit(gateway)
    page.goto(f"{gateway.settings.http_url}/?limit=1")
    page.get_by_role("link", name="Next").click()
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)

    page.get_by_role("link", name="Worklist").click()
    page.get_by_label("Patient or accession").fill("a1")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    for link, text in (("Status", "fvnet version 1"), ("API", "GET /api/studies.csv")):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.get_by_text(text)).to_be_visible()
    assert page.goto(f"{gateway.settings.http_url}/studies/9.9").status == 404
    expect(page.get_by_text("No such study")).to_be_visible()
