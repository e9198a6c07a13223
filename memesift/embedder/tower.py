"""Run a torch network on a device, in bfloat16 wherever that leaves its vectors the same."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from memesift.embedder import devices
from memesift.records import Value

log = logging.getLogger(__name__)

Batch = Mapping[str, Tensor]

_STACKS = ("layers", "layer", "resblocks", "blocks")  # what libraries call a transformer's repeated layers
_PROBES = 2
_LEAST_COSINE = 0.9995  # on the probes, so that the rest keep the 0.999 that an identity promises


class Tower:
    """Only the repeated layers multiply in bfloat16; embeddings, norms, residuals and pooling stay float32.

    A whole SigLIP 2 in bfloat16 falls below a cosine of 0.999 on some memes. As other checkpoints may be
    touchier still, the first inputs are run both ways, and float32 stays unless they agree.
    """

    def __init__(self, network: nn.Module, forward: Callable[[Batch], Tensor], device: str) -> None:
        self.device = devices.choose(device)
        self._network = network.eval().requires_grad_(False).to(self.device)
        self._forward = forward
        self._settled = False

    @torch.no_grad()
    def __call__(self, batch: Batch) -> list[Value]:
        batch = {name: devices.send(tensor, self.device) for name, tensor in batch.items()}
        self._settle(batch)
        return [Value(vector) for vector in self._forward(batch).float().cpu().numpy()]  # (n, d)

    def traced(self, batch: Batch) -> Tensor:
        """The same values, on the CPU and with gradients."""
        batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
        if all(tensor.is_floating_point() for tensor in batch.values()):  # a text's batch is swapped in by a hook
            self._settle(batch)
        return self._forward(batch).float().cpu()

    @torch.no_grad()
    def _settle(self, batch: Batch) -> None:
        if self._settled:
            return
        probe = {name: tensor[:_PROBES] for name, tensor in batch.items()}
        in_bfloat16 = devices.has_bfloat16(self.device) and self._try_bfloat16(probe)
        if not in_bfloat16 and devices.has_onednn(self.device):
            for linear in _linears(_layers(self._network)):
                linear.forward = partial(_onednn_linear, linear)  # type: ignore[method-assign]
        self._settled = True

    def _try_bfloat16(self, probe: Batch) -> bool:
        exact = self._forward(probe)
        layers = list(_layers(self._network))
        agrees = False
        try:
            for layer in layers:
                layer.forward = torch.autocast(self.device.type, torch.bfloat16)(layer.forward)
            cosines = torch.cosine_similarity(self._forward(probe).float().flatten(1), exact.flatten(1))
            agrees = bool(cosines.min() >= _LEAST_COSINE)
        finally:
            for layer in layers:
                if not agrees:
                    vars(layer).pop("forward", None)
        if not agrees:
            log.info("bfloat16 changes this checkpoint's vectors, so it runs in float32")
            return False
        # Not the first layer: OpenCLIP takes the residual's type from that one's weights.
        for linear in _linears(layers[1:]):
            linear.to(torch.bfloat16)  # once, instead of for every batch
        return True


def _onednn_linear(linear: nn.Linear, inputs: Tensor) -> Tensor:
    """The same float32 product. torch's own goes through MKL, which is up to twice as slow on AMD's processors."""
    if inputs.requires_grad:  # oneDNN's has no gradient
        return nn.functional.linear(inputs, linear.weight, linear.bias)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, linear.weight, linear.bias, "none", [], "")
    return outputs


def _linears(layers: Iterable[nn.Module]) -> list[nn.Linear]:
    return [module for layer in layers for module in layer.modules() if isinstance(module, nn.Linear)]


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for name, child in module.named_children():
        if name in _STACKS and isinstance(child, nn.ModuleList | nn.Sequential):
            yield from child
        else:
            yield from _layers(child)


def stack(items: Sequence[Batch]) -> Batch:
    return {name: torch.cat([item[name] for item in items]) for name in items[0]}
