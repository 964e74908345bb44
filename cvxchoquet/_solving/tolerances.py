"""The tolerances that a successful solve guarantees, as stated in docs/failures.md."""

# The largest relative duality gap of a returned solution.
GAP_TOLERANCE = 1e-6
# The relative gap and scaled violation that refinement aims for, to leave a margin.
TARGET_ACCURACY = 1e-7
# A gap is divided by at least this fraction of min(1, the change that the variables can make to
# the objective). So where they can change it by 1 or more, an error of 1e-7 is always accepted.
MIN_GAP_SCALE = 0.1

# The largest absolute violation of a constraint, apart from the three allowances below.
CONSTRAINT_TOLERANCE = 1e-6
# The further violation allowed to a polyhedral constraint, relative to its largest number.
LINEAR_CONSTRAINT_RTOL = 1e-14
# The further violation allowed to any other constraint, relative to its largest number.
NONLINEAR_CONSTRAINT_RTOL = 1e-8
# The further violation allowed where a large weight inside a constraint amplifies the rounding
# error of the variables, relative to the constraint's sides.
AMPLIFIED_ROUNDING_RTOL = 1e-4
# The largest change of a variable when feasibility is restored, relative to the variable's size.
MAX_REPAIR = 1e-4

# The largest ratio of a loss's total weight to its total with outlying weights capped. Beyond it,
# a sum in double precision keeps only about three digits of the other rows.
MAX_WEIGHT_RATIO = 1e12
