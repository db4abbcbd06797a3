"""The home page as a person uses it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import wait_for

expect.set_options(timeout=60_000)


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        # It may reach nothing but the server under test.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[only_loopback, "--no-proxy-server"])


class Visitor:
    def __init__(self, browser, url, username, password):
        self.page = page = browser.new_context().new_page()
        self.complaints = []
        self.loads = 0
        page.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        page.get_by_label("Username").fill(username)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#home")).to_have_attribute("data-connected", "true")
        page.wait_for_load_state()
        page.on("load", self._count_load)
        self.reservation = page.locator("#mine article")
        self.latest_ended = page.locator("#mine li").first
        self.offline_notice = page.get_by_text("Connection lost.")

    def reserve(self, duration):
        self.page.get_by_label("For how long").fill(duration)
        self.page.get_by_role("button", name="Reserve").click()

    def release(self):
        self.reservation.get_by_role("button", name="Release").click()

    def sees_state(self, state):
        expect(self.reservation.locator("[data-state]")).to_have_attribute("data-state", state)

    def sees_utilization_move(self):
        seen = set()

        def has_moved():
            seen.add(self.reservation.locator(".utilization").inner_text(timeout=60_000))
            return len(seen) > 1

        wait_for(has_moved, "the utilisation to move", pause=0.2)
        assert all(0 <= int(text.removesuffix("%")) <= 100 for text in seen)

    def _count_load(self, _page):
        self.loads += 1
