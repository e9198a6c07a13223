"""Any of transformers' vision-language models: its prompts, and its inputs for a batch of images."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from memesift._core.records import Array
from memesift.embedder.checkpoints.loading import pretrained, quiet_loading


class VisionLanguageModel:
    """A transformers model that writes text about an image, with its processor and its tokenizer."""

    def __init__(self, folder: Path, dtype: Any = torch.float32) -> None:
        """Load a checkpoint. With the `dtype` "auto", the weights keep the precision that they were published in."""
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise ValueError(f"it is a {config.model_type} model, which writes no text about an image")
        self.network = pretrained(transformers.AutoModelForImageTextToText, folder, dtype=dtype)
        self.network.eval().requires_grad_(False)
        with quiet_loading():
            self._processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        self.tokenizer = self._processor.tokenizer
        self.tokenizer.padding_side = "left"  # so that all prompts end at one position
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # it would enlarge a meme into 17 tiles

    @property
    def chats(self) -> bool:
        """Tell whether the model has a chat template, and so can be asked a question."""
        return bool(getattr(self._processor, "chat_template", None))

    def prompt(self, text: str) -> str:
        """Render a user's turn of an image and this text, and the start of an answer that comes without thinking."""
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        options = {"add_generation_prompt": True, "tokenize": False}
        if "enable_thinking" in str(self._processor.chat_template):  # transformers warns of one that it does not use
            options["enable_thinking"] = False
        return str(self._processor.apply_chat_template([turn], **options))

    def inputs(self, images: Sequence[Array], prompts: Sequence[str] | None = None) -> dict[str, torch.Tensor]:
        """Return the network's input tensors for RGB arrays, with one rendered prompt for each if it takes prompts."""
        opened = [Image.fromarray(pixels) for pixels in images]
        if prompts is None:
            return dict(self._processor(images=opened, return_tensors="pt"))
        has_start = bool(self.tokenizer.bos_token) and prompts[0].startswith(self.tokenizer.bos_token)
        options = {"padding": True, "add_special_tokens": not has_start, "return_tensors": "pt"}
        inputs = self._processor(images=[[image] for image in opened], text=list(prompts), **options)
        return dict(inputs.to(self.network.dtype))


def as_data(text: str, tokenizer: Any) -> str:
    """Remove from a text the special tokens that would end a turn, start another, or stand for an image."""
    control = sorted({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()} - {""}, key=len, reverse=True)
    pattern = "|".join(re.escape(token) for token in control if not token.isspace())
    return " ".join(re.sub(pattern, " ", text).split())
