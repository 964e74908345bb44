"""The scikit-learn estimators, their selection and their files."""
