"""Write a SigLIP or CLIP image tower as an ONNX graph that multiplies in int8, and merges tokens as it goes.

A few channels of a transformer's activations are a hundred times the rest, and ruin plain int8. So each channel's
range is partly moved into the weights (SmoothQuant), and where they are worst, before `fc2`, each token gets a
scale of its own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from memesift.embedder.runtime.merging_tower import merged_in_each_layer

SMOOTHING = 0.45  # how much of a channel's range goes into the weights


class _Graph:
    """`graph.Add(a, b)` appends that node, and gives the name of its output. Arrays and numbers become constants."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, name := f"c{len(self._constants)}"))
        return name

    def __getattr__(self, operator: str) -> Any:
        def append(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [f"n{len(self._nodes)}.{place}" for place in range(outputs)]
            self._nodes.append(helper.make_node(operator, list(map(self._name, inputs)), names, **attributes))
            return names[0] if outputs == 1 else names

        return append

    def serialised(self, shape: list[int], output: str) -> bytes:
        ends = [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, shape)]
        ends += [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "tower", ends[:1], ends[1:], self._constants)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        content: bytes = helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString()
        return content


def channel_ranges(model: Any, pixels: Tensor) -> dict[nn.Module, Tensor]:
    """The spread of each input channel of each linear layer, on these images."""
    ranges: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].flatten(0, -2)
        rows = rows / rows.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-6)  # so that no one token decides
        ranges[layer] = rows.pow(4).mean(dim=0).pow(0.25)

    linears = [layer for layer in model.vision_model.encoder.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(note) for layer in linears]
    with torch.no_grad():
        model.get_image_features(pixel_values=pixels)
    for hook in hooks:
        hook.remove()
    return ranges


@torch.no_grad()
def write_graph(model: Any, ranges: Mapping[nn.Module, Tensor], levels: int) -> bytes:
    """For one image at a time, (1, 3, h, w), so that no vector depends on its batch. Weights span ±`levels`."""
    vision = model.vision_model
    config = model.config.vision_config
    g = _Graph()
    is_clip = hasattr(vision.embeddings, "class_embedding")
    patches = vision.embeddings.patch_embedding
    width = config.hidden_size
    count = vision.embeddings.num_patches
    bias = [] if patches.bias is None else [patches.bias]
    x = g.Transpose(g.Reshape(g.Conv("pixels", patches.weight, *bias, strides=patches.stride), [width, count]))
    if is_clip:
        x = g.Concat(vision.embeddings.class_embedding[None], x, axis=0)
    x = g.Add(x, vision.embeddings.position_embedding.weight)  # (tokens, width)
    x = _norm(g, vision.pre_layrnorm, x) if is_clip else x
    tower = _Layers(g, config, ranges, levels, count + is_clip)
    for layer, merged in zip(vision.encoder.layers, merged_in_each_layer(vision), strict=True):
        x = tower.layer(layer, x, merged)
    x = _norm(g, vision.post_layernorm, x)
    if is_clip:
        pooled = g.MatMul(g.Gather(x, [0]), model.visual_projection.weight.T)
    else:
        pooled = _attention_pool(g, vision.head, config, x, tower.sizes)
    return g.serialised([1, 3, config.image_size, config.image_size], pooled)


