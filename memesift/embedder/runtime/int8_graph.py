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

from memesift._core.spelling import argument
from memesift.embedder.runtime.merging_tower import merged_in_each_layer

SMOOTHING = 0.45  # how much of a channel's range goes into the weights


class _Graph:
    """Builds an ONNX graph: `graph.Add(a, b)` appends that node, and returns the name of its output.

    Inputs that are arrays or numbers become constants.
    """

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def _name(self, value: Any) -> str:
        """Return the name of a node's input. An array or a number is first added to the constants."""
        if isinstance(value, str):
            return value
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, operator: str) -> Any:
        def append(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            input_names = [self._name(value) for value in inputs]
            names = [f"n{len(self._nodes)}.{index}" for index in range(outputs)]
            self._nodes.append(helper.make_node(operator, input_names, names, **attributes))
            return names[0] if outputs == 1 else names

        return append

    def serialised(self, shape: list[int], output: str) -> bytes:
        """Return the ONNX file's bytes, for an input of this shape and the output of this name."""
        pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, shape)
        vector = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "tower", [pixels], [vector], self._constants)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        content: bytes = helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString()
        return content


def channel_ranges(model: Any, pixels: Tensor) -> dict[nn.Module, Tensor]:
    """Measure the spread of each input channel of each linear layer, on these images (n, 3, h, w)."""
    ranges: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].flatten(0, -2)
        rows = rows / rows.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-6)  # so that no one token decides
        ranges[layer] = rows.pow(4).mean(dim=0).pow(0.25)

    linears = [layer for layer in model.vision_model.encoder.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(record) for layer in linears]
    with torch.no_grad():
        model.get_image_features(pixel_values=pixels)
    for hook in hooks:
        hook.remove()
    return ranges


@torch.no_grad()
def write_graph(model: Any, ranges: Mapping[nn.Module, Tensor], levels: int) -> bytes:
    """Return a model's image tower as the bytes of an ONNX file, with weights from -`levels` to `levels`.

    The graph takes one image at a time, as (1, 3, h, w), so that no vector depends on its batch. `ranges` come from
    `channel_ranges`.
    """
    vision = model.vision_model
    config = model.config.vision_config
    g = _Graph()
    is_clip = hasattr(vision.embeddings, "class_embedding")
    x = _embed_patches(g, vision.embeddings, config.hidden_size)
    token_count = vision.embeddings.num_patches
    if is_clip:
        x = g.Concat(vision.embeddings.class_embedding[None], x, axis=0)
        token_count += 1
    x = g.Add(x, vision.embeddings.position_embedding.weight)  # (tokens, width)
    if is_clip:
        x = _norm(g, vision.pre_layrnorm, x)
    writer = _LayerWriter(g, config, ranges=ranges, levels=levels, token_count=token_count)
    for layer, merge_count in zip(vision.encoder.layers, merged_in_each_layer(vision), strict=True):
        x = writer.write_layer(layer, x, merge_count)
    x = _norm(g, vision.post_layernorm, x)
    if is_clip:
        pooled = g.MatMul(g.Gather(x, [0]), model.visual_projection.weight.T)
    else:
        pooled = _attention_pool(g, vision.head, config, x, writer.sizes)
    return g.serialised([1, 3, config.image_size, config.image_size], pooled)


def _embed_patches(g: _Graph, embeddings: Any, width: int) -> str:
    """Append the convolution that turns the pixels into one token for each patch, as (patches, width)."""
    convolution = embeddings.patch_embedding
    bias = [] if convolution.bias is None else [convolution.bias]
    grid = g.Conv("pixels", convolution.weight, *bias, strides=convolution.stride)
    return str(g.Transpose(g.Reshape(grid, [width, embeddings.num_patches])))


