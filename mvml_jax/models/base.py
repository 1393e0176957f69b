"""The interface that every method implements."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from flax import struct
from jaxtyping import Float

from mvml_jax.data.batch import Batch, batches
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError


def static(default: Any) -> Any:
    """A setting that shapes the compiled program: a size, a switch or a name."""
    return struct.field(pytree_node=False, default=default)


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """The outcome of one run.

    Attributes:
        run: The run that it came from.
        state: All that `predict` needs. To be saved, it must be nested dictionaries, with text keys,
            of numeric arrays that are not empty.
        thresholds: A label is predicted where its score is above this: one number, or one for each label.
        failure: Why the run has no usable state, or None.
        curve: One record for each epoch: its number, the loss's parts and the validation score.
        validation_scores: Held-out scores of the validation rows, on which settings are compared. A method that
            learned from those rows must give them, with NaN where it has none. By default they come from `predict`.
        notes: What the method chose or wants the user to know.
        held_out: If the fit yields them anyway, the scores of the learnable rows from fits without their groups,
            with NaN in the other rows.
    """

    run: Run
    state: Any
    thresholds: Any = 0.5
    failure: str | None = None
    curve: Sequence[dict[str, float]] = ()
    notes: Sequence[str] = ()
    validation_scores: Float[np.ndarray, "validation labels"] | None = None
    held_out: Float[np.ndarray, "rows labels"] | None = None


class Method(struct.PyTreeNode):
    """A frozen configuration that can fit and predict. Its fields are its settings.

    Real-valued settings are plain fields, and may differ between the runs of one `fit`; declare the others
    with `static`. Implement `predict`, and either `fit_one` or, to train runs together, `fit`.
    Raise `revision` when the method or its defaults change, so that a study does not reuse the older runs.
    With `takes_sparse`, `predict` gets each wide, sparse view as `SparseRows`.
    """

    revision: ClassVar[int] = 1
    takes_sparse: ClassVar[bool] = False

    @property
    def pure(self) -> bool:
        """Whether `predict` is JAX operations throughout, and so can be traced."""
        return False

    def check(self) -> None:
        """Raise InputError if a setting is out of range. Called before any work."""

    def fit(self, views: Views, runs: Sequence[Run]) -> Iterator[Fitted]:
        """Yield each run's outcome as it finishes, in any order. Only present rows of `views` may be read."""
        for run in runs:
            yield self.replace(**run.setting).fit_one(views, run)

    def fit_one(self, views: Views, run: Run) -> Fitted:
        """Fit one run. `self` already holds the run's setting."""
        raise NotImplementedError(f"{type(self).__name__} must implement fit_one or fit.")

    def predict(self, state: Any, batch: Batch) -> Float[Any, "rows labels"]:
        """Each label's probability. Rows must not affect each other, and rows with no view must be finite."""
        raise NotImplementedError(f"{type(self).__name__} must implement predict.")

    def scores(
        self, state: Any, views: Views, present: np.ndarray, rows: np.ndarray
    ) -> Float[np.ndarray, "rows labels"]:
        """`predict` over any number of rows, streamed in batches."""
        stream = batches(views, present, rows, self.takes_sparse)
        return np.concatenate([np.asarray(self.predict(state, batch))[:count] for count, batch in stream])

    def upgrade(self, state: Any, revision: int) -> Any:
        """A state that an earlier revision saved, in the form that `predict` takes now."""
        return state

    def held_out(self, views: Views, fitted: Fitted) -> Float[np.ndarray, "rows labels"]:
        """For every row of `views`, the scores of a fit that did not learn from its group.

        Unless the fit gave them, they take five further fits, each with a fifth of the groups held out.
        """
        if fitted.held_out is not None:
            scores = fitted.held_out.copy()
        else:
            scores = out_of_fold(self, fitted.run, lambda runs: [(views, runs)])
        if len(unseen := np.flatnonzero(np.isnan(scores[:, 0]))):
            scores[unseen] = self.scores(fitted.state, views, fitted.run.split.present, unseen)
        return scores

    def confidence(self, views: Views, fitted: Fitted) -> Float[np.ndarray, "rows labels"]:
        """For every row of `views`, the probability that each label is true.

        The evidence for an entry leaves out that entry and its group. By default it is the held-out score.
        """
        return self.held_out(views, fitted)


def out_of_fold(
    method: Method, run: Run, with_views: Callable[[list[Run]], Iterable[tuple[Views, list[Run]]]]
) -> Float[np.ndarray, "rows labels"]:
    """The scores of a run's training and validation rows from five further fits, with NaN in the other rows.

    `with_views` gives the runs of those fits back in groups, each with the views that it learns from.
    """
    from mvml_jax.data.protocols import out_of_fold_splits

    scores = np.full(run.split.labels.shape, np.nan, np.float32)
    inner = [dataclasses.replace(run, split=split) for split in out_of_fold_splits(run.split, run.seed)]
    left = {id(own.split) for own in inner}
    for views, runs in with_views(inner):
        for fold in method.fit(views, runs):
            left.discard(id(fold.run.split))
            if fold.failure:
                raise InputError(f"An out-of-fold fit failed: {fold.failure}")
            scores[fold.run.split.test] = method.scores(fold.state, views, run.split.present, fold.run.split.test)
    if left:
        raise InputError(f"{type(method).__name__}.fit left out {len(left)} of its runs. Yield one Fitted for each.")
    return scores
