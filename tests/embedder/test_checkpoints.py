import json
import shutil

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer
from torch.nn import functional

from memesift._core.errors import CheckpointError, InputError
from memesift.embedder import checkpoints
from memesift.embedder.encoders import ocr
from memesift.embedder.registry import identify, load
from memesift.papers.vision import VisionTokens
from memesift.pipeline.engine.feature_specs import choose_features
from tests.embedder.helpers import encode, encoder


def test_a_folder_is_known_by_its_content(tmp_path):
    folder = tmp_path / "one"
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(b"weights")
    identity = identify("image", str(folder), 1)
    assert identify("image", str(shutil.copytree(folder, tmp_path / "two")), 1).key == identity.key
    assert identify("image", str(folder), 2).key != identity.key
    (folder / "config.json").write_text("{}")
    assert identify("image", str(folder), 1).key != identity.key
    with pytest.raises(CheckpointError, match="changed"):
        checkpoints.fetch(identity)


def test_models_that_rapidocr_downloads_leave_the_identity_alone(tmp_path, monkeypatch):
    before = identify("ocr", None, 1)
    folder = shutil.copytree(ocr._bundled(), tmp_path / "models")
    monkeypatch.setattr(ocr, "_bundled", lambda: folder)
    (folder / "korean_PP-OCRv5_rec_mobile.onnx").write_bytes(b"another language")
    assert identify("ocr", None, 1) == before
    earlier = before.from_json(before.to_json() | {"revision": checkpoints.hash_files(folder, folder.glob("*.onnx"))})
    assert load(earlier, "cpu").identity == earlier
    assert earlier != before
    (folder / "PP-OCRv6_det_small.onnx").write_bytes(b"other weights")
    with pytest.raises(CheckpointError, match="lacks the models"):
        load(before, "cpu")


@pytest.mark.parametrize(
    ("files", "config", "is_open_clip"),
    [
        ("preprocessor_config.json model.safetensors open_clip_model.safetensors", {"model_type": "clip"}, False),
        ("preprocessor_config.json pytorch_model.bin open_clip_model.safetensors", {"model_type": "clip"}, False),
        ("processor_config.json model.safetensors", {"model_type": "clip"}, False),
        ("model.safetensors open_clip_model.safetensors", {"model_type": "clip"}, True),
        ("preprocessor_config.json open_clip_model.safetensors", {"model_type": "clip"}, True),
        ("preprocessor_config.json open_clip_model.safetensors", None, True),
        ("preprocessor_config.json model.safetensors open_clip_model.safetensors", {"auto_map": {}}, True),
    ],
)
def test_of_two_formats_one_that_can_load_is_taken(tmp_path, files, config, is_open_clip):
    for name in ["open_clip_config.json", *files.split()]:
        (tmp_path / name).touch()
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config))
    assert checkpoints.is_open_clip(tmp_path) == is_open_clip


def test_weights_in_a_subfolder_load_or_are_refused_at_load(tiny, tmp_path):
    static = StaticEmbedding(Tokenizer.from_file(str(tiny["sbert"] / "tokenizer.json")), embedding_dim=8)
    (tmp_path / "0_StaticEmbedding").mkdir()
    static.save(str(tmp_path / "0_StaticEmbedding"))
    module = {
        "idx": 0,
        "name": "0",
        "path": "0_StaticEmbedding",
        "type": "sentence_transformers.models.StaticEmbedding",
    }
    (tmp_path / "modules.json").write_text(json.dumps([module]))
    assert encode(encoder(f"sbert={tmp_path}"), ["a text"])[0].array.shape == (8,)
    with pytest.raises(CheckpointError, match=r"Can't load .* as `image`"):
        encoder(f"image={tmp_path}")


def test_tokens_refuses_naflex_at_load(tmp_path):
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**shape)).save_pretrained(tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(CheckpointError, match="one fixed grid"):
        encoder(f"tokens={tmp_path}")


@pytest.mark.parametrize("grid", [1, 4, 5, 7, 13])
def test_a_grid_is_adaptive_average_pooling(grid):
    tokens = torch.randn(2, 1 + 14 * 14, 3, generator=torch.Generator().manual_seed(0))
    output = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=tokens)
    expected = functional.adaptive_avg_pool2d(tokens[:, 1:].mT.reshape(2, 3, 14, 14), grid).flatten(2).mT
    torch.testing.assert_close(VisionTokens(lambda pixel_values: output, grid)(None)[:, 1:], expected)


def test_a_prefix_goes_before_each_text(tiny):
    folder = tiny["sbert"]
    plain = encoder(f"sbert={folder}")
    prefixed = encoder(f"sbert={folder}+prefix=query:")
    expected = SentenceTransformer(str(folder), device="cpu").encode("query: a dog")
    short, long = encode(prefixed, ["a dog", "x " * 252])
    assert short.array == pytest.approx(expected, abs=1e-5)
    assert long.details == {"truncated_at": 256}
    assert encode(plain, ["x " * 252])[0].details is None
    assert plain.identity.options == {}
    assert prefixed.identity.spec == f"{folder}+prefix=query:"
    assert plain.identity.key != prefixed.identity.key
    trace = prefixed.trace("a dog", zero=False)
    assert trace.forward(trace.input)[0].detach().numpy() == pytest.approx(expected, abs=1e-5)
    assert "".join("a dog"[start:end] for start, end in trace.spans) == "adog"


def test_a_store_keeps_its_prefix(tiny):
    stored = choose_features([f"sbert={tiny['sbert']}+prefix=query:"], {})
    assert choose_features([], stored) == stored
    assert choose_features(["sbert+prefix=query:"], stored) == stored
    for request, cause in (
        ("sbert+prefix=other:", "not that"),
        ("sbert+prefix=", "needs"),
        ("text+prefix=a", "is for"),
    ):
        with pytest.raises(InputError, match=cause):
            choose_features([request], stored)
