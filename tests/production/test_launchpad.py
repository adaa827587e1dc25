"""The launchpad and the Checks tab in a real browser, whose JavaScript rounds large numbers."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.production.dev_server import start_dev_server
from tests.projects import require_dependency

pytestmark = pytest.mark.slow

TIMEOUT_MS = 90_000
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
NODE = """
    kind: transform
    name: t
    params:
      account: 1234567890123456789
      version: 1.10
      countries: ["no", se]
      zip: 007
      amount: {amount}
      id: 1
      rate: 0.5
    partitions: {{type: static, values: [only]}}
    tests: [{{not_null: [amount]}}]
    transform: |
      SELECT '{{{{ amount }}}}'::INT AS amount, {{{{ account }}}}, '{{{{ version }}}}',
        {{{{ countries }}}}, '{{{{ zip }}}}', {{{{ id }}}}, '{{{{ rate }}}}'
"""
EXPECTED_ROW = (
    7,
    1234567890123456789,
    "1.10",
    ["no", "se"],
    "007",
    2**63 - 1,
    "0.10000000000000000001",
)


def launch_run(page, dev, *buttons):
    """Click `buttons` in order, and return the launched run once it has finished."""
    run_count = len(dev.get_runs())
    for button in buttons:
        page.get_by_role("button", name=button).last.click()
    return dev.wait_for_runs(run_count + 1)[-1]


def test_values_are_exact_from_the_launchpad_to_a_reexecution(project, tmp_path):
    chromium = require_dependency(
        shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium"
    )
    project.write_file("seeknal/transforms/t.yml", NODE.format(amount="many"))
    project.configure(schedules={"all": {"cron": "0 0 1 1 *", "select": "*"}})
    with start_dev_server(project) as dev, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[LOOPBACK_ONLY])
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(TIMEOUT_MS)
        try:
            failed_run = launch_edited_config(page, dev)
            assert failed_run["status"] == "FAILURE"

            project.write_file("seeknal/transforms/t.yml", NODE.format(amount='"7"'))
            dev.poll_until(lambda: "Reloaded." in dev.output)
            page.goto(f"{dev.url}/runs/{failed_run['id']}")
            assert launch_run(page, dev, "Re-execute")["status"] == "SUCCESS"
            assert project.read_rows("t") == [EXPECTED_ROW]

            page.goto(f"{dev.url}/assets/transform/t?view=checks")
            assert launch_run(page, dev, "Execute")["status"] == "SUCCESS"
            assert project.read_rows("t") == [EXPECTED_ROW]
        finally:
            page.screenshot(path=tmp_path / "last.png")


def launch_edited_config(page, dev):
    page.goto(f"{dev.url}/locations/{dev.location}/jobs/all_job/playground")
    editor = page.locator(".CodeMirror", has_text="amount: many").first
    text = editor.evaluate("element => element.CodeMirror.getValue()")
    assert "env:" not in text
    edits = {"id: 1\n": f"id: {2**63 - 1}\n", "rate: 0.5\n": "rate: 0.10000000000000000001\n"}
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    editor.evaluate("(element, text) => element.CodeMirror.setValue(text)", text)
    page.get_by_text(str(2**63 - 1)).wait_for()
    page.wait_for_timeout(1000)  # the editor reports a change after a debounce interval
    return launch_run(page, dev, "Launch Run", "Confirm")
