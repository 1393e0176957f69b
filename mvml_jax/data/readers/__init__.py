"""Files as Datasets. Each reader imports its library only when it is used."""

from typing import TYPE_CHECKING, Any

from mvml_jax.data.readers.options import Options
from mvml_jax.errors import InputError

if TYPE_CHECKING:
    from mvml_jax.data.dataset import Dataset
    from mvml_jax.data.schema import Layout


def load(source: Any = None, *, layout: "Layout | None" = None, reviewed: Any = None, **options: Any) -> "Dataset":
    """Read data. What the reader decided is in the Dataset's `notes`.

    Args:
        source: A table's file, a file of matrices, a data frame, the name of a public set, or "demo". It may be
            left out when `views` names a file for each view.
        layout: A fitted model's `layout_`. Only its features are read, as they were when it was fitted.
        reviewed: A batch of the audit with its verdicts filled in, as a file or a data frame, or a list of them.
        **options: The attributes of `Options`, which are the flags of the command line.
    """
    from mvml_jax.data.readers.sources import read

    try:
        data = read(source, Options.of(options), layout)
    except InputError as error:
        error.add_note("In Python, a flag is the keyword of load with the same name; see Options.")
        raise
    if reviewed is None:
        return data
    from mvml_jax.data.readers.verdicts import with_verdicts

    return with_verdicts(data, reviewed)