class _Layers:
    def __init__(self, g: _Graph, config: Any, ranges: Mapping[nn.Module, Tensor], levels: int, tokens: int) -> None:
        self.g = g
        self._config = config
        self._ranges = ranges
        self._levels = levels
        self._tokens = tokens
        self.sizes: str | None = None  # (tokens, 1): how many patches each stands for, once any have merged

    def layer(self, layer: Any, x: str, merged: int) -> str:
        g = self.g
        attention = layer.self_attn
        heads = self._config.num_attention_heads
        three = self._linear([attention.q_proj, attention.k_proj, attention.v_proj], x, layer.layer_norm1)
        split = g.Transpose(g.Reshape(three, [self._tokens, 3 * heads, -1]), perm=[1, 0, 2])
        query, key, value = g.Split(split, axis=0, num_outputs=3, outputs=3)  # (heads, tokens, d) each
        scores = g.FusedMatMul(query, key, transB=1, alpha=attention.scale, domain="com.microsoft")
        attention_weights = g.Softmax(g.Add(scores, g.Transpose(g.Log(self.sizes))) if self.sizes else scores)
        seen = g.Reshape(g.Transpose(g.MatMul(attention_weights, value), perm=[1, 0, 2]), [self._tokens, -1])
        x = g.Add(x, self._linear([attention.out_proj], seen))
        if merged:
            x = self._merge(x, _norm(g, layer.layer_norm2, x), merged)
        hidden = _activation(g, self._config, self._linear([layer.mlp.fc1], x, layer.layer_norm2))
        return str(g.Add(x, self._linear([layer.mlp.fc2], hidden, by_token=True)))

    def _linear(self, layers: list[nn.Linear], x: str, norm: Any = None, *, by_token: bool = False) -> str:
        g, weight = self.g, torch.cat([layer.weight for layer in layers])  # (out, in)
        spread = weight.pow(4).mean(dim=0).pow(0.25).clamp(min=1e-6)
        smooth = self._ranges[layers[0]].clamp(min=1e-2) ** SMOOTHING / spread ** (1 - SMOOTHING)
        x = _norm(g, norm, x, smooth) if norm else g.Mul(x, 1 / smooth)
        weight = weight * smooth
        steps = weight.abs().amax(dim=1).clamp(min=1e-12) / self._levels
        rounded = (weight / steps[:, None]).round().to(torch.int8).T.contiguous()
        bias = torch.cat([layer.bias for layer in layers])
        if not by_token:
            return str(g.DynamicQuantizeMatMul(x, rounded, steps, "", bias, domain="com.microsoft"))
        largest = g.Max(g.Max(g.ReduceMax(x, [1]), g.Neg(g.ReduceMin(x, [1]))), 1e-6)  # (tokens, 1)
        step = g.Div(largest, 127.0)
        small = g.QuantizeLinear(x, g.Reshape(step, [-1]), np.full(self._tokens, 128, np.uint8), axis=0)
        product = g.MatMulIntegerToFloat(small, rounded, 1.0, steps, np.uint8(128), domain="com.microsoft")
        return str(g.Add(g.Mul(product, step), bias))

    def _merge(self, x: str, keys: str, count: int) -> str:
        """Token merging (Bolya et al.): the odd tokens that are most like an even one join it. Token 0 stays first."""
        g = self.g
        sizes = self.sizes or np.ones((self._tokens, 1), np.float32)
        even = np.arange(0, self._tokens, 2)
        odd = np.arange(1, self._tokens, 2)
        keys = g.LpNormalization(keys, axis=1)
        similarity = g.Gemm(g.Gather(keys, odd), g.Gather(keys, even), transB=1)
        order = g.TopK(g.ReduceMax(similarity, [1], keepdims=0), [len(odd)], outputs=2)[1]
        joining, staying = g.Split(order, [count, len(odd) - count], outputs=2)
        destinations = g.Gather(g.ArgMax(similarity, axis=1), joining)  # (count, 1)

        def merged(rows: Any) -> str:
            joined = g.ScatterND(
                g.Gather(rows, even), destinations, g.Gather(rows, g.Gather(odd, joining)), reduction="add"
            )
            return str(g.Concat(joined, g.Gather(rows, g.Gather(odd, staying)), axis=0))

        self.sizes, self._tokens = merged(sizes), self._tokens - count
        return str(g.Div(merged(g.Mul(x, sizes)), self.sizes))


def _norm(g: _Graph, norm: Any, x: str, smooth: Tensor | float = 1.0) -> str:
    return str(g.LayerNormalization(x, norm.weight / smooth, norm.bias / smooth, epsilon=norm.eps))


def _activation(g: _Graph, config: Any, x: str) -> str:
    if config.hidden_act == "quick_gelu":
        return str(g.QuickGelu(x, domain="com.microsoft"))
    if config.hidden_act == "gelu_pytorch_tanh":
        return str(g.FastGelu(x, domain="com.microsoft"))
    if config.hidden_act == "gelu":
        return str(g.Gelu(x))
    raise ValueError(f"--fast does not know its activation {config.hidden_act}")


def _attention_pool(g: _Graph, head: Any, config: Any, x: str, sizes: str | None) -> str:
    """SigLIP's, in float32. Its query is fixed, so keys and values are never made for each token."""
    heads = config.num_attention_heads
    width = config.hidden_size
    to_query, to_key, to_value = head.attention.in_proj_weight.chunk(3)
    biases = head.attention.in_proj_bias.chunk(3)
    query = (head.probe[0, 0] @ to_query.T + biases[0]).view(heads, -1) * (width // heads) ** -0.5
    scores = g.MatMul(x, torch.einsum("hd,hdw->wh", query, to_key.view(heads, -1, width)))  # (tokens, heads)
    attention_weights = g.Softmax(g.Transpose(g.Add(scores, g.Log(sizes)) if sizes else scores), axis=1)
    values = g.MatMul(g.Unsqueeze(g.MatMul(attention_weights, x), [1]), to_value.view(heads, -1, width).mT.contiguous())

    def linear(layer: Any, rows: str) -> str:
        return str(g.Gemm(rows, layer.weight, layer.bias, transB=1))

    pooled = linear(head.attention.out_proj, g.Add(g.Reshape(values, [1, width]), biases[2]))
    hidden = _activation(g, config, linear(head.mlp.fc1, _norm(g, head.layernorm, pooled)))
    return str(g.Add(pooled, linear(head.mlp.fc2, hidden)))
