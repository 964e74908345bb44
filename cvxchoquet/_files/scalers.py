"""A fitted scaler as JSON."""

from typing import Any

import numpy as np

from cvxchoquet._capacity.criteria import Criteria
from cvxchoquet._estimators.scaling import Scaler
from cvxchoquet._input.fields import Fields, plain_name
from cvxchoquet._input.table_schema import Schema
from cvxchoquet._input.types import Floats

# A mean of categories' codes may lie this far outside their range.
_ROUNDING = 1e-6


def write_scaler(scaler: Scaler) -> list[dict[str, Any]]:
    features = []
    for position, name in enumerate(scaler.criteria.names):
        feature = {
            "name": plain_name(name),
            "direction": int(scaler.directions[position]),
            "center": float(scaler.center[position]),
            "width": float(scaler.width[position]),
        }
        if name in scaler.categories:
            feature["categories"] = [plain_name(label) for label in scaler.categories[name]]
        if scaler.knots:
            values, ranks = scaler.knots[position]
            feature |= {"knots": values.tolist(), "ranks": ranks.tolist()}
        features.append(feature)
    return features


def read_scaler(fitted: Fields, schema: Schema) -> Scaler:
    features, categories = fitted.children("features"), schema.categories
    criteria = Criteria(schema.criteria)
    for feature in features:
        if feature.number("direction") not in (1, -1):
            raise feature.fault("direction", "must be 1 or -1")
        if feature.number("width") <= 0:
            raise feature.fault("width", "must be positive")
    directions, center, width = (
        np.array([feature.number(key) for feature in features])
        for key in ("direction", "center", "width")
    )
    quantile = any("knots" in feature or "ranks" in feature for feature in features)
    knots = [_read_knots(feature) for feature in features] if quantile else []
    for position, name in enumerate(criteria.names):
        # Among words, numbers may have been read as they are, and not as places in the order.
        if name in categories and len({isinstance(c, str) for c in categories[name]}) < 2:
            codes = directions[position] * (knots[position][0] if knots else center[position])
            if np.min(codes) < -_ROUNDING or np.max(codes) > len(categories[name]) - 1 + _ROUNDING:
                raise features[position].fault(
                    "categories", "do not fit the feature's direction, center or knots"
                )
    return Scaler(criteria, schema, directions.astype(np.int64), center, width, knots)


def _read_knots(feature: Fields) -> tuple[Floats, Floats]:
    values = feature.numbers("knots")
    ranks = feature.numbers("ranks", values.size)
    if not values.size or (np.diff(values) <= 0).any() or (np.diff(ranks) < 0).any():
        raise feature.fault("knots", "and ranks must ascend")
    if ranks[0] < 0 or ranks[-1] > 1:
        raise feature.fault("ranks", "must lie between 0 and 1")
    return values, ranks
