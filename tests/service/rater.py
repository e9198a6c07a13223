"""Act as a moderator at the page, in headless Chromium."""

import time

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

PHONE = 360
DESKTOP = 1280
HEIGHT = 800


class Rater:
    """A rater opens the page afresh in a window of this width, and signs in."""

    def __init__(self, browser, client, name, width=DESKTOP, token=""):
        self.browser = browser
        self.name = name
        self.width = width
        self.address = str(client.base_url)
        size = {"width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(f"{self.address}/health")
        browser.execute_script("localStorage.clear(); sessionStorage.clear()")
        browser.get(self.address)
        self.wait("#rater")
        self.press(f"{name}\t{token}\n" if token else f"{name}\n")
        self.wait("#me:not(:empty)")

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.innerText.trim())"
        return self.browser.execute_script(script, selector)

    def text(self, selector):
        """Return the text of the first element that the selector finds, or an empty string."""
        return "".join(self.texts(selector)[:1])

    def until(self, condition):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def wait(self, selector="body"):
        """Wait until the selector finds an element and the page is no longer busy."""
        time.sleep(0.05)
        self.until(lambda: self.all(selector) and not self.all("body[aria-busy]"))

    def type(self, keys):
        ActionChains(self.browser).send_keys(keys).perform()

    def press(self, keys):
        """Type these keys, and wait until the page has reacted."""
        self.type(keys)
        self.wait()

    def click(self, selector, place=0):
        element = self.all(selector)[place]
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.wait()

    def confirm(self):
        """Say yes in the open dialog."""
        self.click("dialog .primary")

    def go(self, address, selector="main > *"):
        """Open a view afresh, and check that it fits the screen and that users' text has stayed text."""
        change = "history.pushState(null, '', arguments[0]); dispatchEvent(new Event('hashchange'))"
        self.browser.execute_script(change, f"#{address}")
        self.wait(selector)
        self.check_layout()

    def check_layout(self):
        """Check that the page fits the screen, that users' text has stayed text, and that nothing failed."""
        assert self.browser.execute_script("return document.documentElement.scrollWidth") <= self.width
        assert self.all("main .text *, bdi *, img[src='x'], #failure") == []

    @property
    def current(self):
        """Return the id of the meme in view."""
        return self.text("#id")

    @property
    def status(self):
        return self.text("#status")

    def look(self):
        """Unblur the meme, and wait until the page counts it as seen."""
        if self.all("#meme.veiled"):
            self.press(" ")
        time.sleep(0.25)

    def vote(self, key=None):
        """Look at the meme, press the key and return the meme's id. By default, red is removed and blue is cleared."""
        id = self.current
        self.look()
        self.press(key or str(int(id) % 2))
        return id
