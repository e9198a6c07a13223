import pytest
from torchvision.transforms.v2.functional import _geometry


@pytest.fixture(autouse=True)
def reference_resizes_in_uint8(monkeypatch):
    """With AVX-512, torchvision 0.22 resizes through floats, and rounds otherwise than later versions and we do."""
    monkeypatch.setattr(_geometry, "_do_native_uint8_resize_on_cpu", lambda mode: True, raising=False)
