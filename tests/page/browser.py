"""The machine's own Chromium, driven by Playwright, and what the page's tests do with it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from cxr_triage.imaging import film_jpeg
from tests import films
from tests.machine import need

PICTURE = film_jpeg(films.chest())
SICK = "Sick, Sam J"
MID = "Mid, Mia"
LOW = "Low, Lee"

_KEY_PAUSE_MS = 500
_DOUBLE_TAP_MS = 500
_SETTLE_MS = 700
_REFRESH_MS = 3000

# Only a test moves the page's clock, so no test waits for it or depends on a quick machine.
_CLOCK = """{
    let now = 0;
    let count = 0;
    const timers = new Map();
    const realNow = Date.now;
    const [realSet, realClear] = [setTimeout, clearTimeout];
    window.setTimeout = (task, delay) => {
        if (!new Error().stack.includes("/page/")) return realSet(task, delay); // This is axe's.
        timers.set(--count, { task, due: now + delay });
        return count;
    };
    window.clearTimeout = (id) => timers.delete(id) || realClear(id);
    performance.now = () => now;
    Date.now = () => realNow() + now;
    window.elapse = (milliseconds) => {
        now += milliseconds;
        for (const [id, { task, due }] of [...timers]) if (due <= now && timers.delete(id)) task();
    };
    const realFetch = fetch;
    window.fetching = 0;
    window.fetch = async (...request) => {
        window.fetching++;
        try {
            const response = await realFetch(...request);
            const content = await response.text();
            return Object.assign(response, { json: async () => JSON.parse(content) });
        } finally {
            window.fetching--;
        }
    };
}"""

# This saves loading the page twice. A window's name outlasts a reload, so Lock is not undone.
_SIGNED_IN = """if (!window.name && location.host) {
    window.name = "signed in";
    sessionStorage.setItem("key", "KEY");
    sessionStorage.setItem("stamp", "");
}"""

expect.set_options(timeout=15_000)


@contextmanager
def chromium():
    """Start the browser."""
    path = need("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


class Room:
    """Readers' pages. Leaving it fails on any script error, breach of the policy, or request to elsewhere."""

    def __init__(self, browser, url):
        self._browser = browser
        self._url = url
        self._contexts = []
        self._faults = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for context in self._contexts:
            context.close()
        assert self._faults == []

    def enter(self, key="anns-own-key", *, beside=None, routes=None, **screen):
        """Open the page on a computer of its own, or in a new tab `beside` another, with a key or none."""
        context = beside.context if beside else self._computer(screen)
        page = context.new_page()
        for pattern, handler in (routes or {}).items():
            page.route(pattern, handler)
        if key:
            page.add_init_script(_SIGNED_IN.replace("KEY", key))
        assert "default-src 'none'" in page.goto(self._url).headers["content-security-policy"]
        if key:
            expect(page.locator("#counts .stat b")).not_to_have_text("–")
        return page

    def _computer(self, screen):
        context = self._browser.new_context(**screen)
        self._contexts.append(context)
        context.add_init_script(_CLOCK)
        context.on("weberror", lambda error: self._faults.append(error.error))
        context.on("console", self._check_message)
        context.on("request", self._check_request)
        return context

    def _check_message(self, message):
        if "Content Security Policy" in message.text:
            self._faults.append(message.text)

    def _check_request(self, request):
        if not request.url.startswith((self._url, "data:")):
            self._faults.append(request.url)


def elapse(page, milliseconds):
    """Move the page's clock on."""
    page.evaluate("elapse", milliseconds)


def quiet(page):
    """Wait until the page has had every answer that it asked for."""
    page.wait_for_function("() => fetching === 0")


def refresh(page):
    """Let the page refresh once."""
    quiet(page)
    elapse(page, _REFRESH_MS)
    quiet(page)


def press(page, *keys):
    """Press each key by itself, with a pause after it."""
    for key in keys:
        page.keyboard.press(key)
        elapse(page, _KEY_PAUSE_MS)


def tap(page, selector):
    """Tap once. Chromium counts taps by the real clock, so this waits until it cannot be a double tap."""
    page.wait_for_timeout(_DOUBLE_TAP_MS)
    page.tap(selector)


def expect_phase(page, phase):
    """Wait until what is open is in this phase."""
    expect(page.locator("body")).to_have_attribute("data-phase", phase)


def look_at(page, name):
    """Wait for this patient's study, and give the reader time to see it."""
    expect(page.locator("#patient")).to_have_text(name)
    expect_phase(page, "settling")
    elapse(page, _SETTLE_MS)
    expect_phase(page, "ready")


def names(page):
    """Locate the names in the list."""
    return page.locator("#studies .name")


def row(page, text):
    """Locate the row that has this text."""
    return page.locator("#studies .study", has_text=text)


def changing(**fields):
    """Make a route handler that gives the service's own answer, with these fields changed."""

    def handle(route):
        response = route.fetch()
        route.fulfill(response=response, json=response.json() | fields)

    return handle
