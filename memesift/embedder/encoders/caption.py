"""`caption`: what GIT says of an image, unless a label file's `caption` column says it."""

from collections.abc import Mapping, Sequence
from typing import Any

from memesift.embedder.encoder import Encoded, Encoder, Part
from memesift.embedder.encoders.git import GIT
from memesift.errors import ItemError
from memesift.records import Array, Identity, Meme, Value, is_caption

# Captions that only a label file can give.
GIVEN_CAPTION = Identity("caption", "text", "image", revision="", checkpoint="the caption column")


class Caption(Encoder):
    """In float32 everywhere: rounding would send a beam search another way, and captions would depend on the device."""

    name = "caption"
    kind = "text"
    checkpoint = GIT
    options = {"beams": 4, "length_penalty": 0.6, "length": 40}
    modifiers = ("inpaint",)
    column = "caption"

    def load(self, device: str) -> None:
        from transformers import GenerationConfig, GitForCausalLM

        from memesift.embedder import devices
        from memesift.embedder.image_inputs import ImageInputs
        from memesift.embedder.loading import load_git, load_tokenizer

        folder, self._device = self.folder, devices.choose(device)
        self._model = load_git(GitForCausalLM, folder).eval().to(self._device)
        self._inputs, self._tokenizer = ImageInputs.from_folder(folder), load_tokenizer(folder)
        config, options = self._model.config, self.identity.options
        self._model.generation_config = GenerationConfig(
            num_beams=options["beams"],
            length_penalty=options["length_penalty"],
            max_new_tokens=options["length"],
            bos_token_id=config.bos_token_id,
            eos_token_id=config.eos_token_id,
            pad_token_id=config.pad_token_id,
        )
        self.preprocess = self._inputs.preprocess
        self.batch_size = devices.batch_size(self._device) // 2  # each image is there once for every beam

    def encode(self, batch: Sequence[Any]) -> Encoded:
        import torch

        starts = torch.full((len(batch), 1), self._model.config.bos_token_id, device=self._device)
        pixels = self._inputs.normalised(self._inputs.tensors(batch, self._device))["pixel_values"].to(self._device)
        ids = self._model.generate(input_ids=starts, attention_mask=torch.ones_like(starts), pixel_values=pixels)
        return Encoded(texts=[text.strip() for text in self._tokenizer.batch_decode(ids, skip_special_tokens=True)])

    def given(self, meme: Meme) -> Value | None:
        if self.identity.parents:  # an inpainted one is always made
            return None
        return next((Value(text=cell) for column, cell in meme.columns.items() if cell and is_caption(column)), None)

    def require(self, meme: Meme) -> None:
        if self.identity == GIVEN_CAPTION:
            raise ItemError("has no caption, and this model takes them from a label file's `caption` column")

    def note(self, name: str, memes: Sequence[Meme]) -> str | None:
        if self.identity == GIVEN_CAPTION:
            return "`caption` is the caption column, so `score` will need that column too"
        count = sum(bool(self.given(meme)) for meme in memes)
        return f"for {count:,} memes, the caption column takes the place of `{name}`" if count else None

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        if self.identity == GIVEN_CAPTION:
            return f"have nothing in the caption column. Fill it in, or have those captioned: {command} caption"
        return super().advice(name, command, known)

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        return [Part("caption")]
