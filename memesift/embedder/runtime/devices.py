"""Choose a device, and report its capabilities."""

from collections.abc import Mapping
from typing import Any

import torch

from memesift._core.errors import InputError


def choose(name: str) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    kind, _, index = name.partition(":")
    if kind not in present or not (index or "0").isdecimal():
        raise InputError(f"--device {name}: expected auto, cpu, mps, cuda or cuda:N")
    if int(index or 0) >= present[kind]:
        raise InputError(f"--device {name}: torch finds no such device on this machine")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(cpu_features().get("avx512_bf16"))


def half_types(device: torch.device) -> list[torch.dtype]:
    """Those that are faster than float32 here. float16 comes first, since it keeps three more bits."""
    has_float16 = device.type == "mps" or (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0))
    return [torch.float16] * has_float16 + [torch.bfloat16] * has_bfloat16(device)


def has_onednn(device: torch.device) -> bool:
    """Whether oneDNN's float32 products beat MKL's, which torch uses. They do where MKL leaves AVX-512 idle."""
    has_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def cpu_features() -> Mapping[str, Any]:
    """Empty before torch had the call, which leaves a CPU on the plain float32 path."""
    features: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return features


def compiles(device: torch.device) -> bool:
    """On a CPU, `torch.compile` needs a C++ compiler, and gains little."""
    return device.type == "cuda"


def batch_size(device: torch.device) -> int:
    return {"cuda": 128, "mps": 32}.get(device.type, 8)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def release_memory() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
