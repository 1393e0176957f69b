"""Pretrained networks, run through sentence-transformers and transformers. Their own code is never trusted."""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from mvml_jax.data.raw import RawView
from mvml_jax.encoders import images
from mvml_jax.errors import InputError

_TEXTS_PER_BATCH = 32
_IMAGES_PER_BATCH = 16
# These were trained on crops of several sizes, so they can see a whole image in its own shape.
_TAKE_ANY_SIZE = ("dinov2", "dinov2_with_registers")
_SIDE = 224


class TextModel:
    """A sentence-transformers model. For a plain language model, that library takes the mean over the tokens."""

    def __init__(self, name: str, revision: str | None) -> None:
        from sentence_transformers import SentenceTransformer

        self.network = SentenceTransformer(name, revision=revision, trust_remote_code=False, device="cpu").float()
        tokenizer = self.network.tokenizer
        if getattr(tokenizer, "pad_token", "") is None:
            tokenizer.pad_token = tokenizer.eos_token
        self.width = self.network.encode(["a"], show_progress_bar=False).shape[1]

    def embed(self, view: RawView, rows: list[int]) -> Iterator[tuple[list[int], np.ndarray]]:
        texts = view.values[rows].tolist()
        yield rows, self.network.encode(texts, batch_size=_TEXTS_PER_BATCH, show_progress_bar=False)


class ImageModel:
    """A vision model. A transformer gives its class token and its mean patch, and others their pooled output."""

    def __init__(self, name: str, revision: str | None) -> None:
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        self.processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
        self.network = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **options).eval()
        self.any_size = self.network.config.model_type in _TAKE_ANY_SIZE
        self.width = self._features([self._pixels(Image.new("RGB", (32, 32)))]).shape[1]

    def embed(self, view: RawView, rows: list[int]) -> Iterator[tuple[list[int], np.ndarray]]:
        prepared = ((row, self._pixels(images.read(view, row, 2 * _SIDE))) for row in rows)
        for _, alike in itertools.groupby(prepared, key=lambda pair: pair[1].shape):
            while batch := dict(itertools.islice(alike, _IMAGES_PER_BATCH)):
                yield list(batch), self._features(list(batch.values()))

    def _pixels(self, image: Image.Image) -> torch.Tensor:
        options = {}
        if self.any_size:
            image = image.resize(_fitted_size(image.size, self.network.config.patch_size), Image.Resampling.BICUBIC)
            options = {"do_resize": False, "do_center_crop": False}
        return self.processor(images=image, return_tensors="pt", **options)["pixel_values"][0]

    @torch.inference_mode()
    def _features(self, pixels: list[torch.Tensor]) -> np.ndarray:
        batch = torch.stack(pixels).to(self.network.device)
        if hasattr(self.network, "get_image_features"):
            return self.network.get_image_features(pixel_values=batch).pooler_output.cpu().numpy()
        output = self.network(pixel_values=batch)
        states = output.last_hidden_state
        if states.ndim == 4:
            pooled = getattr(output, "pooler_output", None)
            return (states.mean(dim=(2, 3)) if pooled is None else pooled.flatten(1)).cpu().numpy()
        first_patch = 1 + getattr(self.network.config, "num_register_tokens", 0)
        return torch.cat([states[:, 0], states[:, first_patch:].mean(dim=1)], dim=1).cpu().numpy()


@functools.lru_cache(maxsize=2)
def load(name: str, revision: str | None, kind: str) -> TextModel | ImageModel:
    """A model in the host's memory, where it stays for the next column or the next rows."""
    try:
        with _quietly():
            return (TextModel if kind == "text" else ImageModel)(name, revision)
    except Exception as error:  # The libraries raise errors of many types for a model that they cannot run.
        if "trust_remote_code" in str(error):
            raise InputError(f"{name} needs code of its own, which is never run. Choose another encoder.") from None
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"Cannot use {name} as an encoder of {kind}: {cause}. Choose a model for {kind}.") from error


@contextlib.contextmanager
def on_device(model: TextModel | ImageModel) -> Iterator[None]:
    """Hold the model on a GPU, if there is one, and then leave that memory to JAX."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        model.network.to(accelerator or "cpu")
        yield
    finally:
        model.network.to("cpu")
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """No reports on a model's unused heads, and no bars in a log file."""
    logging = transformers.utils.logging
    with contextlib.ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not sys.stderr.isatty():
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _fitted_size(size: tuple[int, int], patch: int) -> tuple[int, int]:
    """An image's own shape in whole patches, with the area of the crops that the model was trained on."""
    scale = _SIDE / math.sqrt(size[0] * size[1])
    width, height = (min(max(1, round(length * scale / patch)), 4 * _SIDE // patch) * patch for length in size)
    return width, height
