"""Choquet-integral models, declared as CVXPY problems."""

from cvxchoquet import _pickles  # noqa: F401
from cvxchoquet._capacity.capacity import Capacity
from cvxchoquet._capacity.lattice import monotonicity_matrix, ridge_matrix
from cvxchoquet._decisions.elicitation import Elicitation
from cvxchoquet._decisions.results import Acceptabilities, Solution
from cvxchoquet._errors import (
    FitWarning,
    InfeasibleError,
    NotConvexError,
    SolverFailedError,
    TooLargeError,
    UnboundedError,
)
from cvxchoquet._estimators.additive.estimators import ChoquetGAMClassifier, ChoquetGAMRegressor
from cvxchoquet._estimators.integral.classifier import ChoquisticClassifier
from cvxchoquet._estimators.integral.fusion import FusionClassifier
from cvxchoquet._estimators.integral.regressors import ChoquetRegressor, FuzzyMeasureRegressor
from cvxchoquet._estimators.selection.bootstrap import Bootstrap, bootstrap
from cvxchoquet._estimators.selection.estimators import ChoquetRegressorCV, ChoquisticClassifierCV
from cvxchoquet._files import old_pickles as _old_pickles
from cvxchoquet._files.saving import load, save
from cvxchoquet._fitted.report import Report
from cvxchoquet._inspection.explanation import Explanation
from cvxchoquet._modeling.constraints import (
    belief,
    k_interactive,
    k_maxitive,
    k_tolerant,
    monotone,
    no_interaction,
    submodular,
    supermodular,
    symmetric,
)
from cvxchoquet._modeling.losses.base import Loss
from cvxchoquet._modeling.losses.built_in import (
    GammaLoss,
    HuberLoss,
    PoissonLoss,
    QuantileLoss,
    TweedieLoss,
)
from cvxchoquet._modeling.losses.terms import (
    absolute_error,
    logistic_loss,
    ranking_loss,
    softmax_loss,
    squared_error,
)
from cvxchoquet._modeling.penalties import distance, gain_lasso, group_lasso, lasso, ridge
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.problem import Problem

__version__ = "0.1.0"

__all__ = [
    "Acceptabilities",
    "Bootstrap",
    "Capacity",
    "CapacityVariable",
    "ChoquetGAMClassifier",
    "ChoquetGAMRegressor",
    "ChoquetRegressor",
    "ChoquetRegressorCV",
    "ChoquisticClassifier",
    "ChoquisticClassifierCV",
    "Elicitation",
    "Explanation",
    "FitWarning",
    "FusionClassifier",
    "FuzzyMeasureRegressor",
    "GammaLoss",
    "HuberLoss",
    "InfeasibleError",
    "Loss",
    "NotConvexError",
    "PoissonLoss",
    "Problem",
    "QuantileLoss",
    "Report",
    "Solution",
    "SolverFailedError",
    "TooLargeError",
    "TweedieLoss",
    "UnboundedError",
    "absolute_error",
    "belief",
    "bootstrap",
    "distance",
    "gain_lasso",
    "group_lasso",
    "k_interactive",
    "k_maxitive",
    "k_tolerant",
    "lasso",
    "load",
    "logistic_loss",
    "monotone",
    "monotonicity_matrix",
    "no_interaction",
    "ranking_loss",
    "ridge",
    "ridge_matrix",
    "save",
    "softmax_loss",
    "squared_error",
    "submodular",
    "supermodular",
    "symmetric",
]

for _name in __all__:  # pickles then name no private module
    globals()[_name].__module__ = __name__
_old_pickles.register()
