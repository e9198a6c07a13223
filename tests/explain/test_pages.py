"""The pages in headless Chromium."""

import pytest
from selenium.webdriver.common.by import By

import memesift

HOSTILE = "<script>document.title='x'</script> <button>bold</button> \"><img src=x> " + "long" * 60


def visit(browser, file, width):
    """Open a page at this width, check that it fits and that its images are loaded and blurred, and return them."""
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(file.as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    images = browser.find_elements(By.CSS_SELECTOR, ".card img")
    assert all(image.get_property("naturalWidth") for image in images)
    assert all("blur" in image.value_of_css_property("filter") for image in images)
    return images


@pytest.mark.parametrize("width", [360, 1280])
def test_the_explanation(browser, model, store, tmp_path, width):
    explanation = memesift.explain("m1", model=model, store=store, text=HOSTILE, out=tmp_path / "page.html")
    meme, heat, *neighbours = visit(browser, tmp_path / "page.html", width)
    assert browser.title == "memesift: explanation"
    assert len(neighbours) == 4
    assert browser.find_elements(By.CSS_SELECTOR, "script, .words button, .words img") == []
    shown = browser.find_element(By.TAG_NAME, "body").text
    assert "<button>bold</button>" in shown
    assert explanation.reason in shown
    assert f"{explanation.thresholds.review:.3f}" in shown
    meme.click()
    assert meme.value_of_css_property("filter") == "none"
    assert heat.value_of_css_property("filter") == "none"
    assert neighbours[0].value_of_css_property("filter") == "blur(24px)"

    (tmp_path / "notebook.html").write_text(explanation._repr_html_(), encoding="utf-8")
    browser.get((tmp_path / "notebook.html").as_uri())
    browser.switch_to.frame(0)
    assert "<button>bold</button>" in browser.find_element(By.TAG_NAME, "body").text


def test_the_other_pages_fit_a_phone(browser, model, store, tmp_path):
    memesift.explain_split(model=model, store=store, split="all", out=tmp_path / "split.html")
    memesift.compare(store=store, heads="logreg", target="third", seeds=1, report=tmp_path / "comparison.html")
    assert visit(browser, tmp_path / "split.html", 360)
    assert visit(browser, tmp_path / "comparison.html", 360)
