"""The scikit-learn estimator."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from mvml_jax import metrics, paths
from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.readers.verdicts import with_verdicts
from mvml_jax.data.schema import Layout
from mvml_jax.encoders.pretrained import Pretrained
from mvml_jax.errors import InputError
from mvml_jax.estimator import arguments, audit, explanations, fitting, provenance, storage
from mvml_jax.estimator.model import Model
from mvml_jax.estimator.recoding import original_labels
from mvml_jax.estimator.review import batch as review_batch
from mvml_jax.models import registry
from mvml_jax.models.base import Method
from mvml_jax.models.decisions import Objective

if TYPE_CHECKING:
    import pandas as pd

_SETTING = "settings__"


class Classifier(BaseEstimator):
    """A multi-label classifier for data with missing views, unknown labels and false labels.

    Args:
        method: A method's name, a `Method`, or any object with `fit` and `predict_proba`.
        candidates: Whether the positive labels may be false.
        random_state: Seeds the choice of validation rows and the training.
        views: How one wide `X` divides into views: a list, or a dictionary by name, of each view's columns
            (positions, a slice or, for a DataFrame, names and patterns), or of their widths.
        settings: The method's settings, such as `{"hidden": 256}`. Searches reach them as `settings__hidden`.
        text: A DataFrame's columns of free text.
        image: Its columns of images' paths.
        encoders: For some columns, a Hugging Face name, a folder, a scikit-learn transformer or a function.
        objective: What the thresholds aim at, on held-out scores: "micro_f1", "macro_f1", or a level for every
            label, such as "recall=0.9" or "precision=0.9". By default the method chooses them.
        duplicates: Whether rows that repeat each other are held out together, "grouped", or are "independent".
        allow_copies: Whether a feature may be a copy of a label.

    Attributes:
        label_names_: The labels' names, in the order of the scores' columns.
        thresholds_: `predict` gives 1 where a label's score is above its threshold. You may set them, as one
            number, one for each label, or a dictionary of some labels by name, and `save` keeps them.
        layout_: The views and columns that were fitted on. `mvml_jax.load` reads new files by it.
        feature_names_in_: The names of the columns that were fitted on, if they had names.
        notes_: What the method chose or wants you to know.
    """

    _model: Model
    _training: fitting.Training | None

    def __init__(
        self,
        method: Any = "auto",
        *,
        candidates: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        views: Any = None,
        settings: Mapping[str, Any] | None = None,
        text: str | Sequence[str] | None = None,
        image: str | Sequence[str] | None = None,
        encoders: Mapping[str, Any] | None = None,
        objective: str | None = None,
        duplicates: str = "grouped",
        allow_copies: bool = False,
    ) -> None:
        self.method = method
        self.candidates = candidates
        self.random_state = random_state
        self.views = views
        self.settings = settings
        self.text = text
        self.image = image
        self.encoders = encoders
        self.objective = objective
        self.duplicates = duplicates
        self.allow_copies = allow_copies

    def fit(
        self, X: Any, y: Any = None, groups: Any = None, *, sample_weight: Any = None, reviewed: Any = None
    ) -> Self:
        """Fit on all rows. Some are held out to choose thresholds and when to stop.

        Args:
            X: A matrix or DataFrame, a list or dictionary with one for each view, or a whole Dataset.
                A row of NaN is a missing view; any other NaN is an empty cell.
            y: A matrix of 1, 0, and NaN for unknown, or each row's list of labels.
            groups: Rows with one value here are held out together.
            sample_weight: How much each row counts.
            reviewed: Filled batches, as for `review`. The fit learns from the corrected entries too.
        """
        method, objective = registry.create(self.method, self.settings), Objective.parse(self.objective)
        stated = {
            name: getattr(self, name) for name in ("views", "candidates", "allow_copies", "text", "image", "encoders")
        }
        data = arguments.training_data(X, original_labels(y), groups=groups, weights=sample_weight, **stated)
        data = data if reviewed is None else with_verdicts(data, reviewed)
        seed = self.random_state
        seed = seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1)
        training = fitting.fit(data, method, fitting.training_run(data, int(seed), self.duplicates), objective)
        self._adopt(training.model, training, {})
        if len(columns := getattr(X, "column_names", getattr(X, "columns", ()))):
            self._name_features(list(columns))
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows labels"]:
        """Each label's probability. `X` is as in `fit`; a view that every row lacks may be None."""
        encoded = self._encoded(X)
        return self._model.scores(encoded)

    def predict(self, X: Any) -> Int[np.ndarray, "rows labels"]:
        """1 where a label's probability is above its threshold, and otherwise 0."""
        return (self.predict_proba(X) > self.thresholds_).astype(int)

    def unfamiliar(self, X: Any) -> Bool[np.ndarray, " rows"]:
        """Which rows are unlike any in training: most of their features lie far outside its range."""
        encoded = self._encoded(X)
        return self._model.unfamiliar(encoded)

    def encode(self, X: Any) -> tuple[tuple[np.ndarray, ...], Bool[np.ndarray, "rows views"]]:
        """The arguments of `predict_encoded`: a dense float32 matrix for each view, and which views each row has."""
        data = self._encoded(X)
        batch = gather(data.views, data.present, np.arange(len(data)))
        return batch.views, batch.present

    def predict_encoded(self, views: Sequence[Any], present: Bool[Any, "rows views"]) -> Float[Any, "rows labels"]:
        """`predict_proba` as a pure function of arrays, for `jax.jit` and `jax.export`. A missing view is zeros."""
        check_is_fitted(self)
        model = self._model
        return model.rules.apply(model.method.predict(model.device_state, Batch(tuple(views), present)))

    def score(self, X: Any, y: Any = None) -> float:
        """Average precision over the known labels: within each row or, for a single label, over the rows.

        If no label is known to be false, the unknown ones count as false.
        """
        scores = self.predict_proba(X)
        if y is None and isinstance(X, Dataset):
            given = X
        else:
            given = Dataset.from_arrays(scores, arguments.scored_labels(X, y, self.label_names_))
        if given.labels.shape != scores.shape:
            raise InputError(f"The model has {scores.shape[1]} labels, but {given.labels.shape[1]} were given.")
        known = given.counted
        metric = metrics.average_precision if scores.shape[1] > 1 else metrics.mean_average_precision
        return float(metric(scores, given.labels, where=known))

    @property
    def thresholds_(self) -> Float[np.ndarray, " labels"]:
        check_is_fitted(self)
        return self._model.thresholds

    @thresholds_.setter
    def thresholds_(self, values: Any) -> None:
        check_is_fitted(self)
        self._model = dataclasses.replace(self._model, thresholds=self._model.checked_thresholds(values))

    @property
    def held_out_proba_(self) -> Float[np.ndarray, "rows labels"]:
        """Each training row's scores, from fits without its group. Unless the fit gave them, they take five more."""
        check_is_fitted(self)
        return self._model.rules.apply(
            self._kept["held_out"] if "held_out" in self._kept else self._checked_training().held_out
        )

    @property
    def label_confidence_(self) -> Float[np.ndarray, "rows labels"]:
        """For each training row, the probability that each label is true. It is computed on first use."""
        return self._checked_training().confidence

    def audit(self, top: int | None = None, *, batch: int | None = None) -> "pd.DataFrame":
        """The training labels most likely to be wrong, as `mvml audit` lists them: the `top` of each kind.

        With `batch`, it is one list of so many entries, with an empty `verdict` to fill in for `review`. Its `attrs`
        hold the errors that probably remain, as `remaining`, and their 90% `interval`.
        """
        import pandas as pd

        training = self._checked_training()
        if batch is None:
            return pd.DataFrame(audit.suspects(training.data, training.confidence, top))
        if top is not None:
            raise InputError("Give top or batch, not both.")
        return review_batch.Batch.of(training, batch).frame()

    def review(self, batch: Any) -> Self:
        """Learn from verdicts, with no refit. Later batches, scores and thresholds follow them.

        `batch` is a frame or a file from `audit`, or a list of them. A `verdict` is 1 if the label is true, 0 if it
        is false, and NaN if there is none. It replaces an earlier verdict on its entry.
        """
        training = self._checked_training()
        training = training.with_data(with_verdicts(training.data, batch))
        training = dataclasses.replace(training, model=self._model).reviewed(Objective.parse(self.objective))
        self._model, self._training = training.model, training
        return self

    def explain(self, X: Any, *, top: int = 10, each_row: bool = False, training: Any = None) -> "pd.DataFrame":
        """The views, columns and words that matter for each label, as `mvml explain` lists them.

        Args:
            X: New rows, or the training rows, of which a second fit holds some out.
            top: How many of each kind to keep for a label.
            each_row: Explain each row's own prediction, and add the training rows most like it. One row implies it.
            training: The training rows, for a loaded model, if `X` does not hold them.
        """
        import pandas as pd

        saved, data = self._saved(), arguments.new_data(X, self.layout_)
        given = None if training is None else arguments.new_data(training, self.layout_)
        known = self._training or explanations.training_among(saved, data, given)
        if each_row or len(data) == 1:
            return pd.DataFrame(explanations.for_each(self._model, data, np.arange(len(data)), known, top))
        columns, note = explanations.overall(saved, data, known, top)
        table = pd.DataFrame(columns)
        table.attrs["note"] = note
        return table

    def save(self, path: paths.Name) -> None:
        """Write the model to a folder, for `load` and `mvml predict`. An earlier model there is replaced."""
        check_is_fitted(self)
        model = dataclasses.replace(
            self._model,
            thresholds=self._model.checked_thresholds(self.thresholds_),
            label_names=tuple(map(str, self.label_names_)),
            notes=tuple(self.notes_),
        )
        storage.save(dataclasses.replace(self._saved(), model=model), path)

    @classmethod
    def load(cls, path: paths.Name, method: Method | None = None, *, data: Any = None) -> Self:
        """Open a saved model. For one of your own Method, pass an instance of it as `method`.

        To `audit` and `review`, it needs the `X` that it was fitted on as `data`.
        """
        saved = storage.load(path, method, training=True)
        model = saved.model
        name = registry.name_of(model.method) if method is None else method
        fresh = cls(name, settings=registry.settings_of(model.method), **_reading(model), **saved.parameters)
        if data is None:
            return fresh._adopt(model, None, saved.training)
        return fresh._adopt(model, provenance.resumed(saved, arguments.new_data(data, model.layout)), {})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        settings = self.settings if deep and isinstance(self.settings, Mapping) else {}
        return super().get_params(deep) | {_SETTING + name: value for name, value in settings.items()}

    def set_params(self, **params: Any) -> Self:
        changed = {name.removeprefix(_SETTING): params.pop(name) for name in list(params) if name.startswith(_SETTING)}
        super().set_params(**params)
        if changed:
            self.settings = {**(self.settings or {}), **changed}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # Given `cv=5` and a classifier, scikit-learn inspects the labels to stratify them, and refuses NaN.
        # It asks before fitting, and scorers ask after, so this is the one answer that suits both.
        tags.estimator_type = "classifier" if self.__sklearn_is_fitted__() else None
        tags.classifier_tags = ClassifierTags(multi_class=False, multi_label=True)
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _adopt(self, fitted: Model, training: fitting.Training | None, kept: Mapping[str, np.ndarray]) -> Self:
        self._model, self._training, self._kept = fitted, training, kept
        self.layout_: Layout = fitted.layout
        self.label_names_, self.notes_ = fitted.label_names, fitted.notes
        self.classes_ = np.tile([0, 1], (len(fitted.label_names), 1))
        self.n_features_in_ = fitted.layout.total_width
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if all(view.columns for view in fitted.layout.views):
            self._name_features(list({column.name: None for view in fitted.layout.views for column in view.columns}))
        return self

    def _encoded(self, X: Any) -> Dataset:
        check_is_fitted(self)
        return self._model.encoded(arguments.new_data(X, self.layout_))

    def _name_features(self, names: list[Any]) -> None:
        self.n_features_in_ = len(names)
        self.feature_names_in_: np.ndarray = np.array(names, object)
        if not all(isinstance(name, str) for name in names):
            del self.feature_names_in_

    def _saved(self) -> storage.Saved:
        check_is_fitted(self)
        seed = int(self.random_state) if isinstance(self.random_state, int | np.integer) else None
        parameters = storage.parameters(
            self._training.data if self._training else self, seed, self.objective, self.duplicates
        )
        return storage.Saved(self._model, parameters, provenance.kept(self._training) if self._training else self._kept)

    def _checked_training(self) -> fitting.Training:
        check_is_fitted(self)
        if self._training is None:
            raise NotFittedError(
                "A saved model does not keep its training rows, which this needs. Load it with data=X."
            )
        return self._training


def _reading(model: Model) -> dict[str, Any]:
    """The parameters with which a Classifier reads its `X` as this model did, so that a loaded one can be cloned."""
    layout, plain = model.layout, [view for view in model.layout.views if not view.kind]
    found: dict[str, Any] = {
        kind: list({view.columns[0].name: None for view in layout.views if view.kind == kind})
        for kind in ("text", "image")
    }
    found["encoders"] = {
        layout.views[at].columns[0].name: first.model
        for at, (first, *_) in model.encoding.steps.items()
        if isinstance(first, Pretrained)
    }
    if layout.wide:
        found["views"] = {view.name: list(view.positions) for view in plain}
    elif any(view.positions for view in plain):
        found["views"] = {view.name: [column.name for column in view.columns] for view in plain}
    return {name: value for name, value in found.items() if value}
