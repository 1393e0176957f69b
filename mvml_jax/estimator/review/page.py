"""A batch as one page that needs no server and no other file."""

import base64
import hashlib
import io
import secrets

import jinja2

from mvml_jax import outputs
from mvml_jax.data.raw import RawView
from mvml_jax.estimator.review.batch import Batch

_SAVED = ("row", "id", "label", "given", "key")
_IMAGE_SIDE = 640


def render(batch: Batch, name: str) -> str:
    """The page, whose Save button writes the file `name`. Users' text enters it only as JSON, and is never markup."""
    columns, images, positives = batch.columns(), batch.images, batch.positives()
    saved = [own for own in _SAVED if own in columns]
    entries = [
        {
            **{own: str(columns[own][at]) for own in saved},
            "cells": [outputs.as_text(str(columns[own][at])) for own in saved],
            "positives": positives[at],
            "shown": [
                {"name": own, "image": _embedded(images[own], batch.rows[at])}
                if own in images
                else {"name": own, "text": cells[at]}
                for own, cells in batch.shown.items()
                if cells[at]
            ],
        }
        for at in range(len(batch.rows))
    ]
    content = {
        "entries": entries,
        "header": saved,
        "file": name,
        "summary": batch.summary(),
        "store": "mvml-review-" + hashlib.sha256("".join(columns["key"]).encode()).hexdigest()[:16],
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return templates.get_template("page.html").render(content=content, nonce=secrets.token_hex(16))


def _embedded(view: RawView, row: int) -> str:
    """An image, upright and small, as a data URL."""
    from mvml_jax.encoders import images

    image, packed = images.read(view, row, _IMAGE_SIDE), io.BytesIO()
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    image.save(packed, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()
