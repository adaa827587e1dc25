"""The example in Dagster's UI, driven through a browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.services.dev import get_graph_page_path
from tests.production.dev_server import start_dev_server
from tests.production.example_project import copy_example_project
from tests.projects import require_dependency

pytestmark = pytest.mark.slow
_TIMEOUT_MS = 90_000
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_NAVIGATE = """path => {
  history.pushState({}, "", path)
  dispatchEvent(new PopStateEvent("popstate", {state: {}}))
}"""


class _UiDriver:
    def __init__(self, page, dev):
        self.page, self.dev = page, dev

    def navigate_to(self, path):
        """Navigate client-side, since a full page load takes seconds."""
        self.page.evaluate(_NAVIGATE, path)

    def click_button(self, name):
        self.page.get_by_role("button", name=name).first.click()

    def expect_text(self, text):
        locator = self.page.get_by_text(text).filter(visible=True).first
        expect(locator).to_be_visible(timeout=_TIMEOUT_MS)

    def launch_run(self, button):
        """Click `button`, open the page of the launched run and return its id."""
        self.click_button(button)
        notice = self.page.get_by_text(re.compile(r"Launched run \w{8}")).first
        short_id = re.search(r"run (\w{8})", notice.inner_text())[1]
        run_id = next(run["id"] for run in self.dev.get_runs() if run["id"].startswith(short_id))
        self.navigate_to(f"/runs/{run_id}")
        return run_id


def test_the_example_in_the_browser(tmp_path):
    chromium = require_dependency(
        shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium"
    )
    project = copy_example_project(tmp_path / "project")
    with start_dev_server(project) as dev, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[_LOOPBACK_ONLY])
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(_TIMEOUT_MS)
        driver = _UiDriver(page, dev)
        try:
            _check_materialize_all(driver, project)
            _check_sensor(driver, project)
            _check_schedule_tick(driver)
            _add_nodes(driver, project)
            _check_failed_check(driver)
            _check_backfill(driver, project)
        finally:
            page.screenshot(path=tmp_path / "last.png")


def _check_materialize_all(driver, project):
    loaded = load_project(project.root)
    page, graph = driver.page, loaded.graph
    page.goto(driver.dev.url + get_graph_page_path(loaded))
    driver.expect_text("daily_revenue")
    driver.click_button("Materialize all")
    page.get_by_role("dialog").get_by_text("Latest", exact=True).click()
    assert driver.dev.wait_for_run(driver.launch_run("Launch 1 run")) == "SUCCESS"
    driver.expect_text("Errored (0)")
    driver.expect_text(re.compile(r"^Success$"))

    page.locator('[class*="box" i]', has_text=re.compile(r"^tra.*fares$")).first.click()
    driver.click_button("stdout")
    driver.expect_text(re.compile(r"\d+ of \d+ trips reached the cap"))

    for output in graph.outputs.values():
        rows = project.query_output(output.id, "SELECT COLUMNS(*)::VARCHAR FROM t LIMIT 1")
        if rows and not output.node.partitions:
            driver.navigate_to(f"/assets/{'/'.join(output.asset_key)}")
            driver.expect_text(re.compile(f"^{re.escape(output.id)}$"))
            preview = page.get_by_role("row").filter(has=page.get_by_text("preview", exact=True))
            expect(preview).to_contain_text(str(rows[0][0] or "")[:40], timeout=_TIMEOUT_MS)


def _check_sensor(driver, project):
    rides = project.root / "data/rides.csv"
    row_count = len(project.read_rows("source.rides"))
    rides.write_text("".join(rides.read_text().splitlines(keepends=True)[:-1]))
    driver.dev.poll_until(lambda: len(project.read_rows("source.rides")) == row_count - 1)
    run = driver.dev.get_runs(sensor_name="new_rides")[-1]
    assert driver.dev.wait_for_run(run["id"]) == "SUCCESS"
    driver.navigate_to("/automation")
    driver.page.get_by_role("link", name="new_rides").first.click()
    driver.expect_text("Watches source.rides.")
    driver.expect_text(run["id"][:8])


def _check_schedule_tick(driver):
    driver.navigate_to("/automation")
    driver.page.get_by_role("link", name="nightly").first.click()
    driver.expect_text("Europe/Oslo")
    for button in ("Preview tick result", "Continue", "Launch all"):
        driver.click_button(button)
    (run, *_) = driver.dev.wait_for_runs(trigger="nightly")
    assert run["status"] == "SUCCESS"
    assert run["tags"]["date"].endswith("T02:00:00")


def _add_nodes(driver, project):
    days = {"type": "daily", "start": "2026-01-01", "end": "2026-01-04"}
    project.add_sql_node("days", "SELECT '{{ partition }}' AS day", partitions=days)
    project.add_sql_node("refunds", "SELECT NULL::INT AS id", tests=[{"not_null": ["id"]}])
    driver.dev.poll_until(
        lambda: {"transform/days", "transform/refunds"} <= driver.dev.get_assets()
    )
    driver.page.goto(f"{driver.dev.url}/assets/transform/refunds")


def _check_failed_check(driver):
    assert driver.dev.wait_for_run(driver.launch_run("Materialize")) == "FAILURE"
    driver.navigate_to("/assets/transform/refunds?view=checks")
    driver.expect_text("1 of 1 rows has a NULL in id")


def _check_backfill(driver, project):
    driver.navigate_to("/assets/transform/days")
    driver.click_button("Materialize…")
    driver.page.get_by_role("dialog").get_by_text("All", exact=True).click()
    driver.click_button("Launch backfill")
    (run,) = driver.dev.wait_for_runs(asset_partition_range_start="2026-01-01")
    assert run["status"] == "SUCCESS"
    assert project.read_rows("days") == [("2026-01-01",), ("2026-01-02",), ("2026-01-03",)]
    driver.navigate_to("/assets/transform/days?view=partitions")
    driver.expect_text("Materialized (3)")
