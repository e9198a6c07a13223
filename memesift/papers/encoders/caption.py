"""`caption`: what a transformers captioner says of an image, unless a label file's `caption` column says it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from memesift._core.records import Identity, Value, View, is_caption
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.encoders.words import GIVEN_CAPTION
from memesift.embedder.protocols import Advises, TakesGivenValues, advice_to_embed
from memesift.papers.encoders.git import GIT

_PROMPT = "Describe this image in one short sentence."


class Caption(Encoder, TakesGivenValues, Advises):
    """GIT searches with four beams. Any other captioner decodes greedily, and one that chats is asked for a sentence.

    It runs in float32 everywhere: rounding would change a word, and captions would depend on the device.
    """

    name = "caption"
    kind = "text"
    checkpoint = GIT
    options = {"beams": 4, "length_penalty": 0.6, "length": 40}
    traits = Traits(modifiers=("inpaint",), column="caption", part_name="caption")

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        """Make an identity with the options of GIT's beam search, or with a prompt for any other captioner."""
        identity = super().identify(checkpoint, decoder_version)
        is_git = identity.checkpoint == GIT or checkpoints.config_of(identity).get("model_type", "git") == "git"
        return identity if is_git else replace(identity, options={"length": 40, "prompt": _PROMPT})

    def load(self, device: str) -> None:
        from memesift.embedder.runtime import devices
        from memesift.embedder.vlm import VisionLanguageModel

        self._device = devices.choose(device)
        self.batch_size = devices.batch_size(self._device) // 2  # GIT has each image once for every beam
        if "prompt" in self.identity.options:
            self._captioner = VisionLanguageModel(self.folder)
            self._captioner.network.to(self._device)
        else:
            self._load_git()

    def _load_git(self) -> None:
        from transformers import GenerationConfig, GitForCausalLM

        from memesift.embedder.checkpoints.loading import load_git, load_tokenizer
        from memesift.embedder.runtime.image_inputs import ImageInputs

        folder = self.folder
        self._model = load_git(GitForCausalLM, folder).eval().to(self._device)
        self._inputs = ImageInputs.from_folder(folder)
        self._tokenizer = load_tokenizer(folder)
        config = self._model.config
        options = self.identity.options
        self._model.generation_config = GenerationConfig(
            num_beams=options["beams"],
            length_penalty=options["length_penalty"],
            max_new_tokens=options["length"],
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id,
        )
        self.preprocess = self._inputs.preprocess

    def encode(self, batch: Sequence[Any]) -> Encoded:
        from memesift.embedder.runtime import devices

        with devices.full_float32():
            texts = (
                self._caption_greedily(batch) if "prompt" in self.identity.options else self._caption_with_git(batch)
            )
        return Encoded(texts=[text.strip() for text in texts])

    def _caption_greedily(self, batch: Sequence[Any]) -> list[str]:
        """Caption images with a model other than GIT, always taking the likeliest next token."""
        model = self._captioner
        options = self.identity.options
        prompts = [model.prompt(str(options["prompt"]))] * len(batch) if model.chats else None
        inputs = {name: tensor.to(self._device) for name, tensor in model.inputs(batch, prompts).items()}
        ids = model.network.generate(**inputs, do_sample=False, num_beams=1, max_new_tokens=options["length"])
        repeats_prompt = prompts and not model.network.config.is_encoder_decoder
        start = inputs["input_ids"].shape[1] if repeats_prompt else 0
        return list(model.tokenizer.batch_decode(ids[:, start:], skip_special_tokens=True))

    def _caption_with_git(self, batch: Sequence[Any]) -> list[str]:
        """Caption preprocessed images by GIT's beam search."""
        import torch

        starts = torch.full((len(batch), 1), self._model.config.bos_token_id, device=self._device)
        pixels = self._inputs.normalised(self._inputs.tensors(batch, self._device))["pixel_values"].to(self._device)
        ids = self._model.generate(input_ids=starts, attention_mask=torch.ones_like(starts), pixel_values=pixels)
        return list(self._tokenizer.batch_decode(ids, skip_special_tokens=True))

    def given(self, view: View) -> Value | None:
        """Return the meme's cell in a label file's caption column, unless the feature is of an inpainted image."""
        if self.identity.parents:  # an inpainted one is always made
            return None
        for column, cell in view.meme.columns.items():
            if cell and is_caption(column):
                return Value(text=cell)
        return None

    def refusal(self) -> str | None:
        if self.identity == GIVEN_CAPTION:
            return "has no caption, and this model takes them from a label file's `caption` column"
        return None

    def training_note(self, name: str, views: Sequence[View]) -> str | None:
        if self.identity == GIVEN_CAPTION:
            return "`caption` is the caption column, so `score` will need that column too"
        count = sum(bool(self.given(view)) for view in views)
        return f"for {count:,} memes, the caption column takes the place of `{name}`" if count else None

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        if self.identity == GIVEN_CAPTION:
            return f"have nothing in the caption column. Fill it in, or have those captioned: {command} caption"
        return advice_to_embed(self.identity, name, command, known)
