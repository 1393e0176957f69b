"""Embeddings from a Hugging Face model or a local folder. PyTorch is loaded only for what the cache lacks."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mvml_jax.data.raw import RawView
from mvml_jax.encoders.cache import Cache
from mvml_jax.errors import InputError

_LIBRARIES = ("torch", "transformers", "sentence_transformers", "PIL")
# Part of the cache's key. Saved models depend on how inputs are prepared and pooled, too.
_RECIPE = 2
_ROWS_PER_WRITE = 512
_SECONDS_BETWEEN_LINES = 30

_CHECKED: weakref.WeakKeyDictionary[RawView, dict[int, tuple[int, int]]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A model for "text" or "image". Its revision is a commit on the Hub, or a hash of a folder's files."""

    model: str
    revision: str
    kind: str

    @classmethod
    def named(cls, model: str, kind: str) -> "Pretrained":
        """The present revision of a folder, or else of a model on the Hub."""
        _require_libraries(model)
        if kind not in ("text", "image"):
            raise InputError(f"{model} encodes text or images. Name its column with --text or --image.")
        if (folder := Path(model).expanduser()).is_dir():
            return cls(str(folder.resolve()), _folder_revision(folder), kind)
        return cls(model, _hub_revision(model), kind)

    def check(self, view: RawView) -> None:
        """Raise InputError for what would stop `apply`, before any long work."""
        _require_libraries(self.model)
        if self.kind == "image":
            known = self._cache().read(list(_first_rows(view)))
            _image_sizes(view, [row for key, row in _first_rows(view).items() if key not in known])

    def apply(self, view: RawView) -> np.ndarray:
        cache, first_rows = self._cache(), _first_rows(view)
        # The empty key holds zeros, for the missing rows. It also tells the width where every row is missing.
        vectors = cache.read([b"", *first_rows])
        rows = [row for key, row in first_rows.items() if key not in vectors]
        if rows or b"" not in vectors:
            vectors |= self._computed(view, rows, cache)
        return np.array([vectors[key] for key in view.digests], np.float32).reshape(-1, len(vectors[b""]))

    def _cache(self) -> Cache:
        return Cache(f"{_RECIPE} {self.kind} {self.revision}")

    def _computed(self, view: RawView, rows: list[int], cache: Cache) -> dict[bytes, np.ndarray]:
        from mvml_jax.encoders import torch_models

        # Rows of like size share a batch.
        if self.kind == "image":
            sizes = _image_sizes(view, rows)
            rows = sorted(rows, key=lambda row: (sizes[row][0] / sizes[row][1], sizes[row]))
        else:
            rows = sorted(rows, key=lambda row: -len(view.values[row]))
        model = torch_models.load(*self._source(view), self.kind)
        vectors = {b"": np.zeros(model.width, np.float32)}
        cache.write(vectors)
        progress = _progress(f"Encoding {view.column} with {self.model}", len(rows))
        with progress as advance, torch_models.on_device(model):
            for start in range(0, len(rows), _ROWS_PER_WRITE):
                new: dict[bytes, np.ndarray] = {}
                for batch, found in model.embed(view, rows[start : start + _ROWS_PER_WRITE]):
                    if not np.isfinite(found).all():
                        raise InputError(f"{self.model} gives numbers that are not finite. Choose another encoder.")
                    new |= {view.digests[row]: vector for row, vector in zip(batch, found, strict=True)}
                    advance(len(batch))
                cache.write(new)
                vectors |= new
        return vectors

    def _source(self, view: RawView) -> tuple[str, str | None]:
        """The name and commit to load. A folder that has moved may be named again, as the view's encoder."""
        if not self.revision.startswith("sha256:"):
            return self.model, self.revision
        for name in (view.encoder, self.model):
            folder = Path(name).expanduser() if isinstance(name, str) else None
            if folder and folder.is_dir() and _folder_revision(folder) == self.revision:
                return str(folder), None
        raise InputError(
            f"The model was fitted with the encoder in {self.model}, which is gone or has changed. "
            f"Put it back, name its new place with --encoder={view.column}=FOLDER, or fit again."
        )


@contextlib.contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """A function that counts rows: in a bar on a terminal, and elsewhere in a line now and then."""
    done, said, watched = 0, time.monotonic(), sys.stderr.isatty()

    def advance(rows: int) -> None:
        nonlocal done, said
        done += rows
        bar.update(rows)
        if not watched and time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            print(f"{title}: {done:,} of {total:,} rows.", file=sys.stderr)

    with tqdm(desc=title, total=total, unit=" rows", leave=False, disable=not watched) as bar:
        yield advance


def _first_rows(view: RawView) -> dict[bytes, int]:
    """The first row with each content."""
    rows: dict[bytes, int] = {}
    for row, key in enumerate(view.digests):
        if key:
            rows.setdefault(key, row)
    return rows


def _image_sizes(view: RawView, rows: list[int]) -> dict[int, tuple[int, int]]:
    from mvml_jax.encoders import images

    sizes = _CHECKED.setdefault(view, {})
    sizes |= {row: images.checked_size(view, row) for row in rows if row not in sizes}
    return sizes


def _require_libraries(model: str) -> None:
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise InputError(f"The encoder {model} needs PyTorch and more. Run: pip install 'mvml_jax[pretrained]'")


@functools.cache
def _hub_revision(model: str) -> str:
    """The commit of a model's main branch, or the one last downloaded if the Hub cannot be reached."""
    from huggingface_hub import errors, hf_hub_download

    cause: Exception | None = None
    for name in ("config.json", "modules.json"):
        try:
            return Path(hf_hub_download(model, name)).parent.name
        except (OSError, ValueError, errors.EntryNotFoundError) as error:
            cause = cause or error
    raise InputError(
        f"The encoder {model} is no folder, and could not be had from Hugging Face ({type(cause).__name__}). "
        "Check its name, which is like sentence-transformers/all-MiniLM-L6-v2, and the connection."
    ) from cause


def _folder_revision(folder: Path) -> str:
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    if not {"config.json", "modules.json"} & set(names):
        raise InputError(f"{folder} holds no model: it has no config.json. Give a folder that save_pretrained wrote.")
    digest = hashlib.sha256()
    for name in names:
        if not any(part.startswith(".") for part in name.split("/")):
            status = (folder / name).stat()
            digest.update(os.fsencode(name) + _file_digest(folder / name, status.st_size, status.st_mtime_ns))
    return f"sha256:{digest.hexdigest()}"


@functools.cache
def _file_digest(path: Path, size: int, changed: int) -> bytes:
    """The size and the time only tell a changed file from the one that was hashed before."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
