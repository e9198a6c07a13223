"""An ONNX graph as a torch module, for the plain operators of PaddleOCR's networks up to opset 12."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from memesift.embedder.ocr.padding import PaddingMask

Numbers = Sequence[int]


class _Step(NamedTuple):
    operator: str
    attributes: Mapping[str, Any]
    function: Callable[..., Any]
    inputs: list[str]
    output: str


class OnnxModule(nn.Module):
    """Runs an ONNX graph that has one input and one output.

    Shapes and indices stay Python numbers, so that nothing waits for the device.
    """

    def __init__(self, file: Path) -> None:
        """Load the graph. Raise `NotImplementedError` if it has an operator or an opset that is not supported."""
        super().__init__()
        graph = _load_graph(file)
        self._numbers: dict[str, Any] = {}
        self._weights: dict[str, str] = {}  # the graph's name -> the buffer's
        for tensor in graph.initializer:
            self._add_constant(tensor.name, tensor)
        self._steps: list[_Step] = []
        aliases: dict[str, str] = {}  # the output of an Identity node -> its input
        for node in graph.node:
            attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
            inputs = [aliases.get(name, name) for name in node.input]
            if node.op_type == "Identity":
                aliases[node.output[0]] = inputs[0]
            elif node.op_type == "Constant":
                self._add_constant(node.output[0], attributes["value"])
            elif node.op_type in OPERATORS:
                function = partial(OPERATORS[node.op_type], **attributes)
                step = _Step(
                    operator=node.op_type,
                    attributes=attributes,
                    function=function,
                    inputs=inputs,
                    output=node.output[0],
                )
                self._steps.append(step)
            else:
                raise NotImplementedError(f"{file.name} has the operator {node.op_type}")
        self._input = graph.input[0].name
        self._output = aliases.get(graph.output[0].name, graph.output[0].name)
        self._last_use = {name: step for step in self._steps for name in step.inputs}

    def _add_constant(self, name: str, tensor: Any) -> None:
        """Keep a constant of the graph: as Python numbers if it is integral or tiny, and otherwise as a buffer."""
        array = onnx.numpy_helper.to_array(tensor)
        is_float = array.dtype.kind == "f"
        if is_float and array.ndim <= 1 and array.size == 1:
            self._numbers[name] = array.item()
        elif not is_float or (array.ndim <= 1 and array.size <= 4):
            self._numbers[name] = array.tolist()
        else:
            self._weights[name] = f"weight{len(self._weights)}"
            self.register_buffer(self._weights[name], torch.tensor(array))

    def forward(self, inputs: Tensor, mask: PaddingMask | None = None) -> Tensor:
        """Run the graph's operators in order, and free each value after its last use."""
        values = {"": None, self._input: inputs, **self._numbers}
        values |= {name: self._buffers[buffer] for name, buffer in self._weights.items()}
        for step in self._steps:
            arguments = [values[name] for name in step.inputs]
            if mask:
                values[step.output] = mask.run(step.operator, step.attributes, step.function, *arguments)
            else:
                values[step.output] = step.function(*arguments)
            for name in step.inputs:
                if name and self._last_use[name] is step:
                    values.pop(name, None)
        result: Tensor = values[self._output]
        return result


def _load_graph(file: Path) -> Any:
    """Load an ONNX file's graph in opset 11 or 12. An older one is converted, and a newer one is refused."""
    model = onnx.load(file)
    opset = model.opset_import[0].version
    if opset > 12:
        raise NotImplementedError(f"{file.name} is in ONNX opset {opset}")
    if opset >= 11:
        return model.graph
    try:
        return onnx.version_converter.convert_version(model, 11).graph
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise NotImplementedError(f"{file.name} can't be brought from ONNX opset {opset} to 11: {error}") from error


def _same_padding(size: int, kernel: int, stride: int) -> tuple[int, int]:
    """Return the padding before and after one axis that ONNX calls SAME_UPPER."""
    output_size = math.ceil(size / stride)
    total = max(0, (output_size - 1) * stride + kernel - size)
    return total // 2, total - total // 2


def _require(condition: bool, unsupported: str) -> None:
    """Raise `NotImplementedError`, which names what is `unsupported`, unless the condition holds."""
    if not condition:
        raise NotImplementedError(f"a network has {unsupported}")


