"""The grammar of ARFF, as Weka reads it: words, the header's attributes, and the cells of rows."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mvml_jax.data.readers.matrices.words import Words, blocks_of_lines, repeats
from mvml_jax.errors import InputError

MAX_HEADER = 2**25
"""The letters before @data."""

# A quoted word, or a comment. The % that ends a word such as 10% is left, where Weka would find the line broken.
_QUOTED_OR_COMMENT = re.compile(
    r"""'(?<![^\s,{}]')((?:[^'\\\n]|\\.)*+)'|"(?<![^\s,{}]")((?:[^"\\\n]|\\.)*+)"|%(?!(?<=\w%)(?:[,}]|$)).*""",
    re.MULTILINE,
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|.)")
_EMPTY_CELL = re.compile(r"(?:^|(?<=,))(?=[ \t]*(?:,|$))")
_QUOTE = "\x7f"
_KINDS = {"numeric": "number", "real": "number", "integer": "number", "string": "string", "date": "date"}


@dataclasses.dataclass(frozen=True)
class Attribute:
    """A "number", "nominal", "string" or "date". `values` are the nominal values, or else the date's format."""

    name: str
    kind: str
    values: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """The cells that some rows state, in which null is `?`, and each row's weight."""

    words: Words
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    sparse: bool


def parse(file: IO[str], path: Path) -> tuple[str, list[Attribute], Iterator[Cells]]:
    """The relation's name, the attributes, and the rows in blocks."""
    blocks = blocks_of_lines(file, path)
    statements: list[tuple[int, list[tuple[str, bool]]]] = []
    total = 0
    for text, line in blocks:
        found = re.search(r"(?im)^[ \t,]*@data(?![^\s,%])", text)
        header = text[: found.start()] if found else text
        if (total := total + len(header)) > MAX_HEADER:
            raise InputError(f"{path} has more than {MAX_HEADER:,} letters before @data. Check that it is ARFF.")
        words = _words(header, str(path), line)
        keywords = (words.first == ord("@")) & words.opens_line
        if len(words) and not statements and not keywords[0]:
            raise words.error(0, "an ARFF file begins with @relation, and a comment with %")
        for word, first, at, opens in zip(words.texts.to_pylist(), words.first, words.lines, keywords, strict=True):
            statements += [(at, [])] if opens else []
            statements[-1][1].append((word or "?" * (word is None), first != ord(_QUOTE)))
        if found:
            relation, attributes = _header(statements, path)
            rest = itertools.chain([(text[found.end() :], line + text.count("\n", 0, found.end()))], blocks)
            return relation, attributes, (_cells(*block, str(path), len(attributes)) for block in rest)
    raise InputError(f"{path} has no line @data. Check that it is an ARFF file, and is complete.")


def _words(text: str, source: str, line: int) -> Words:
    """Quoted words come without their quotes and escapes, braces stand alone, and a bare `?` is null."""
    quoted = []

    def set_aside(found: re.Match[str]) -> str:
        if found.lastindex is None:
            return ""
        quoted.append(_ESCAPE.sub(_unescaped, found[found.lastindex]))
        return f" {_QUOTE} "

    if _QUOTE in text:
        raise InputError(f"{source} holds control characters. Check that it is an ARFF file.")
    if "'" in text or '"' in text:
        text = _QUOTED_OR_COMMENT.sub(set_aside, text)
    elif "%" in text:
        text = _QUOTED_OR_COMMENT.sub("", text)
    words = Words.of(text.replace("{", " { ").replace("}", " } "), b",", source, line)
    words.refuse((words.first == ord("'")) | (words.first == ord('"')), "its quote is not closed")
    texts = words.texts
    if "?" in text:
        texts = pc.if_else(pc.equal(texts, "?"), None, texts)
    if quoted:
        texts = pc.replace_with_mask(texts, words.first == ord(_QUOTE), pa.array(quoted, pa.string()))
    return dataclasses.replace(words, texts=texts)


def _unescaped(found: re.Match[str]) -> str:
    code = found[1]
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    number = int(code[1:], 16) if code[0] == "u" else int(code, 8)
    return found[0] if 0xD800 <= number < 0xE000 else chr(number)


def _header(statements: list[tuple[int, list[tuple[str, bool]]]], path: Path) -> tuple[str, list[Attribute]]:
    """Each statement is its line, and its words with whether they were bare."""
    relation, attributes = "", []
    for line, words in statements:
        keyword, *rest = (word for word, _ in words)
        if keyword.lower() == "@relation":
            relation = " ".join(rest)
        elif keyword.lower() != "@attribute" or len(rest) < 2:
            raise InputError(f"{path} has {keyword!r} in line {line:,}. Write @attribute NAME TYPE there.")
        elif words[2] == ("{", True):
            if ("}", True) not in words:
                raise InputError(f"The values of {rest[0]!r} in line {line:,} of {path} do not end. Add the }}.")
            attributes.append(Attribute(rest[0], "nominal", tuple(rest[2 : words.index(("}", True)) - 1])))
        elif kind := _KINDS.get(re.split(r"[\[(]", rest[1])[0].lower()):
            attributes.append(Attribute(rest[0], kind, (" ".join(rest[2:]),) if kind == "date" else ()))
        else:
            raise InputError(
                f"{path} gives {rest[0]!r} the type {rest[1]!r} in line {line:,}. The types that can be read are "
                f"{', '.join(_KINDS)} and {{values}}; put a name with spaces in quotes."
            )
    if not attributes:
        raise InputError(f"{path} declares no attribute. Check that it is an ARFF file.")
    return relation, attributes


def _cells(text: str, line: int, source: str, width: int, empty_cells: bool = True) -> Cells:
    words = _words(text, source, line)
    opens_line = words.opens_line
    rows, starts = np.cumsum(opens_line) - 1, np.flatnonzero(opens_line)
    ends = np.append(starts[1:], len(words))[: len(starts)]
    opening, closing = words.first == ord("{"), words.first == ord("}")

    # A row's weight is one last word in braces.
    weighted = (ends - starts > 3) & opening[np.maximum(ends - 3, 0)] & closing[ends - 1]
    weights, is_weight = np.ones(len(starts)), np.zeros(len(words), bool)
    is_weight[ends[weighted] - 2] = True
    weights[weighted] = words[is_weight].numbers("A row's weight is written as {2}")
    ends = ends - 3 * weighted

    sparse = opening[starts]
    counts = ends - starts - 2 * sparse
    for row in np.flatnonzero(sparse & (~closing[ends - 1] | (counts % 2 == 1)))[:1]:
        raise words.error(ends[row] - 1, "a sparse row is pairs of an index and a value, within { and }")
    uneven = np.flatnonzero(~sparse & (counts != width))
    if len(uneven) and empty_cells:
        # Weka takes a run of commas for one. Other programs write nothing between them for a missing value.
        lines = text.split("\n")
        for at in words.lines[starts[uneven[counts[uneven] < width]]] - line:
            if "'" not in lines[at] and '"' not in lines[at]:
                lines[at] = _EMPTY_CELL.sub("?", lines[at])
        return _cells("\n".join(lines), line, source, width, empty_cells=False)
    for row in uneven[:1]:
        raise InputError(
            f"{source} has {counts[row]:,} values in line {words.lines[starts[row]]:,}, for {width:,} attributes. "
            "Write ? for a missing value, a point in decimals, and quotes round a value with spaces or commas."
        )

    columns = np.arange(len(words)) - (starts + sparse)[rows]
    inside = (columns >= 0) & (columns < counts[rows])
    words.refuse(inside & (opening | closing), "a value with a brace needs quotes")
    is_index = inside & sparse[rows] & (columns % 2 == 0)
    indices = words[is_index]
    numbers = indices.numbers("A sparse row is pairs of an index and a value")
    indices.refuse(~((numbers >= 0) & (numbers < width) & (numbers % 1 == 0)), f"indices run from 0 to {width - 1:,}")
    columns[np.flatnonzero(is_index) + 1] = numbers
    indices.refuse(repeats(rows[is_index], numbers), "the row has this index twice")
    is_value = inside & ~is_index
    return Cells(words[is_value], rows[is_value], columns[is_value], weights, bool(sparse[:1].any()))
