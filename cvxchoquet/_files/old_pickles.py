"""Opens the pickles of the first two releases. No other module knows of them.

Those pickles name the modules of their time, and hold each object's attributes as they then were.
"""

import sys
from types import ModuleType
from typing import Any

from cvxchoquet._decisions.elicitation import Elicitation

_MODULES = """
    _capacity.basis _capacity.by_formula _capacity.capacity _capacity.criteria _capacity.grid
    _capacity.lattice _capacity.neighbours _capacity.operators _capacity.subsets _cvxpy.atoms
    _decisions.elicitation _decisions.labelled _decisions.problem _decisions.results
    _decisions.statements _decisions.table _estimators.additive.estimators
    _estimators.additive.tables _estimators.bootstrap _estimators.classifier _estimators.coverage
    _estimators.explaining _estimators.explaining.document _estimators.explaining.explanation
    _estimators.integral_problem _estimators.regressors _estimators.scaling _estimators.selection
    _estimators.unsaved _files.saving _input.columns _input.raw_schema _input.schema
    _modeling.hints _modeling.labelled _modeling.losses _modeling.losses.terms _modeling.quadratic
    _modeling.symbolic _solving.named _solving.report _solving.sampling
"""


def register() -> None:
    """Make the old modules answer to their old names."""
    for path in _MODULES.split():
        module = sys.modules.setdefault(f"cvxchoquet.{path}", ModuleType(f"cvxchoquet.{path}"))
        vars(module)["__getattr__"] = _find
    setattr(Elicitation, "__setstate__", _upgrade_elicitation)  # noqa: B010


def _find(name: str) -> Any:
    """The class or function of this name, wherever it now is."""
    for path, module in list(sys.modules.items()):
        if path.partition(".")[0] == "cvxchoquet" and callable(found := vars(module).get(name)):
            return found
    raise AttributeError(name)


def _upgrade_elicitation(elicitation: Elicitation, state: dict[str, Any]) -> None:
    vars(state["problem"]).setdefault("_dominates", state["_table"].dominates)
    vars(state["problem"]).setdefault("_exported", None)
    vars(elicitation).update(state)