def _padding(x: Tensor, kernel: Numbers, strides: Numbers, pads: Numbers, auto_pad: bytes, fill: float) -> Any:
    """Pad `x` if the padding is uneven, which torch's operators can't do. Return `x` and the padding left to do."""
    top, left, bottom, right = pads
    if auto_pad == b"SAME_UPPER":
        top, bottom = _same_padding(x.shape[2], kernel[0], strides[0])
        left, right = _same_padding(x.shape[3], kernel[1], strides[1])
    _require(auto_pad in (b"NOTSET", b"SAME_UPPER"), f"the padding {auto_pad!r}")
    if (top, left) == (bottom, right):
        return x, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=fill), 0


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (1, 1),
    dilations: Numbers = (1, 1),
    pads: Numbers = (0, 0, 0, 0),
    auto_pad: bytes = b"NOTSET",
    group: int = 1,
) -> Tensor:
    """Run ONNX's Conv in two dimensions."""
    reach = [(side - 1) * gap + 1 for side, gap in zip(weight.shape[2:], dilations, strict=True)]
    x, padding = _padding(x, reach, strides, pads, auto_pad, 0)
    return functional.conv2d(x, weight, bias, strides, padding, dilations, group)


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    group: int,
    kernel_shape: Numbers = (),
) -> Tensor:
    """Run ONNX's ConvTranspose, without padding or a bias."""
    _require(not any(pads), "a padded ConvTranspose")
    return functional.conv_transpose2d(x, weight, None, strides, groups=group, dilation=dilations)


def _pool(
    function: Callable[..., Tensor],
    x: Tensor,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (1, 1),
    pads: Numbers = (0, 0, 0, 0),
    auto_pad: bytes = b"NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    """Run ONNX's MaxPool or AveragePool with torch's pooling `function`."""
    is_padded = any(pads) or auto_pad != b"NOTSET"
    _require(function is functional.max_pool2d or not is_padded, "a padded AveragePool")
    x, padding = _padding(x, kernel_shape, strides, pads, auto_pad, -torch.inf)
    return function(x, kernel_shape, strides, padding, ceil_mode=bool(ceil_mode))


def _resize(x: Tensor, region: Any, scales: Sequence[float], **modes: bytes) -> Tensor:
    """Run ONNX's Resize, by the nearest neighbour only."""
    _require(sorted(modes.values()) == [b"asymmetric", b"floor", b"nearest"], f"a Resize by {modes}")
    resized: Tensor = functional.interpolate(x, scale_factor=tuple(scales[2:]), mode="nearest")
    return resized


def _slice(x: Any, starts: Numbers, ends: Numbers, axes: Numbers, steps: Numbers | None = None) -> Any:
    """Run ONNX's Slice on a tensor or on a shape."""
    steps = steps or [1] * len(axes)
    if isinstance(x, list):  # a shape
        return x[starts[0] : ends[0] : steps[0]]
    slices = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        slices[axis] = slice(start, end, step)
    return x[tuple(slices)]


def _reshape(x: Any, shape: Numbers) -> Any:
    """Run ONNX's Reshape on a tensor, a shape or a number."""
    if not isinstance(x, Tensor):  # a shape, or one of its sides
        sides = x if isinstance(x, list) else [x]
        return sides if shape else sides[0]
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])  # 0 keeps a side


def _concat(*parts: Any, axis: int) -> Any:
    """Run ONNX's Concat on tensors or on shapes."""
    if isinstance(parts[0], list):  # shapes
        return [number for part in parts for number in part]
    return torch.cat(parts, axis)


def _softmax(x: Tensor, *, axis: int) -> Tensor:
    _require(axis % x.ndim == x.ndim - 1, "a Softmax over several axes")
    return x.softmax(-1)


OPERATORS: Mapping[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AveragePool": partial(_pool, functional.avg_pool2d),
    "BatchNormalization": lambda x, scale, bias, mean, variance, epsilon=1e-5, momentum=0: functional.batch_norm(
        x, mean, variance, scale, bias, eps=epsilon
    ),
    "Concat": _concat,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": operator.truediv,
    "Erf": torch.erf,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "MatMul": torch.matmul,
    "MaxPool": partial(_pool, functional.max_pool2d),
    "Mul": operator.mul,
    "Pow": operator.pow,
    "ReduceMean": lambda x, axes, keepdims=1: x.mean(axes, keepdim=bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x: list(x.shape),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": _softmax,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes: x[0] if isinstance(x, list) else x.squeeze(tuple(axes)),
    "Sub": operator.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(*axes) if isinstance(x, Tensor) else [x],
}