class _LayerWriter:
    """Appends a transformer's layers to a graph, and keeps count of the tokens as they merge.

    Each method takes the name `x` of its input (tokens, width), and returns the name of its output.
    """

    def __init__(
        self, g: _Graph, config: Any, *, ranges: Mapping[nn.Module, Tensor], levels: int, token_count: int
    ) -> None:
        self._graph = g
        self._config = config
        self._ranges = ranges
        self._levels = levels
        self._token_count = token_count
        self.sizes: str | None = None  # (tokens, 1): how many patches each stands for, once any have merged

    def write_layer(self, layer: Any, x: str, merge_count: int) -> str:
        """Append one layer: attention, the merging of `merge_count` tokens, and the MLP."""
        g = self._graph
        x = g.Add(x, self._attend(layer, x))
        if merge_count:
            x = self._merge(x, _norm(g, layer.layer_norm2, x), merge_count)
        hidden = self._linear([layer.mlp.fc1], x, layer.layer_norm2)
        hidden = _activation(g, self._config, hidden)
        return str(g.Add(x, self._linear([layer.mlp.fc2], hidden, by_token=True)))

    def _attend(self, layer: Any, x: str) -> str:
        """Append a layer's norm and self-attention. A merged token is attended to as much as all its patches."""
        g = self._graph
        attention = layer.self_attn
        heads = self._config.num_attention_heads
        projected = self._linear([attention.q_proj, attention.k_proj, attention.v_proj], x, layer.layer_norm1)
        by_head = g.Transpose(g.Reshape(projected, [self._token_count, 3 * heads, -1]), perm=[1, 0, 2])
        query, key, value = g.Split(by_head, axis=0, num_outputs=3, outputs=3)  # (heads, tokens, d) each
        scores = g.FusedMatMul(query, key, transB=1, alpha=attention.scale, domain="com.microsoft")
        if self.sizes:
            scores = g.Add(scores, g.Transpose(g.Log(self.sizes)))
        attended = g.MatMul(g.Softmax(scores), value)
        by_token = g.Reshape(g.Transpose(attended, perm=[1, 0, 2]), [self._token_count, -1])
        return self._linear([attention.out_proj], by_token)

    def _linear(self, layers: list[nn.Linear], x: str, norm: Any = None, *, by_token: bool = False) -> str:
        """Append linear layers that share an input as one int8 product, after `norm` if there is one.

        With `by_token`, each token's activations get a scale of their own.
        """
        g = self._graph
        weight = torch.cat([layer.weight for layer in layers])  # (out, in)
        bias = torch.cat([layer.bias for layer in layers])
        weight_ranges = weight.pow(4).mean(dim=0).pow(0.25).clamp(min=1e-6)
        input_ranges = self._ranges[layers[0]].clamp(min=1e-2)
        smoothing = input_ranges**SMOOTHING / weight_ranges ** (1 - SMOOTHING)
        x = _norm(g, norm, x, smoothing) if norm else g.Mul(x, 1 / smoothing)
        weight = weight * smoothing
        weight_scales = weight.abs().amax(dim=1).clamp(min=1e-12) / self._levels
        int8_weight = (weight / weight_scales[:, None]).round().to(torch.int8).T.contiguous()
        if not by_token:
            return str(g.DynamicQuantizeMatMul(x, int8_weight, weight_scales, "", bias, domain="com.microsoft"))
        largest = g.Max(g.ReduceMax(x, [1]), g.Neg(g.ReduceMin(x, [1])))  # (tokens, 1)
        token_scales = g.Div(g.Max(largest, 1e-6), 127.0)
        zero_points = np.full(self._token_count, 128, np.uint8)
        uint8_x = g.QuantizeLinear(x, g.Reshape(token_scales, [-1]), zero_points, axis=0)
        product = g.MatMulIntegerToFloat(
            uint8_x, int8_weight, 1.0, weight_scales, np.uint8(128), domain="com.microsoft"
        )
        return str(g.Add(g.Mul(product, token_scales), bias))

    def _merge(self, x: str, keys: str, count: int) -> str:
        """Append token merging (Bolya et al.): the `count` odd tokens that are most like an even one join it.

        `keys` decide how alike two tokens are. Token 0 stays first.
        """
        g = self._graph
        sizes = self.sizes or np.ones((self._token_count, 1), np.float32)
        even = np.arange(0, self._token_count, 2)
        odd = np.arange(1, self._token_count, 2)
        keys = g.LpNormalization(keys, axis=1)
        similarity = g.Gemm(g.Gather(keys, odd), g.Gather(keys, even), transB=1)
        best_similarity = g.ReduceMax(similarity, [1], keepdims=0)
        _, order = g.TopK(best_similarity, [len(odd)], outputs=2)
        joining, staying = g.Split(order, [count, len(odd) - count], outputs=2)
        destinations = g.Gather(g.ArgMax(similarity, axis=1), joining)  # (count, 1)

        def add_to_partners(rows: Any) -> str:
            even_rows = g.Gather(rows, even)
            joining_rows = g.Gather(rows, g.Gather(odd, joining))
            joined_rows = g.ScatterND(even_rows, destinations, joining_rows, reduction="add")
            staying_rows = g.Gather(rows, g.Gather(odd, staying))
            return str(g.Concat(joined_rows, staying_rows, axis=0))

        self.sizes = add_to_partners(sizes)
        self._token_count -= count
        weighted_sums = add_to_partners(g.Mul(x, sizes))
        return str(g.Div(weighted_sums, self.sizes))


