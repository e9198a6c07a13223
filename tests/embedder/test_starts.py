"""Pretrained decoders and word tables, as the fine-tuned heads get them."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from memesift._core.errors import CheckpointError, InputError
from memesift.embedder.registry import identify, load
from memesift.embedder.runtime import devices
from memesift.papers import glove, pretrained
from memesift.papers.heads.git_network import GitNetwork
from tests.embedder import helpers
from tests.embedder.helpers import encode
from tests.embedder.test_paper_features import IMAGES
from tests.generated import random_checkpoints

TEXTS = {
    "caption": np.array(["a dog", "", "two cats on a mat"], dtype=object),
    "words": np.array(["so much text here", "hi", ""], dtype=object),
}


@pytest.mark.parametrize("end_to_end", [False, True])
@torch.no_grad()
def test_the_decoder_on_cached_tokens_equals_a_full_git_pass(tiny, monkeypatch, end_to_end):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    identity = identify("tokens", str(tiny["git"]), 1)
    encoder = load(identity, "cpu")
    pixels = helpers.pixels(encoder, IMAGES[:3])
    image = pixels.numpy() if end_to_end else np.array([value.array for value in encode(encoder, IMAGES[:3])])
    start = pretrained.decoder(identity, identity, with_tower=end_to_end)
    network = GitNetwork(start, {"caption": (), "tokens": image.shape[1:], "words": ()}, 2, 128)
    network.load(start, whole=False).eval().classifier = torch.nn.Identity()
    ours = network.predict(TEXTS | {"tokens": image})

    model = transformers.GitModel.from_pretrained(tiny["git"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["git"])
    for row, (caption, text) in enumerate(zip(*TEXTS.values(), strict=True)):
        ids = tokenizer(f"[CLS] {text} [SEP] {caption}", return_tensors="pt").input_ids  # it adds the last [SEP]
        expected = model(input_ids=ids, pixel_values=pixels[row : row + 1]).last_hidden_state[0, -1]
        assert ours[row] == pytest.approx(expected.numpy(), abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "gpt2"])
@torch.no_grad()
def test_a_bert_family_checkpoint_keeps_its_function_as_a_decoder(tiny, tmp_path, family):
    words = random_checkpoints.save_tokenizer(tmp_path, lower=True)
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, vocab_size=words, **shape))
    model.eval().save_pretrained(tmp_path)
    source = identify("sbert", str(tmp_path), 1)
    tokens = identify("tokens", str(tiny["siglip"]), 1)
    if family == "gpt2":
        with pytest.raises(CheckpointError, match="gpt2 model, and none of git, bert"):
            pretrained.decoder(source, tokens, with_tower=False)
        return
    start = pretrained.decoder(source, tokens, with_tower=False)
    network = GitNetwork(start, {"tokens": (4, 32), "words": ()}, 2, 128).load(start, whole=False).eval()
    ids = torch.tensor([[2, 9, 17, 30, 3]])
    ours = network.encoder(network.embeddings(ids)).last_hidden_state
    assert ours.numpy() == pytest.approx(model(input_ids=ids).last_hidden_state.numpy(), abs=1e-4)


@pytest.mark.parametrize("header", ["", "\ufeff", "4 2\n"])
def test_glove(tmp_path, header):
    file = tmp_path / "glove.txt"
    file.write_bytes(f"{header}rain 1 2 \r\n\n. . . 0 0\n! 3 -4e0\nrain 9 9".encode())
    start = glove.word_table(file)
    ids = Tokenizer.from_str(start["tokenizer"].tobytes().decode()).encode("RAIN, again!").ids
    assert start["table"][ids].tolist() == [[1, 2], [0, 0], [0, 0], [3, -4]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a 1 2\nb 1", ":2: expected a word and 2 numbers"),
        (b"a 1 2\nb 1.0 2.0 3.0", ":2: expected"),
        (b"a 1 2\nb x 2", ":2: expected"),
        (b"a nan 2", ":1: expected"),
        (b"word\n", ":1: expected"),
        (b"a 1 2\n\x1f\x08", ":2: expected a word"),
        (b"a 1 2\n\x1f\x8b\x08", ":2: not UTF-8"),
        (b"", ": holds no word vectors"),
    ],
)
def test_bad_glove(tmp_path, content, cause):
    file = tmp_path / "glove.txt"
    file.write_bytes(content)
    with pytest.raises(InputError, match=f"glove.txt{cause}"):
        glove.word_table(file)
