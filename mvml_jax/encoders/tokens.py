"""Counts of the word and letter n-grams of texts in any script, found with array operations.

An n-gram is known by a hash of 48 bits, so that no text need be kept. Saved models hold these hashes: any change
to them, or to what counts as a word, changes that format.
"""

import dataclasses
import functools
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp
from jaxtyping import UInt64

MOST_LETTERS = 1_000_000
"""The start of a text that is read."""

FIRST_OF_LETTERS = np.uint64(2**47)
"""Hashes from here on are those of letter n-grams, and those below are of words and their pairs."""

_LONGEST_LETTER_RUN = 4
_BLOCK_LETTERS = 2**18
_ROW_BITS = np.uint64(16)
_SPACE, _IN_WORD, _ALONE = 0, 1, 2
# Thai to Myanmar, Khmer, kana and the Chinese characters are written without spaces between words.
_UNSPACED = ((0x0E00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF), (0x20000, 0x323AF))


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
    """How often each text holds each n-gram. Column `i` of `matrix` is the n-gram `hashes[i]`, and these ascend."""

    matrix: sp.csr_array
    hashes: UInt64[np.ndarray, " ngrams"]


def count(texts: Sequence[str | None]) -> Counts:
    """Count single words, pairs of words, and runs of one to four letters within a word and its two spaces.

    A punctuation mark, an emoji and a letter of a script without spaces each count as a word. Case is ignored,
    except in the letters of a text with no space, which may be a code such as SMILES.
    """
    parts = [_count_block(block) for block in _blocks(texts)]
    every = np.sort(np.concatenate([np.zeros(1, np.uint64), *(part.hashes for part in parts)]))
    hashes = every[_run_starts(every)]
    for part in parts:
        part.matrix.indices = np.searchsorted(hashes, part.hashes).astype(np.int32)[part.matrix.indices]
        part.matrix.resize((part.matrix.shape[0], len(hashes)))
    empty = sp.csr_array((0, len(hashes)), dtype=np.float32)
    return Counts(sp.vstack([empty, *(part.matrix for part in parts)], format="csr"), hashes)


def _blocks(texts: Sequence[str | None]) -> Iterator[list[list[str]]]:
    """The texts, cut at their spaces, in blocks that fit the processor's cache and the bits for a row's number."""
    block: list[list[str]] = []
    letters = 0
    for text in texts:
        start = (text or "")[:MOST_LETTERS]
        block.append(unicodedata.normalize("NFKC", start).split())
        letters += len(start) + 8
        if letters >= _BLOCK_LETTERS:
            yield block
            block, letters = [], 0
    if block:
        yield block


def _count_block(block: list[list[str]]) -> Counts:
    folded = [" ".join(pieces).casefold() for pieces in block]
    cased = [pieces[0] if len(pieces) == 1 else text for pieces, text in zip(block, folded, strict=True)]
    keys = [_keys(hashes, rows, 0) for hashes, rows in _words(*_letters(folded))]
    keys += [_keys(hashes, rows, 1) for hashes, rows in _letter_runs(*_letters(cased))]
    ordered = np.sort(np.concatenate(keys))
    firsts = _run_starts(ordered)
    times, distinct = np.diff(firsts, append=len(ordered)).astype(np.float32), ordered[firsts]
    hashes = distinct >> _ROW_BITS
    starts = _run_starts(hashes)
    columns = (times, distinct.astype(np.uint16).astype(np.int32), np.append(starts, len(hashes)).astype(np.int32))
    return Counts(sp.csc_array(columns, shape=(len(block), len(starts))).tocsr(), hashes[starts])


def _letters(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The code and the row of each letter, with a space before and after every text."""
    joined = "".join(f" {text} " for text in texts).encode("utf-32-le", "replace")
    rows = np.repeat(np.arange(len(texts), dtype=np.uint16), [len(text) + 2 for text in texts])
    return np.frombuffer(joined, "<u4"), rows


def _words(codes: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The hashes and rows of the words, and then of neighbouring pairs."""
    roles = np.zeros(codes.max() + 1, np.int8)
    roles[codes] = 1
    used = np.flatnonzero(roles)
    roles[used] = [_role(code) for code in used.tolist()]
    role = roles[codes]
    continues = (role == _IN_WORD) & (np.roll(role, 1) == _IN_WORD)
    starts = np.flatnonzero(~continues)
    offsets = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    is_word = role[starts] != _SPACE
    hashes = np.add.reduceat(_mixed(codes + (offsets.astype(np.uint64) << np.uint64(32))), starts)[is_word]
    rows = rows[starts[is_word]]
    yield hashes, rows
    together = rows[:-1] == rows[1:]
    yield _mixed(_mixed(hashes[:-1]) + hashes[1:])[together], rows[1:][together]


def _letter_runs(codes: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The hashes and rows of the runs of each length. A space may only begin or end a run."""
    solid = codes != ord(" ")
    hashes = _mixed(codes.astype(np.uint64))
    yield hashes[solid], rows[solid]
    for length in range(2, min(_LONGEST_LETTER_RUN, len(codes)) + 1):
        hashes = _mixed(hashes[:-1] + codes[length - 1 :])
        inner = [solid[at : at + len(hashes)] for at in range(1, length - 1)]
        valid = functools.reduce(np.logical_and, inner) if inner else solid[:-1] | solid[1:]
        yield hashes[valid], rows[: len(hashes)][valid]


@functools.cache
def _role(code: int) -> int:
    if code == ord(" "):
        return _SPACE
    unspaced = any(first <= code <= last for first, last in _UNSPACED)
    return _IN_WORD if unicodedata.category(chr(code))[0] in "LMN" and not unspaced else _ALONE


def _mixed(values: np.ndarray) -> np.ndarray:
    """A bijection of 64-bit numbers in which each bit affects all the others."""
    values = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(32)
    values *= np.uint64(0xD6E8FEB86659FD93)
    values ^= values >> np.uint64(32)
    return values


def _keys(hashes: np.ndarray, rows: np.ndarray, family: int) -> np.ndarray:
    """One number for each occurrence: a bit for the family, 47 of the hash and 16 for the row."""
    return (hashes & np.uint64(2**63 - 2**16)) | rows | np.uint64(family << 63)


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])
