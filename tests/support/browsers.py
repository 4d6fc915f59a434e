"""Fixtures that open local pages in Chromium and Firefox. A test using `page` runs in both.

The test fails on any violation: a JavaScript error, a console message or a network request.
"""

import os
import shutil
import time
from itertools import combinations
from pathlib import Path

import pytest

DESKTOP_WIDTH = 1280
PHONE_WIDTH = 360
TIMEOUT_SECONDS = 30
# Browser -> (candidate names of its executable, and of its driver).
EXECUTABLE_NAMES = {
    "chromium": (["chromium"], ["chromedriver"]),
    "firefox": (["firefox-esr", "firefox"], ["geckodriver"]),
}
# The drivers turn off updates and telemetry. These settings also disable DNS lookups.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {"network.dns.disabled": True, "network.trr.mode": 5}
# A request that the Content Security Policy blocks emits no network event, so log it.
LOG_CSP_VIOLATIONS = """() => addEventListener("securitypolicyviolation",
    (event) => console.error(`blocked ${event.blockedURI}`))"""
# For tests of logic that depends on neither layout nor input handling.
in_chromium_only = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


def start_browser(name, browser_path, driver_path):
    """Start a headless browser. Explicit paths disable Selenium's downloads and telemetry."""
    webdriver = pytest.importorskip("selenium.webdriver")
    if name == "chromium":
        options = webdriver.ChromeOptions()
        for flag in CHROMIUM_FLAGS:
            options.add_argument(flag)
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        driver_class = webdriver.Chrome
        service = webdriver.ChromeService(driver_path)
    else:
        options = webdriver.FirefoxOptions()
        options.preferences.update(FIREFOX_PREFERENCES)
        driver_class = webdriver.Firefox
        service = webdriver.FirefoxService(driver_path)
    options.add_argument("--headless")
    options.binary_location = browser_path
    options.enable_bidi = True
    return driver_class(options=options, service=service)


def is_within(inner, outer):
    """Return whether box `outer` contains box `inner`, with a tolerance of one pixel."""
    starts = (inner[side] >= outer[side] - 1 for side in ("left", "top"))
    return all(starts) and all(inner[side] <= outer[side] + 1 for side in ("right", "bottom"))


def has_overlap(boxes):
    return any(
        min(a["right"], b["right"]) > max(a["left"], b["left"])
        and min(a["bottom"], b["bottom"]) > max(a["top"], b["top"])
        for a, b in combinations(boxes, 2)
    )


class Page:
    """A browser tab. Methods take CSS selectors; `driver` is the Selenium WebDriver."""

    def __init__(self, driver):
        self.driver = driver
        self.violations = []
        self._opened_urls = set()
        driver.script.pin(LOG_CSP_VIOLATIONS)
        driver.script.add_console_message_handler(self._record_message)
        driver.script.add_javascript_error_handler(self._record_message)
        driver.network.add_event_handler("before_request_sent", self._record_request)

    def _record_message(self, entry):
        self.violations.append(entry.text)

    def _record_request(self, event):
        url = (event if isinstance(event, dict) else vars(event))["request"]["url"]
        if url.partition("#")[0] not in self._opened_urls and not url.startswith(
            ("data:", "about:")
        ):
            self.violations.append(f"requested {url}")

    def open(self, path, fragment="", width=DESKTOP_WIDTH, height=800):
        """Load the file at `path` in a new document, with the URL fragment `fragment`."""
        url = Path(path).resolve().as_uri()
        self._opened_urls.add(url)
        self.driver.get("about:blank")
        self.set_viewport(width, height)
        self.driver.get(f"{url}#{fragment}" if fragment else url)

    def set_viewport(self, width, height=800):
        tab = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(tab, {"width": width, "height": height})

    def run_script(self, script, *arguments):
        """Execute a JavaScript function body, such as `return innerWidth`."""
        return self.driver.execute_script(script, *arguments)

    def wait_until(self, condition):
        """Poll `condition` until it returns a truthy value, and return that value."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, f"Timed out. Violations: {self.violations}"
            time.sleep(0.02)
        return result

    def find_element(self, selector):
        """Wait for an element that matches `selector`, and return the first."""
        return self.wait_until(lambda: self.driver.find_elements("css selector", selector))[0]

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return [" ".join(text.split()) for text in self.run_script(script, selector)]

    def get_boxes(self, selector):
        """Return the bounding box of each matching element, in pixels of the viewport."""
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => %s)"
        return self.run_script(script % "e.getBoundingClientRect().toJSON()", selector)

    def click(self, selector):
        self.find_element(selector).click()

    def select_option(self, selector, text):
        options = self.find_element(selector).find_elements("css selector", "option")
        options[self.get_texts(f"{selector} option").index(text)].click()

    def press_keys(self, *keys):
        """Send `keys`, which are strings or Selenium `Keys`, to the focused element."""
        from selenium.webdriver import ActionChains

        ActionChains(self.driver).send_keys(*keys).perform()

    def save_screenshot(self, path, selector=None):
        """Save a PNG file of the window, or of one element."""
        if selector:
            Path(path).write_bytes(self.find_element(selector).screenshot_as_png)
        else:
            Path(path).write_bytes(self.driver.get_screenshot_as_png())

    def drain_violations(self):
        """Return and clear the recorded errors, console messages and requests."""
        sentinel = "end of events"  # events arrive asynchronously, but in order
        self.run_script("console.log(arguments[0])", sentinel)
        self.wait_until(lambda: sentinel in self.violations)
        violations, self.violations = self.violations, []
        return [violation for violation in violations if violation != sentinel]


@pytest.fixture(scope="session", params=[*EXECUTABLE_NAMES])
def browser(request):
    paths = []
    for names in EXECUTABLE_NAMES[request.param]:
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip(f"needs {' or '.join(names)} on the PATH")
        paths.append(path)
    with start_browser(request.param, *paths) as driver:
        yield Page(driver)
        driver.close()  # otherwise Selenium can block for 10 s while its WebSocket closes


@pytest.fixture
def page(browser):
    yield browser
    violations = browser.drain_violations()
    browser.driver.get("about:blank")
    assert not violations