def _norm(g: _Graph, norm: Any, x: str, smoothing: Tensor | float = 1.0) -> str:
    """Append a layer norm, with each channel of its output divided by `smoothing`."""
    return str(g.LayerNormalization(x, norm.weight / smoothing, norm.bias / smoothing, epsilon=norm.eps))


def _activation(g: _Graph, config: Any, x: str) -> str:
    """Append the activation function that the configuration names."""
    if config.hidden_act == "quick_gelu":
        return str(g.QuickGelu(x, domain="com.microsoft"))
    if config.hidden_act == "gelu_pytorch_tanh":
        return str(g.FastGelu(x, domain="com.microsoft"))
    if config.hidden_act == "gelu":
        return str(g.Gelu(x))
    raise ValueError(f"{argument('fast', True)} does not know its activation {config.hidden_act}")


def _float_linear(g: _Graph, layer: Any, x: str) -> str:
    """Append a linear layer in float32."""
    return str(g.Gemm(x, layer.weight, layer.bias, transB=1))


def _attention_pool(g: _Graph, head: Any, config: Any, x: str, sizes: str | None) -> str:
    """Append SigLIP's pooling head, in float32. Its query is fixed, so no keys and values are made for each token."""
    heads = config.num_attention_heads
    width = config.hidden_size
    to_query, to_key, to_value = head.attention.in_proj_weight.chunk(3)
    query_bias, _, value_bias = head.attention.in_proj_bias.chunk(3)
    query = (head.probe[0, 0] @ to_query.T + query_bias).view(heads, -1) * (width // heads) ** -0.5
    to_scores = torch.einsum("hd,hdw->wh", query, to_key.view(heads, -1, width))
    scores = g.MatMul(x, to_scores)  # (tokens, heads)
    if sizes:
        scores = g.Add(scores, g.Log(sizes))
    attention_weights = g.Softmax(g.Transpose(scores), axis=1)
    attended = g.Unsqueeze(g.MatMul(attention_weights, x), [1])  # (heads, 1, width)
    values = g.MatMul(attended, to_value.view(heads, -1, width).mT.contiguous())
    values = g.Add(g.Reshape(values, [1, width]), value_bias)
    pooled = _float_linear(g, head.attention.out_proj, values)
    hidden = _float_linear(g, head.mlp.fc1, _norm(g, head.layernorm, pooled))
    hidden = _activation(g, config, hidden)
    return str(g.Add(pooled, _float_linear(g, head.mlp.fc2, hidden)))
