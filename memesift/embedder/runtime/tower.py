"""Run a torch network on a device: in half precision, and compiled, wherever that leaves its vectors the same."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from memesift.embedder.runtime import devices

log = logging.getLogger(__name__)

Tensors = Mapping[str, Tensor]

MIN_COSINE = 0.9995  # on the probes, so that the rest keep the 0.999 that an identity promises
_STACKS = ("layers", "layer", "resblocks", "blocks")  # what libraries call a transformer's repeated layers


class Tower:
    """Runs a network on a device, in half precision where that leaves its vectors the same.

    Only the repeated layers multiply in half precision; embeddings, norms, residuals and pooling stay float32.
    A whole SigLIP 2 in bfloat16 falls below a cosine of 0.999 on some memes. As other checkpoints may be
    touchier still, the first inputs are run both ways, and float32 stays unless they agree.
    """

    def __init__(self, network: nn.Module, forward: Callable[[Tensors], Tensor], device: str) -> None:
        self.device = devices.choose(device)
        self.network = network.eval().requires_grad_(False).to(self.device)
        self.dtype: torch.dtype | None = None  # of the layers, once the first batch has settled it
        loaded_as = next(network.parameters()).dtype
        if loaded_as != torch.float32:  # it would not have fitted on the device in float32
            self.dtype = loaded_as
        self._forward = forward
        self._compiled: dict[tuple[torch.Size, ...], Callable[[Tensors], Tensor]] = {}
        self._to_compile = 0  # the size of the batch to compile for, when one comes

    @torch.no_grad()
    def __call__(self, batch: Tensors) -> Tensor:
        """Return a batch's vectors (n, d) on the device, which may still be working on them."""
        batch = {name: devices.send(tensor, self.device) for name, tensor in batch.items()}
        shapes = tuple(tensor.shape for tensor in batch.values())
        with devices.full_float32():
            self._settle_precision(batch)
            if shapes[0][0] == self._to_compile:
                self._to_compile = 0
                self._compiled[shapes] = self._try_compiling(batch)
            forward = self._compiled.get(shapes, self._forward)
            return forward(batch)

    def give_up_float16(self) -> bool:
        """Go on in float32, after a value has overflowed. Return False if float16 was not the cause."""
        if self.dtype != torch.float16:
            return False
        log.info("float16 overflows in this checkpoint, so it goes on in float32")
        for layer in _repeated_layers(self.network):
            vars(layer).pop("forward", None)
        self.network.float()
        self.dtype = torch.float32
        self._compiled.clear()
        return True

    def compile(self, batch_size: int) -> None:
        """Have the network compiled when the next batch of this size comes, if the device gains by that.

        Batches of other shapes run as before, so nothing is compiled twice.
        """
        self._to_compile = batch_size if devices.compiles(self.device) else 0

    def traced(self, batch: Tensors) -> Tensor:
        """Return a batch's vectors on the CPU, with gradients."""
        batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
        if all(tensor.is_floating_point() for tensor in batch.values()):  # a text's batch is swapped in by a hook
            self._settle_precision(batch)
        return self._forward(batch).float().cpu()

    @torch.no_grad()
    def _settle_precision(self, batch: Tensors) -> None:
        """Choose the layers' type and their quickest product by the first batch. Later calls do nothing."""
        if self.dtype is not None:
            return
        self.dtype = self._choose_dtype(batch)
        if self.dtype == torch.float32 and devices.has_onednn(self.device):
            for linear in _linears(_repeated_layers(self.network)):
                linear.forward = partial(_onednn_linear, linear)  # type: ignore[method-assign]

    def _choose_dtype(self, batch: Tensors) -> torch.dtype:
        """Switch to the first half type that leaves this batch's vectors the same, and return it, or else float32."""
        half_types = devices.half_types(self.device)
        if not half_types:
            return torch.float32
        probe_size = 2 if self.device.type == "cpu" else 32
        probe = {name: tensor[:probe_size] for name, tensor in batch.items()}
        exact = self._forward(probe)
        for dtype in half_types:
            if self._try_half(dtype, probe, exact):
                return dtype
        log.info("Half precision changes this checkpoint's vectors, so it runs in float32")
        return torch.float32

    def _try_half(self, dtype: torch.dtype, probe: Tensors, exact: Tensor) -> bool:
        """Switch the repeated layers to `dtype` if the probe then still gives `exact`, and tell whether it does."""
        layers = list(_repeated_layers(self.network))
        agrees = False
        try:
            for layer in layers:
                layer.forward = torch.autocast(self.device.type, dtype)(layer.forward)
            agrees = _agree(self._forward(probe), exact)
        finally:
            if not agrees:
                for layer in layers:
                    vars(layer).pop("forward", None)
        if agrees:
            # Not the first layer: OpenCLIP takes the residual's type from that one's weights.
            for linear in _linears(layers[1:]):
                linear.to(dtype)  # once, instead of for every batch
        return agrees

    def _try_compiling(self, batch: Tensors) -> Callable[[Tensors], Tensor]:
        """Return the compiled forward pass, or the plain one if compiling fails or changes this batch's vectors."""
        log.info("Compiling the network for the rest of this job")
        try:
            compiled = torch.compile(self._forward, dynamic=False)
            if _agree(compiled(batch), self._forward(batch)):
                return compiled
            log.info("Compiling changes its vectors, so it runs as it is")
        except Exception as error:  # such as a missing compiler
            log.info("It can't be compiled, so it runs as it is: %s", str(error).partition("\n")[0])
        return self._forward


def _agree(vectors: Tensor, exact: Tensor) -> bool:
    """Tell whether every vector has a cosine of at least `MIN_COSINE` to its exact one."""
    cosines = torch.cosine_similarity(vectors.float().flatten(1), exact.float().flatten(1))
    return bool(cosines.min() >= MIN_COSINE)


def _onednn_linear(linear: nn.Linear, inputs: Tensor) -> Tensor:
    """Apply a linear layer in float32 through oneDNN. torch uses MKL, which is up to twice as slow on AMD's CPUs."""
    if inputs.requires_grad:  # oneDNN's has no gradient
        return nn.functional.linear(inputs, linear.weight, linear.bias)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, linear.weight, linear.bias, "none", [], "")
    return outputs


def _linears(layers: Iterable[nn.Module]) -> list[nn.Linear]:
    """Return all the linear layers inside these modules."""
    return [module for layer in layers for module in layer.modules() if isinstance(module, nn.Linear)]


def _repeated_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the transformer layers of a network, which are found by the usual names of their lists."""
    for name, child in module.named_children():
        if name in _STACKS and isinstance(child, nn.ModuleList | nn.Sequential):
            yield from child
        else:
            yield from _repeated_layers(child)
