"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import check_estimator
from test_estimator import Ridge

from mvml_jax import Classifier

ONES_AND_TWOS = "Its labels are 1 and 2, as it takes us for no classifier before `fit`. Ours are 0, 1 and NaN."
ONE_DIMENSION = "It wants one-dimensional predictions for a one-dimensional y. Ours have a column for each label."
WORDING = "The input is refused, but not in the words that it looks for."
EXPECTED_FAILURES = {
    "check_estimators_dtypes": ONES_AND_TWOS,
    "check_fit2d_1feature": ONES_AND_TWOS,
    "check_estimator_sparse_array": ONE_DIMENSION,
    "check_estimator_sparse_matrix": ONE_DIMENSION,
    "check_dtype_object": "It wants a TypeError for a cell that is no number. All bad input is an InputError.",
    "check_n_features_in_after_fitting": WORDING,
    "check_estimators_empty_data_messages": WORDING,
}


def test_only_the_declared_checks_fail():
    results = check_estimator(Classifier(Ridge()), expected_failed_checks=EXPECTED_FAILURES, on_skip=None)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(EXPECTED_FAILURES)
