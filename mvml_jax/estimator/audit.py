"""The labels most likely to be wrong, with the other labels of their rows that speak for or against them."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.dataset import Dataset

KINDS = {"false_positive": "1", "false_negative": "0", "likely_true": "unknown"}
_MOST_WITNESSES = 3
# A label is a witness when it moves the suspect's count this many standard deviations from what its rate predicts.
_DEVIATIONS = 2.0


def suspects(data: Dataset, confidence: Float[np.ndarray, "rows labels"], top: int | None = None) -> dict[str, Any]:
    """The audit's columns. Each kind of suspect is ranked on its own, the most doubtful first.

    Every given positive is listed. Of the zeros, and of the unknown entries, so is each one that is more likely
    true than not, and each row's likeliest. Entries that have a verdict, and trusted rows, are left out.
    `top` keeps the first few of each kind.
    """
    unchecked = ~data.verdicts.answered.mask(data.labels.shape)
    unchecked &= True if data.trusted is None else ~(data.trusted[:, None] & data.known)
    masks = [data.labels & unchecked, data.known & ~data.labels & unchecked, ~data.known & unchecked]
    found = []
    for given, mask in zip(KINDS.values(), masks, strict=True):
        if given != "1":
            likeliest = np.arange(mask.shape[1]) == np.where(mask, confidence, -1).argmax(axis=1)[:, None]
            mask = mask & (likeliest | (confidence > 0.5))
        rows, labels = np.nonzero(mask)
        order = np.argsort(confidence[rows, labels] * (1 if given == "1" else -1), kind="stable")[:top]
        found.append((rows[order], labels[order]))
    sizes = [len(rows) for rows, _ in found]
    rows, labels = (np.concatenate(parts) for parts in zip(*found, strict=True))
    speak_for, speak_against = _witnesses(data, rows, labels)
    return {
        "row": rows + 1,
        **({} if data.ids is None else {"id": data.ids[rows]}),
        "label": np.array(data.label_names, object)[labels],
        "given": np.repeat(list(KINDS.values()), sizes),
        "confidence": confidence[rows, labels],
        "suspect": np.repeat(list(KINDS), sizes),
        "rank": np.concatenate([np.arange(size) + 1 for size in sizes]),
        "for": speak_for,
        "against": speak_against,
    }


def _witnesses(data: Dataset, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, the row's positives beside which its label is more, and less, common in the other rows."""
    positives = sp.csr_array(data.labels, dtype=np.float32)
    known = data.counted
    sides: tuple[list[list[str]], ...] = tuple([[] for _ in rows] for _ in range(2))
    for label in np.unique(labels):
        entries = np.flatnonzero(labels == label)
        given, asked = data.labels[:, label], known[:, label]
        entry, witness = positives[rows[entries]].nonzero()
        row = rows[entries[entry]]
        together, occasions = (given @ positives)[witness] - given[row], (asked @ positives)[witness] - asked[row]
        rate = (given.sum() - given[row]) / np.maximum(asked.sum() - asked[row], 1)
        # The added 1 keeps a single meeting of two rare labels from counting as evidence.
        strength = (together - occasions * rate) / np.sqrt(occasions * rate * (1 - rate) + 1)
        telling = np.flatnonzero((abs(strength) >= _DEVIATIONS) & (witness != label))
        for at in telling[np.argsort(-abs(strength[telling]), kind="stable")].tolist():
            sides[int(strength[at] < 0)][entries[entry[at]]].append(data.label_names[witness[at]])
    speak_for, speak_against = (np.array(["; ".join(own[:_MOST_WITNESSES]) for own in side], object) for side in sides)
    return speak_for, speak_against
