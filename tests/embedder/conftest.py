import pytest
from torchvision.transforms.v2.functional import _geometry


@pytest.fixture(autouse=True)
def reference_resizes_in_uint8(monkeypatch):
    """Have torchvision resize in uint8, as we do.

    With AVX-512, version 0.22 goes through floats, and so rounds differently from later versions.
    """
    monkeypatch.setattr(_geometry, "_do_native_uint8_resize_on_cpu", lambda mode: True, raising=False)
