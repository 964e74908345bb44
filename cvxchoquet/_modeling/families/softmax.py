"""The family of unordered classes."""

import numpy as np

from cvxchoquet._fitted.links import Softmax
from cvxchoquet._input.labels import Classes
from cvxchoquet._input.types import Floats, Ints
from cvxchoquet._modeling.families.base import Family, LossTerm, ScalarFamily, TrainingPredictor
from cvxchoquet._modeling.families.ordinal import OrdinalFamily, check_two_classes
from cvxchoquet._modeling.losses.softmax import softmax_term


class SoftmaxFamily(Family):
    """The multinomial logit. Each class that occurs has an output, and `y` holds their numbers."""

    y: Ints
    is_smooth, has_kink = True, False

    def __init__(self, classes: Classes, positions: Floats, weights: Floats | None) -> None:
        check_two_classes(positions)
        present, self.y = np.unique(positions.astype(np.int64), return_inverse=True)
        self._link, self.weights, self.variables = Softmax.of(classes.labels, present), weights, {}

    def term(self, predictor: TrainingPredictor) -> LossTerm:
        return LossTerm(softmax_term(predictor(None), self.y, self.weights))

    def link(self) -> Softmax:
        return self._link

    def by_output(self) -> list[ScalarFamily]:
        """Each class against the rest."""
        flags = Classes(np.array([False, True]), np.arange(2), [])
        outputs = range(self._link.grades.size)
        return [OrdinalFamily(flags, 1.0 * (self.y == c), self.weights) for c in outputs]
