"""The additive model: a sum of tables (k-ary capacities), with a prior fitted by empirical Bayes.

A fit has five steps.

1. `features` gives each feature's effect a Gaussian prior, as a sum of modes.
2. `terms` multiplies modes to form the tables' bases, within a budget of columns.
3. `posterior` estimates each term's prior from the marginal likelihood and the `hyperprior`.
4. `stages` repeats steps 2 and 3: for the linear terms, then with tables of one feature, then with
   interactions. After each stage it prunes the interactions that have almost no effect.
5. `problem` declares the loss plus that prior's ridge as a convex problem, over the tables'
   `variables`. `rules` states `monotone` and the user's rules on them. Constraints and edits affect
   only this step.

`levels` handles the columns that have too many levels for these steps. `design` multiplies by the
design matrix of a long table without forming it, and `draws` gives the bootstrap's refits.

The statistical settings are in `tuning`. These modules share the following words.

mode
    A basis function of one feature, scaled by its prior standard deviation.
term
    A feature's linear effect (order 0), or a table of k features (order k).
exponent
    The power to which a table raises its modes' variances. A higher one is smoother.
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
