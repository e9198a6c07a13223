"""Choose a device, report its capabilities, and move tensors to it and from it without waiting."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from memesift._core.errors import InputError
from memesift._core.records import Array
from memesift._core.spelling import argument


def choose(name: str) -> torch.device:
    """Return the torch device of this name, and refuse one that is absent. `auto` is CUDA, else MPS, else the CPU."""
    if name == "auto":
        name = _best_kind()
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    match = re.fullmatch(r"(cuda|mps|cpu)(?::(0|[1-9][0-9]*))?", name)
    if not match:
        raise InputError(f"{argument('device', name)}: expected auto, cpu, mps, cuda or cuda:N")
    kind, index = match.groups()
    if int(index or 0) >= counts[kind]:
        raise InputError(f"{argument('device', name)}: torch finds no such device on this machine")
    return torch.device(name)


def _best_kind() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(cpu_features().get("avx512_bf16"))


def half_types(device: torch.device) -> list[torch.dtype]:
    """Return the 16-bit types that are faster than float32 here. float16 is first, since it keeps three more bits."""
    has_float16 = device.type == "mps" or (device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0))
    supported = {torch.float16: has_float16, torch.bfloat16: has_bfloat16(device)}
    return [dtype for dtype, is_supported in supported.items() if is_supported]


def has_onednn(device: torch.device) -> bool:
    """Tell whether oneDNN's float32 products beat MKL's, which torch uses. They do where MKL leaves AVX-512 idle."""
    has_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def cpu_features() -> Mapping[str, Any]:
    """Return the CPU's instruction sets by name. An older torch gives none, which leaves it on plain float32."""
    features: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return features


def compiles(device: torch.device) -> bool:
    """Tell whether `torch.compile` is worth using here. On a CPU it needs a C++ compiler, and gains little."""
    return device.type == "cuda"


def batch_size(device: torch.device) -> int:
    """Return the usual number of images in a batch on this kind of device."""
    return {"cuda": 128, "mps": 32}.get(device.type, 8)


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to a device, without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def stack(arrays: Sequence[Array], device: torch.device) -> torch.Tensor:
    """Send arrays of one shape as a batch, which is put together in the memory that the device copies from."""
    is_cuda = device.type == "cuda"
    dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
    batch = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=is_cuda)
    np.stack(arrays, out=batch.numpy())
    return batch.to(device, non_blocking=is_cuda)


def fetch(tensor: torch.Tensor) -> Callable[[], Array]:
    """Queue a tensor's copy to the host. Calling what it returns waits for that copy, and for no later work."""
    if tensor.device.type != "cuda":
        return lambda: tensor.cpu().numpy()
    copy = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]  # its thread sleeps, and does not spin
    copied.record(torch.cuda.current_stream(tensor.device))

    def wait() -> Array:
        copied.synchronize()
        return copy.numpy()

    return wait


class _FullFloat32:
    """Keeps cuDNN from rounding the inputs of convolutions and LSTMs to TF32. Its switch is the whole program's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[str] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Keep TF32 off while any thread is inside this context, and restore the setting when the last one leaves."""
        cudnn: Any = torch.backends.cudnn
        kinds = (cudnn.conv, cudnn.rnn)
        with self._lock:
            if not self._users:
                self._before = [kind.fp32_precision for kind in kinds]
                for kind in kinds:
                    kind.fp32_precision = "ieee"
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    for kind, precision in zip(kinds, self._before, strict=True):
                        kind.fp32_precision = precision


full_float32 = _FullFloat32()


def release_memory() -> None:
    """Hand the device memory that torch has cached back to the driver."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
