"""A file's variables, each read when it is first asked for, so that an unused one costs and blocks nothing."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mvml_jax.errors import InputError, unreadable


@dataclasses.dataclass(frozen=True)
class Unusable:
    """Stands for a variable that cannot be read. `reason` is the whole message for someone who needs it."""

    reason: str


class Variables(Mapping[str, Any]):
    """Matrices, sparse matrices, texts, lists of these, or Unusable."""

    def __init__(self, readers: Mapping[str, Callable[[], Any]]) -> None:
        self.readers = dict(readers)
        self._read: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = self.readers[name]()
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self.readers

    def __iter__(self) -> Iterator[str]:
        return iter(self.readers)

    def __len__(self) -> int:
        return len(self.readers)


def deferred(path: Path, name: str, kind: str, read: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A reader of one variable, which gives Unusable if that fails."""

    def reader() -> Any:
        try:
            with unreadable(f"{name} in {path}", kind):
                return read(*arguments)
        except InputError as error:
            return Unusable(str(error))

    return reader


def usable(value: Any) -> Any:
    """`value`, unless it could not be read."""
    if isinstance(value, Unusable):
        raise InputError(value.reason)
    return value
