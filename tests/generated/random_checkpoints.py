"""The real architectures with random weights, saved as a user's checkpoints would be. Needs no network."""

import string
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from memesift.embedder import adapter

_TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
_MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
_END = 3


def save_tokenizer(folder: Path, *, lower: bool) -> int:
    """Save a tokenizer with one token for each character, and return the size of its vocabulary."""
    characters = string.ascii_letters + string.digits + string.punctuation
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *characters, *(f"##{character}" for character in characters)]
    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lower)
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A [SEP]", special_tokens=[("[SEP]", _END)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="[PAD]",
        unk_token="[UNK]",
        cls_token="[CLS]",
        sep_token="[SEP]",
        model_max_length=256,
    ).save_pretrained(folder)
    return len(words)


def _tower_configs(folder: Path, tiny: bool) -> dict[str, dict[str, Any]]:
    """Save a tokenizer into the folder, and return the settings of a text and a vision tower that go with it."""
    text = {
        "vocab_size": save_tokenizer(folder, lower=False),
        "pad_token_id": 0,
        "bos_token_id": 2,
        "eos_token_id": _END,
    }
    vision = {"image_size": 32, "patch_size": 8}
    return {"text_config": text | _TINY, "vision_config": vision | _TINY} if tiny else {"text_config": text}


def siglip(folder: Path, *, tiny: bool, seed: int = 0, layers: int | None = None) -> Path:
    """Save a SigLIP. Unless it is tiny, it has the shape of google/siglip2-base-patch16-224, but for its vocabulary."""
    torch.manual_seed(seed)
    config = transformers.SiglipConfig(**_tower_configs(folder, tiny))
    if layers:
        config.vision_config.num_hidden_layers = layers
        config.text_config.num_hidden_layers = layers
    transformers.SiglipModel(config).save_pretrained(folder)
    side = config.vision_config.image_size
    transformers.SiglipImageProcessor(size={"height": side, "width": side}, resample=2).save_pretrained(folder)
    return folder


def clip(folder: Path) -> Path:
    """Save a tiny CLIP."""
    torch.manual_seed(0)
    transformers.CLIPModel(transformers.CLIPConfig(**_tower_configs(folder, True), projection_dim=24)).save_pretrained(
        folder
    )
    transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    return folder


def sbert(folder: Path, *, tiny: bool) -> Path:
    """Save a sentence model. Unless it is tiny, it has the shape of all-MiniLM-L6-v2, but for its vocabulary."""
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=save_tokenizer(folder, lower=True), **(_TINY if tiny else _MINILM))
    transformers.BertModel(config).save_pretrained(folder)
    modules = [Transformer(str(folder), max_seq_length=256), Pooling(config.hidden_size)]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)
    return folder


def git(folder: Path, *, tiny: bool, vocabulary: str | None = None) -> Path:
    """Save a GIT captioner. Unless it is tiny, it has the shape of microsoft/git-base-coco.

    `vocabulary` names a checkpoint whose tokenizer it takes.
    """
    torch.manual_seed(0)
    words = save_tokenizer(folder, lower=True)
    if vocabulary:
        transformers.AutoTokenizer.from_pretrained(vocabulary).save_pretrained(folder)
    # Wide weights, so that what a tiny one says depends on the image.
    shape = {**_TINY, "vocab_size": words, "initializer_range": 0.2} if tiny else {}
    vision = {**_TINY, "image_size": 32, "patch_size": 8} if tiny else {}
    config = transformers.GitConfig(vision_config=vision, bos_token_id=2, eos_token_id=_END, **shape)
    transformers.GitForCausalLM(config).save_pretrained(folder)
    side = config.vision_config.image_size
    transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side).save_pretrained(folder)
    return folder


def cnn(folder: Path, architecture: str) -> Path:
    """Save one of timm's architectures, at its real size."""
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)
    return folder


def stance(folder: Path, *, tiny: bool = True) -> Path:
    """Save a sentence model with a random stance adapter in its folder."""
    sbert(folder, tiny=tiny)
    layer = "encoder.layer.1.attention.self.value"
    width = (_TINY if tiny else _MINILM)["hidden_size"]
    shapes = {
        f"{layer}.up": (width, 2),
        f"{layer}.down": (2, width),
        "readout.weight": (31, width),
        "readout.bias": (31,),
    }
    tensors = {name: torch.randn(shape) / 3 for name, shape in shapes.items()}
    save_file(tensors, folder / adapter.OWN, {"base": adapter.fingerprint(folder)})
    return folder


def nli(folder: Path) -> Path:
    """Save a tiny classifier of entailment."""
    torch.manual_seed(0)
    labels = dict(enumerate(["contradiction", "neutral", "entailment"]))
    shape = _TINY | {"vocab_size": save_tokenizer(folder, lower=True), "initializer_range": 0.3}
    config = transformers.BertConfig(**shape, id2label=labels)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def vlm(folder: Path) -> Path:
    """Save a tiny Qwen3-VL with a chat template."""
    torch.manual_seed(0)
    marks = {f"{name}_token": f"<{name}>" for name in ("image", "video", "vision_start", "vision_end")}
    words = save_tokenizer(folder, lower=False) + len(marks)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, extra_special_tokens=marks)
    template = "user: <vision_start><image><vision_end>{{ messages[0].content[1].text }} [SEP] answer:"
    images = transformers.Qwen2VLImageProcessor(patch_size=16, min_pixels=1024, max_pixels=16384)
    videos = transformers.Qwen3VLVideoProcessor()
    transformers.Qwen3VLProcessor(images, tokenizer, videos, chat_template=template).save_pretrained(folder)
    positions = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    text = {"vocab_size": words, "head_dim": 16, "num_key_value_heads": 2, "rope_parameters": positions}
    vision = {"depth": 2, "num_heads": 2, "deepstack_visual_indexes": [0]}
    vision |= dict.fromkeys(("hidden_size", "intermediate_size", "out_hidden_size"), _TINY["hidden_size"])
    config = transformers.Qwen3VLConfig(
        text_config=_TINY | text | {"initializer_range": 0.3},
        vision_config=vision | {"initializer_range": 0.3},
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    transformers.Qwen3VLForConditionalGeneration(config).save_pretrained(folder)
    return folder


def blip(folder: Path) -> Path:
    """Save a tiny BLIP, a captioner that takes no prompt."""
    torch.manual_seed(0)
    towers = _tower_configs(folder, True)
    towers["text_config"] |= {"sep_token_id": _END, "encoder_hidden_size": _TINY["hidden_size"]}
    towers["vision_config"] |= {"initializer_range": 0.3}
    towers["text_config"] |= {"initializer_range": 0.3}
    images = transformers.BlipImageProcessor(size=32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    transformers.BlipProcessor(images, tokenizer).save_pretrained(folder)
    transformers.BlipForConditionalGeneration(transformers.BlipConfig(**towers)).save_pretrained(folder)
    return folder
