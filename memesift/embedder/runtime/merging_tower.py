"""`image+fast` on a GPU: a SigLIP or CLIP image tower that merges tokens as the int8 graph does, in whole batches."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from memesift._core.spelling import argument

# Of 196 tokens, how many merge in each twelfth of the layers. In the first half, merging does far more harm.
_MERGED = (0, 0, 0, 0, 0, 0, 32, 24, 20, 16, 0, 0)


def check_can_merge(model: Any) -> None:
    """Raise `ValueError` unless the model is a fixed-size SigLIP or CLIP, whose tokens can be merged."""
    if model.config.model_type not in ("siglip", "clip"):
        fast = argument("fast", True)
        raise ValueError(f"{fast} takes fixed-size SigLIP and CLIP towers, and this is {model.config.model_type}")


def merged_in_each_layer(vision: Any) -> list[int]:
    """Return how many tokens each layer merges away, scaled to this tower's depth and number of patches."""
    layers = len(vision.encoder.layers)
    share = vision.embeddings.num_patches / 196 * min(1, 12 / layers)
    return [round(share * _MERGED[12 * depth // layers]) for depth in range(layers)]


class MergingTower(nn.Module):
    """A SigLIP or CLIP image tower that gets quicker by merging similar tokens in its later layers."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        check_can_merge(model)
        vision = model.vision_model
        heads = model.config.vision_config.num_attention_heads
        counts = merged_in_each_layer(vision)
        self.embeddings = vision.embeddings
        self.first_norm = getattr(vision, "pre_layrnorm", None) or nn.Identity()
        self.layers = nn.ModuleList(
            _Layer(layer, heads, count) for layer, count in zip(vision.encoder.layers, counts, strict=True)
        )
        self.last_norm = vision.post_layernorm
        self.projection = getattr(model, "visual_projection", None)  # CLIP's
        self.head: Any = getattr(vision, "head", None)  # SigLIP's

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the vectors (n, d) of normalised pixels (n, 3, h, w)."""
        tokens = self.first_norm(self.embeddings(pixels))
        sizes = None  # (n, tokens, 1): how many patches each token stands for, once any have merged
        for layer in self.layers:
            tokens, sizes = layer(tokens, sizes)
        tokens = self.last_norm(tokens)
        vectors: Tensor = self.projection(tokens[:, 0]) if self.projection else self._attention_pool(tokens, sizes)
        return vectors

    def _attention_pool(self, tokens: Tensor, sizes: Tensor | None) -> Tensor:
        """Pool tokens (n, tokens, d) with SigLIP's head, which weighs each by the patches that it stands for."""
        probe = self.head.probe.expand(len(tokens), -1, -1)
        weights = None if sizes is None else sizes[..., 0].log()
        pooled = self.head.attention(probe, tokens, tokens, key_padding_mask=weights)[0]
        vectors: Tensor = (pooled + self.head.mlp(self.head.layernorm(pooled)))[:, 0]
        return vectors


class _Layer(nn.Module):
    """A transformer layer that merges `merge_count` tokens between its attention and its MLP."""

    def __init__(self, layer: Any, heads: int, merge_count: int) -> None:
        super().__init__()
        self.inner = layer
        self._heads = heads
        self._merge_count = merge_count

    def forward(self, tokens: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor | None]:
        tokens = tokens + self._attend(self.inner.layer_norm1(tokens), sizes)
        if self._merge_count:
            if sizes is None:
                sizes = torch.ones_like(tokens[..., :1])
            with torch.autocast(tokens.device.type, enabled=False):  # rounding would choose other pairs
                tokens, sizes = self._merge(tokens, sizes)
        return tokens + self.inner.mlp(self.inner.layer_norm2(tokens)), sizes

    def _attend(self, tokens: Tensor, sizes: Tensor | None) -> Tensor:
        """Run self-attention, in which a merged token is attended to as much as all its patches would be."""
        attention = self.inner.self_attn
        query, key, value = (
            linear(tokens).unflatten(-1, (self._heads, -1)).transpose(1, 2)
            for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        bias = None if sizes is None else sizes.log().transpose(1, 2)[:, None].to(query.dtype)
        attended = functional.scaled_dot_product_attention(query, key, value, bias, scale=attention.scale)
        outputs: Tensor = attention.out_proj(attended.transpose(1, 2).flatten(2))
        return outputs

    def _merge(self, tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Merge the odd tokens that are most like an even one into it (Bolya et al.). Return the tokens and sizes.

        Token 0 stays first.
        """
        keys = functional.normalize(self.inner.layer_norm2(tokens), dim=-1)
        similarity = keys[:, 1::2] @ keys[:, ::2].transpose(1, 2)
        best_similarity, partners = similarity.max(dim=-1)
        order = best_similarity.argsort(dim=-1, descending=True)[..., None]
        joining = order[:, : self._merge_count]
        staying = order[:, self._merge_count :]
        destinations = partners[..., None].gather(1, joining)

        def add_to_partners(rows: Tensor) -> Tensor:
            row_shape = (-1, -1, rows.shape[-1])
            odd_rows = rows[:, 1::2]
            joining_rows = odd_rows.gather(1, joining.expand(row_shape))
            staying_rows = odd_rows.gather(1, staying.expand(row_shape))
            joined_rows = rows[:, ::2].scatter_add(1, destinations.expand(row_shape), joining_rows)
            return torch.cat([joined_rows, staying_rows], dim=1)

        new_sizes = add_to_partners(sizes)
        return add_to_partners(tokens * sizes) / new_sizes, new_sizes
