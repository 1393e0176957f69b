"""Files of matrices: MATLAB, NumPy, ARFF and svmlight."""
