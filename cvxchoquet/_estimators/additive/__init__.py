"""The additive model: a sum of tables (k-ary capacities), with a prior fitted by empirical Bayes.

A fit has five steps.

1. `features` gives each feature's effect a Gaussian prior, as a sum of modes.
2. `terms` multiplies modes to form the tables' bases, within a budget of columns.
3. `posterior` estimates the prior variance of each term from the marginal likelihood.
4. `stages` repeats steps 2 and 3: for the linear terms, then with tables of one feature, then with
   interactions. It averages the stages' variances into one prior.
5. `problem` declares the loss plus that prior's ridge as a convex problem, with the constraints
   from `monotonicity`. Constraints and edits affect only this step.

The statistical settings are in `tuning`. These modules share the following words.

mode
    A basis function of one feature, scaled by its prior standard deviation.
term
    A feature's linear effect (order 0), or a table of k features (order k), with its own variance.
column
    A product of one mode from each of a term's features. It is a column of the design matrix.
effect
    The sum of the terms at a row, which is the linear predictor without its offsets.
offsets
    The unpenalized parameters: the intercept, and the cutpoints of an ordinal model.
signal
    A prior variance divided by the sampling variance with which the data would estimate the same
    quantity. It is a signal-to-noise ratio.
stage
    One set of terms, with the variances that were estimated for it.
"""
