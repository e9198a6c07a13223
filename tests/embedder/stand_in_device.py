"""A device that computes on the CPU, refuses mixed operands as CUDA does, and counts the host's waits for it.

It patches torch, so it runs in a process of its own: `python -m tests.embedder.stand_in_device`, with
the checkpoints and the features as JSON.
It knows nothing of streams, memory or half precision.
"""

import json
import sys
import threading
import warnings

import numpy as np
import torch
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta", 1)  # libraries use the plain `meta` while they load
CPU = torch.device("cpu")
aten = torch.ops.aten
# CUDA takes operands from the host in these.
MAY_MIX = (aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._pack_padded_sequence, aten.lstm)
# The host can't go on until it knows their results, or the shapes of those.
WAIT = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.allclose, aten.masked_select, aten.is_nonzero)


class Counts:
    waits = 0
    operations = 0


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


def on_host(value):
    if isinstance(value, OnDevice):
        return value.held
    return CPU if isinstance(value, torch.device) and value == DEVICE else value


def compute(operator, args, kwargs):
    tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    target = kwargs.get("device")
    is_there = any(isinstance(tensor, OnDevice) for tensor in tensors)
    if not is_there and target != DEVICE:
        return operator(*args, **kwargs)
    has_host_operand = any(not isinstance(tensor, OnDevice) and tensor.ndim for tensor in tensors)
    if is_there and has_host_operand and operator.overloadpacket not in MAY_MIX:
        raise RuntimeError(f"{operator} got tensors on two devices")
    Counts.operations += 1
    has_mask = operator.overloadpacket is aten.index and any(tensor.dtype == torch.bool for tensor in tensors[1:])
    Counts.waits += target == CPU or operator.overloadpacket in WAIT or has_mask
    results = operator(*tree_map(on_host, args), **tree_map(on_host, kwargs))
    if target == CPU:
        return results
    if operator._schema.is_mutable and results is on_host(args[0]):
        return args[0]
    if operator.overloadpacket is aten._pack_padded_sequence:  # its batch sizes stay on the host
        return OnDevice(results[0]), results[1]
    return tree_map(lambda value: OnDevice(value) if isinstance(value, torch.Tensor) else value, results)


class Factories(TorchDispatchMode):
    """It catches the calls that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})


def install():
    from memesift.embedder import judges
    from memesift.embedder.runtime import devices

    autocast = torch.autocast
    adam = torch.optim.Adam

    def made_on_host(make):
        def patched(data, *args, device=None, **kwargs):
            if device is not None and torch.device(device) == DEVICE:
                return make(tree_map(on_host, data), *args, **kwargs).to(DEVICE)
            return make(data, *args, device=device, **kwargs)

        return patched

    def run_in_mode(thread, run=threading.Thread.run):
        with Factories():
            run(thread)

    _device_constructors()  # it remembers torch's own functions, which `with torch.device(...)` must go on to know
    warnings.filterwarnings("ignore", ".*to a meta parameter")
    torch.tensor = made_on_host(torch.tensor)
    torch.as_tensor = made_on_host(torch.as_tensor)
    torch.Tensor.new_tensor = lambda self, data: torch.tensor(data, dtype=self.dtype, device=self.device)
    torch.inference_mode = lambda mode=True: torch.no_grad()
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autocast = lambda kind, *args, **kwargs: autocast("cpu", *args, **kwargs)
    torch.optim.Adam = lambda parameters, lr, fused: adam(parameters, lr)
    threading.Thread.run = run_in_mode
    judges.MIN_YES_OR_NO = 0  # random weights don't answer the question
    devices.has_bfloat16 = lambda device: False  # or the CPU alone would round its values
    devices.choose = lambda name: CPU if name == "cpu" else DEVICE
    Factories().__enter__()


def likeness(values, expected):
    """Return the least cosine of two lists of values, or for texts 1 if they are the same."""
    if expected[0].array is None:
        return float([value.text for value in values] == [value.text for value in expected])
    pairs = [
        (a.array.astype("f4").ravel(), b.array.astype("f4").ravel()) for a, b in zip(values, expected, strict=True)
    ]
    return min(float(a @ b / np.linalg.norm(a) / np.linalg.norm(b)) for a, b in pairs)


def try_encoder(identity):
    import random

    from memesift.embedder.runner import Runner
    from memesift.pipeline.demo import draw

    texts = ["hello there\nsunny day", "rain\nall afternoon long", "a bus\nat last"]
    memes = [(draw(False, text, random.Random(len(text))), text) for text in texts]
    runners = {device: Runner(device) for device in ("cpu", "auto")}
    inputs = {device: [runner.prepare(identity, *meme) for meme in memes] for device, runner in runners.items()}
    expected = runners["cpu"].encode(identity, inputs["cpu"])
    if identity.encoder != "ocr":  # the first batch settles the precision
        runners["auto"].encode(identity, inputs["auto"])
    Counts.waits = Counts.operations = 0
    finish = runners["auto"].start(identity, inputs["auto"])
    while_queueing = Counts.waits
    values = finish()
    errors = [str(value) for value in (*values, *expected) if isinstance(value, Exception)]
    assert not errors, errors
    return {"while_queueing": while_queueing, **counted(), "likeness": likeness(values, expected)}


def try_head(name, checkpoints):
    from memesift.embedder.registry import identify
    from memesift.heads.fit_options import FitOptions
    from memesift.heads.head import FeatureContext
    from memesift.heads.registry import clone_with, make_head
    from memesift.papers import pretrained

    rng = np.random.default_rng(0)
    inputs = {"words": np.array(["fun " * (1 + row % 4) for row in range(40)], dtype=object)}
    if name == "git":
        tokens = identify("tokens", checkpoints["git"], 1)
        start = pretrained.decoder(tokens, tokens, with_tower=False)
        inputs["tokens"] = rng.normal(size=(40, 4, 32))
    else:
        start = pretrained.word_table(identify("sbert", checkpoints["sbert"], 1))
    head = clone_with(make_head(name, {"epochs": 1}), context=FeatureContext(pretrained=start))
    head.fit(inputs, np.arange(40) % 2, options=FitOptions(device=str(DEVICE)))
    expected = head.logits(inputs)
    head.move_to("auto")
    Counts.waits = Counts.operations = 0
    logits = head.logits(inputs)
    return {**counted(), "difference": float(np.abs(logits - expected).max())}


def counted():
    return {"waits": Counts.waits, "operations": Counts.operations}


def refuses_mixed_operands():
    try:
        torch.ones(2).to(DEVICE) + torch.ones(2)
    except RuntimeError:
        return True
    return False


def main(checkpoints, requests):
    from memesift.embedder.protocols import prompt_encoder
    from memesift.pipeline.engine.feature_specs import choose_features

    install()
    features = choose_features([request.format(**checkpoints) for request in requests], {})
    features["text"] = prompt_encoder(features["image"])
    report = {name: try_encoder(identity) for name, identity in features.items()}
    report |= {f"{name} head": try_head(name, checkpoints) for name in ("git", "bilstm")}
    json.dump(report | {"refuses mixed operands": refuses_mixed_operands()}, sys.stdout)


if __name__ == "__main__":
    main(*map(json.loads, sys.argv[1:]))
