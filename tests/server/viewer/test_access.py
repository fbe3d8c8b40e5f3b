"""The viewer with API keys, and /docs with no internet."""

from playwright.sync_api import expect

from mvcnet_server.demo.process import running_gateway
from tests.support.balls import LARGE, SMALL
from tests.support.viewer import (
    alert,
    choose,
    expect_lesions,
    marked,
    open_page,
    press,
    wait_for_scan,
)

KEY, READ_ONLY_KEY = "k" * 16, "r" * 16


def test_a_key_is_tried_before_it_is_kept_and_can_be_forgotten(browser, folder, tmp_path):
    def enter(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    with running_gateway(tmp_path, api_keys=KEY, read_only_api_keys=READ_ONLY_KEY) as gateway:
        page = open_page(browser, gateway.url)
        enter("wrong")
        expect(alert(page)).to_have_text("That key was not accepted.")
        enter(READ_ONLY_KEY)
        expect(page.get_by_role("dialog")).to_have_count(0)
        choose(page, folder)
        wait_for_scan(page)
        marked(page, LARGE)
        press(page, "Save to library")
        enter("typo")
        expect(alert(page)).to_have_text("That key was not accepted.")
        press(page, "Cancel")
        expect(alert(page)).to_contain_text("was not saved. This key can only read")
        marked(page, SMALL)
        expect_lesions(page, {1: 16, 2: 8})
        press(page, "Save to library")
        enter(KEY)
        expect(page.locator("#notices")).to_contain_text("Lesion 2 was saved")
        press(page, "Key")
        press(page, "Forget the key")
        assert KEY not in page.evaluate("JSON.stringify(sessionStorage)")
        press(page, "Library")
        expect(page.get_by_text("This gateway needs an API key.")).to_be_visible()
        assert page.faults == []
        page.context.close()


def test_an_upload_from_the_docs_page_needs_no_internet(browser, gateway, chest):
    page = open_page(browser, gateway.url)
    page.goto(f"{gateway.url}/docs")
    page.locator(".opblock-summary").first.click()
    page.locator('[data-property-name="center_lps_mm"] input[type=text]').fill("-78,18,22")
    page.locator('[data-property-name="diameter_mm"] input[type=text]').fill("22")
    page.locator('[data-property-name="files"] button').first.click()
    page.locator('[data-property-name="files"] input[type=file]').set_input_files(chest)
    with page.expect_response("**/v1/diagnose") as reply:
        page.get_by_role("button", name="Execute").click()
    assert reply.value.status == 200, reply.value.text()
    expect(page.locator(".live-responses-table")).to_contain_text("malignant")
    assert page.faults == []
