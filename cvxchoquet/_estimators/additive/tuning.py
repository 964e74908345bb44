"""The additive model's statistical settings: those that one would vary to improve its accuracy.

Guards against rounding error and the sizes of chunks stay in the modules that use them. The words
*mode*, *column*, *signal* and *stage* are defined in this folder's ``__init__.py``.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tuning:
    """The settings, grouped by the part of a fit that they affect."""

    # --- The prior of one feature's effect ---

    # The prior is a Brownian motion. Its time is a weighted mean of the feature's rank and value,
    # both scaled to [0, 1]. This is the weight of the rank.
    rank_fraction: float = 0.8
    # Once the feature's effect has been fitted, its total variation gets this weight in the time.
    # So the prior and the knots concentrate where the effect is steep.
    variation_fraction: float = 0.25
    # In interactions, the fitted effect also makes up this fraction of the prior variance.
    effect_fraction: float = 0.25
    # The prior variance of a missing value's effect. The difference between the effects at the two
    # ends of the feature's range has variance 1.
    missing_variance: float = 0.5
    # A feature is standardized as if its variance were at least this. Otherwise the effect of a
    # rare flag, level or missing value would hardly be shrunk, and could depend on a single row.
    # The effect of a continuous feature has a larger variance: 1/6 if the feature is uniform.
    min_feature_variance: float = 0.1
    # A rule on a feature's curvature adds a curve, with this fraction of its own one's variance.
    kink_variance_fraction: float = 0.25

    # --- The range of a linear term, outside which it is constant ---

    # The range leaves out this fraction of the rows at each end, so that an outlier, in training or
    # later, cannot move a prediction far.
    linear_tail: float = 0.025
    # It is then extended at each end by this fraction of its length.
    linear_margin: float = 0.25
    # Below this number of observations, the margin grows in inverse proportion to their number,
    # because a small sample covers less of the feature's true range.
    margin_observations: int = 80

    # --- Knots ---

    # The most knots on an axis, for tables of 1, 2, 3, 4 and 5 features.
    max_knots: tuple[int, ...] = (64, 32, 8, 6, 4)
    # An axis asks for this many knots, and one more for each of its modes that the table uses.
    base_knots: int = 10
    # That number is rounded up to one of these, so that tables can share their axes.
    knot_counts: tuple[int, ...] = (4, 6, 8, 12, 16, 24, 32, 48, 64)

    # --- The budget of columns, which all tables share ---
    #
    # A loss with derivatives gets up to `max_columns`. A loss without derivatives gets far fewer:
    # about 460 columns at 1,000 rows and 100 at 10,000 (160 if it is piecewise linear with one
    # kink, as the absolute loss is).

    # The part of the budget that does not depend on the number of observations.
    base_columns: int = 60
    # For a loss with derivatives, the columns that each observation adds to the budget.
    columns_per_observation: int = 3
    # For a loss with derivatives, the largest budget.
    max_columns: int = 1_200
    # The largest sum of the budgets of unordered classes, whose Hessian has all their columns.
    max_class_columns: int = 1_800
    # For a loss without derivatives, the limit on rows times added columns, because the solver may
    # need the whole design matrix.
    max_solver_entries: int = 400_000
    # For a loss with one kink, the solver needs only some of the rows. So one column may be added
    # for this many rows, even if that exceeds `max_solver_entries`.
    rows_per_kink_column: int = 100
    # The most columns that are added by that rule.
    max_kink_columns: int = 240
    # The most columns that the first stage with interactions adds, before it knows their variances.
    first_interaction_columns: int = 500
    # A column is left out unless its signal exceeds this.
    min_column_signal: float = 0.1
    # An interaction that the user has listed gets at least this many columns.
    min_listed_columns: int = 4

    # --- Empirical Bayes estimates of the prior variances ---

    # The variances are estimated on a sample of about this many distinct rows. Unlike a penalty's
    # weight, a prior variance does not depend on the number of rows.
    sample_rows: int = 20_000
    # A cluster of at most this many rows is sampled as a whole. The sample holds hundreds of such.
    max_whole_cluster_rows: int = 100
    # The number of updates in the first, second, third and each later stage.
    variance_updates: tuple[int, ...] = (6, 6, 6, 4)
    # An update moves the logarithms of a variance and of an exponent by these fractions of the way.
    variance_damping: float = 0.7
    exponent_damping: float = 0.4
    # Tables that are added without a score test start with equal variances, which sum to this
    # fraction of the noise variance.
    initial_variance_fraction: float = 0.3
    # If the rows on which an interaction's column varies are over this many times as noisy as the
    # others, its score is reduced accordingly. Otherwise a few outliers would get their own tables.
    max_relative_noise: float = 1.5
    # The least signal of a linear term or a listed interaction. A constraint may need such a term
    # even if the data show no effect.
    min_required_signal: float = 0.1

    # --- The hyperprior of the terms of one order ---

    # The candidates for the probability that a term of one feature has no effect. For interactions
    # it is 0: they are so correlated that each would seem dispensable. They are pruned instead.
    spike_probabilities: tuple[float, ...] = (0.0, 0.9, 0.99, 1.0)
    # For linear terms, the log prior odds against each of those but 0. Few rows cannot show which
    # of several correlated features matter, and it is safer to keep them all.
    linear_spike_penalty: float = 3.0
    # The candidates for the standard deviation of the log variances. Linear terms get the first.
    slab_widths: tuple[float, ...] = (0.5, 1.0, 2.0, 3.0)
    # The grid of exponents. With 1 a curve is a Brownian motion, and with 2 its integral.
    exponents: tuple[float, ...] = (0.4, 0.55, 0.75, 1.0, 1.4, 2.0)
    # The center of an order's exponents is log-normal, with this median and standard deviation.
    exponent: float = 0.85
    exponent_spread: float = 0.4
    # The standard deviation of the log exponents about that center.
    exponent_width: float = 0.2

    # --- The design effect of clusters ---

    # The design effect is taken to be 1 if the clusters' sizes bound it below this.
    min_design_effect: float = 1.1
    # It is estimated from at most this many clusters.
    design_effect_clusters: int = 1_000
    # If the clusters are cells, its logarithm is shrunk towards 0, which counts as this many
    # degrees of freedom. With few cells, correlation cannot be distinguished from lack of fit, and
    # a fit that interpolates them loses little accuracy.
    design_effect_pooling: float = 8.0

    # --- The search for interactions ---

    # All pairs among this many features, those with the largest effects, are added without a test.
    paired_features: int = 12
    # Other interactions are tested among the features with the largest effects: this many, or more
    # if they have at most `screened_entries` values in the sample.
    screened_features: int = 100
    screened_entries: int = 1_000_000
    # About the most pairs that are tested. Those with a feature of large effect come first.
    screened_pairs: int = 10_000
    # The number of each feature's leading modes that a score test uses.
    screen_modes: int = 4
    # The most knots of those modes.
    screen_knots: int = 12
    # The signals at which a score test evaluates the marginal likelihood.
    screen_signals: tuple[float, ...] = tuple(np.logspace(0, 5, 11).tolist())
    # A tested table is added only if it raises the log marginal likelihood by more than
    # min_gain + gain_per_log_test * log(number of tests).
    min_gain: float = 1.0
    gain_per_log_test: float = 0.6
    # The most tested pairs that the first stage with interactions adds.
    first_tested_pairs: int = 20
    # The most pairs that each later stage adds, and also the most larger tables.
    tables_per_stage: int = 4
    # The most later stages, unless more are needed to reach tables of k features.
    later_stages: int = 2
    # A larger table adds one feature to one of this many interactions with the largest effects.
    max_parents: int = 40

    # --- Unordered classes, whose priors are estimated from each class against the rest ---

    # A term's variance moves this fraction of the way to its mean over the classes.
    class_pooling: float = 0.5
    # It is then multiplied by this. One class against the rest is a nonlinear function of all the
    # logits, and a fit that cannot follow it understates their effects.
    class_variance_factor: float = 3.0
    # `min_column_signal` for such classes. It is lower, because the variances are raised later.
    min_class_column_signal: float = 0.02

    # --- Pruning ---

    # No interaction is kept unless all together raise the log marginal likelihood by this much.
    min_joint_gain: float = 5.0
    # An interaction with fewer degrees of freedom than this is dropped after the last stage.
    min_dof: float = 0.5
    # The same after earlier stages. It is lower, because correlated tables share an effect, and
    # those that remain can take it over in the next stage.
    min_stage_dof: float = 0.1


TUNING = Tuning()
