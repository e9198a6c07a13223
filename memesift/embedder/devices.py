"""Choose a device, and know what it is good at."""

import torch

from memesift.errors import InputError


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
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_onednn(device: torch.device) -> bool:
    on_x86 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))
    return on_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def batch_size(device: torch.device) -> int:
    return {"cuda": 128, "mps": 32}.get(device.type, 8)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def release_memory() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
