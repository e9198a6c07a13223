import random

from PIL import Image

from memesift.embedder import panels
from memesift.embedder.encoders.layout import Layout, frames_of
from memesift.embedder.ocr.pages import scan
from memesift.pipeline.demo import draw


def test_panels_are_found_once_for_an_image_and_again_for_a_part_of_it(monkeypatch):
    page = Image.new("RGB", (600, 1100), "white")
    searched = []
    real = panels._panels
    page.paste(draw(True, "a\nb", random.Random(0)), (100, 300))

    def recording_search(image):
        searched.append(image.size)
        return real(image)

    monkeypatch.setattr(panels, "_panels", recording_search)
    assert frames_of(Layout.preprocess(page))[0].panels
    scan(1600, page, fast=False)
    assert panels.find_panels(page.crop((0, 0, 600, 200))) == []
    assert searched == [(600, 1100), (600, 200)]
