"""scikit-learn's own checks of an estimator."""

import numpy as np
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import check_estimator
from test_estimator import Ridge

from mvml_jax import Classifier

ONES_AND_TWOS = "It names its two classes 1 and 2. A label here is 1, 0 or NaN, and a 2 is more likely a mistake."
VALIDATION = "Repeating a row, unlike weighting it, changes which rows are held out for validation."
ONE_DIMENSION = "It wants one-dimensional predictions for a one-dimensional y. Ours have a column for each label."
WORDING = "The input is refused, but not in the words that it looks for."
EXPECTED_FAILURES = {
    "check_estimators_dtypes": ONES_AND_TWOS,
    "check_fit2d_1feature": ONES_AND_TWOS,
    "check_sample_weights_pandas_series": ONES_AND_TWOS,
    "check_sample_weights_not_an_array": ONES_AND_TWOS,
    "check_sample_weights_shape": ONES_AND_TWOS,
    "check_sample_weights_not_overwritten": ONES_AND_TWOS,
    "check_sample_weight_equivalence_on_dense_data": VALIDATION,
    "check_sample_weight_equivalence_on_sparse_data": VALIDATION,
    "check_all_zero_sample_weights_error": WORDING,
    "check_estimator_sparse_array": ONE_DIMENSION,
    "check_estimator_sparse_matrix": ONE_DIMENSION,
    "check_dtype_object": "It wants a TypeError for a cell that is no number. All bad input is an InputError.",
    "check_n_features_in_after_fitting": WORDING,
    "check_estimators_empty_data_messages": WORDING,
}


def test_only_the_declared_checks_fail():
    results = check_estimator(Classifier(Ridge()), expected_failed_checks=EXPECTED_FAILURES, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(EXPECTED_FAILURES)


def test_the_checks_with_ones_and_twos_pass_on_ones_and_zeros():
    class Renaming(Classifier):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, np.asarray(y) % 2, sample_weight=sample_weight)

    for name in (name for name, reason in EXPECTED_FAILURES.items() if reason == ONES_AND_TWOS):
        getattr(estimator_checks, name)("Classifier", Renaming(Ridge()))
