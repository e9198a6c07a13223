"""What the benchmarks share: where the public data is, and what machine this is."""

import argparse
import os
import platform
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--data", type=Path, default=DATA, help="the folder of harmeme, multioff and multi3hate")
    return arguments


def hardware(device: str = "cpu") -> str:
    import torch

    cpu = torch.cpu.get_capabilities()
    bfloat16 = "with" if cpu.get("avx512_bf16") else "without"
    text = f"{os.cpu_count()} cores of {cpu.get('cpu_name') or platform.processor()} {bfloat16} AVX-512 bfloat16"
    return f"{torch.cuda.get_device_name(device)} and {text}" if device.startswith("cuda") else text
