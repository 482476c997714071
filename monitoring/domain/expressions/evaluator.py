"""Evaluates expressions over a frame of cases.

True is 1, false is 0 and unknown is NaN. NaN propagates, except where the result does not depend on
it: `true or unknown` is true.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from monitoring.domain.categoricals import make_categorical, unify_levels
from monitoring.domain.errors import ConfigurationError
from monitoring.domain.expressions.parser import get_field_names, parse_expression

__all__ = ["evaluate_expression", "evaluate_on_columns", "get_field_names"]

ColumnValues = Any  # an array of floats or of dates, or a Categorical of text

_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class _EvaluationContext(NamedTuple):
    columns: Mapping[str, ColumnValues]
    row_count: int


def evaluate_expression(expression: str, frame: pd.DataFrame) -> pd.Series:
    """Return one value per row: float64 for numbers and booleans, categorical for text."""
    if unknown_fields := [name for name in get_field_names(expression) if name not in frame]:
        raise ConfigurationError(
            f"the expression {expression!r} reads {min(unknown_fields)}, which is not a field"
        )
    columns = {name: _convert_series(frame[name]) for name in get_field_names(expression)}
    return pd.Series(evaluate_on_columns(expression, columns, len(frame)), index=frame.index)


def evaluate_on_columns(
    expression: str, columns: Mapping[str, ColumnValues], row_count: int
) -> ColumnValues:
    """Evaluate `expression` over arrays. The result may alias one of `columns`."""
    try:
        with np.errstate(all="ignore"):
            return _evaluate_node(
                parse_expression(expression), _EvaluationContext(columns, row_count)
            )
    except TypeError, ValueError, OverflowError:
        raise ConfigurationError(
            f"the expression {expression!r} mixes numbers, text, dates or lists: "
            "check the types of its fields"
        ) from None


def _evaluate_node(node: ast.expr, context: _EvaluationContext) -> ColumnValues:
    match node:
        case ast.Name(name):
            return context.columns[name]
        case ast.Constant(constant):
            return _broadcast_constant(constant, context.row_count)
        case ast.UnaryOp(operator_node, operand):
            values = _coerce_to_numbers(_evaluate_node(operand, context))
            return (
                _propagate_missing(values == 0, values)
                if isinstance(operator_node, ast.Not)
                else -values
            )
        case ast.BinOp(left, operator_node, right):
            a = _coerce_to_numbers(_evaluate_node(left, context))
            b = _coerce_to_numbers(_evaluate_node(right, context))
            return _mask_non_finite(
                np.where(np.isnan(a + b), np.nan, _OPERATORS[type(operator_node)](a, b))
            )
        case ast.BoolOp(operator_node, operands):
            return _combine_booleans(
                [_evaluate_node(x, context) for x in operands], isinstance(operator_node, ast.Or)
            )
        case ast.Compare(left, operator_nodes, comparators):
            comparisons = zip(operator_nodes, pairwise([left, *comparators]), strict=True)
            return _combine_booleans(
                [
                    _evaluate_comparison(a, operator_node, b, context)
                    for operator_node, (a, b) in comparisons
                ],
                False,
            )
        case ast.IfExp(test, body, else_node):
            return _select_values(
                *(_evaluate_node(part, context) for part in (test, body, else_node))
            )
        case ast.Call(ast.Name(function), arguments):
            return _evaluate_call(function, arguments, context)
    raise TypeError


def _evaluate_call(
    function_name: str, arguments: list[ast.expr], context: _EvaluationContext
) -> ColumnValues:
    first_values = _evaluate_node(arguments[0], context)
    if function_name == "has":
        requested_levels = {ast.literal_eval(argument) for argument in arguments[1:]}
        return _map_levels(
            first_values, lambda level: not requested_levels.isdisjoint(level.split(";"))
        )
    if function_name == "band":
        edges = sorted(map(float, ast.literal_eval(arguments[1])))
        return _propagate_missing(
            np.searchsorted(edges, _coerce_to_numbers(first_values), side="right"), first_values
        )
    values = [first_values, *(_evaluate_node(argument, context) for argument in arguments[1:])]
    match function_name:
        case "missing":
            return _propagate_missing(pd.isna(first_values))
        case "coalesce":
            return reduce(lambda a, b: _select_values(_propagate_missing(pd.isna(a)), b, a), values)
        case "min" | "max":
            return reduce(
                np.minimum if function_name == "min" else np.maximum,
                map(_coerce_to_numbers, values),
            )
        case "days" | "minutes":
            end_times, start_times = (
                _coerce_to_dates(operand, "D" if function_name == "days" else "m")
                for operand in values
            )
            return _propagate_missing(
                (end_times - start_times).astype(np.int64), end_times, start_times
            )
        case "year":
            return _propagate_missing(
                _coerce_to_dates(first_values, "Y").astype(np.int64) + 1970, first_values
            )
        case "abs" | "log" | "exp" | "sqrt" | "floor":
            return _mask_non_finite(getattr(np, function_name)(_coerce_to_numbers(first_values)))
    raise TypeError


def _evaluate_comparison(
    left: ast.expr, operator_node: ast.cmpop, right: ast.expr, context: _EvaluationContext
) -> ColumnValues:
    left_values = _evaluate_node(left, context)
    if isinstance(operator_node, ast.In | ast.NotIn):
        if not isinstance(right, ast.List | ast.Tuple):
            raise TypeError
        is_member = _combine_booleans(
            [_evaluate_comparison(left, ast.Eq(), item, context) for item in right.elts], True
        )
        return is_member if isinstance(operator_node, ast.In) else 1 - is_member
    comparator = _OPERATORS[type(operator_node)]
    if isinstance(right, ast.Constant) and isinstance(right.value, str):
        if left_values.dtype.kind == "M":
            return _propagate_missing(
                comparator(left_values, np.datetime64(right.value)), left_values
            )
        return _map_levels(left_values, lambda level: comparator(level, right.value))
    right_values = _evaluate_node(right, context)
    if _is_text(left_values) and _is_text(right_values):
        left_values, right_values = unify_levels(
            _coerce_to_text(left_values), _coerce_to_text(right_values)
        )
    elif left_values.dtype.kind != "M":
        left_values = _coerce_to_numbers(left_values)
        right_values = _coerce_to_numbers(right_values)
    return _propagate_missing(comparator(left_values, right_values), left_values, right_values)


def _combine_booleans(operands: list[ColumnValues], short_circuit_value: bool) -> ColumnValues:
    """Return the three-valued `or` of `operands` if `short_circuit_value`, else their `and`."""
    operand_matrix = np.stack([_coerce_to_numbers(operand) for operand in operands])
    is_unknown = np.isnan(operand_matrix)
    is_decided = (((operand_matrix != 0) == short_circuit_value) & ~is_unknown).any(axis=0)
    return np.where(
        is_decided,
        short_circuit_value,
        np.where(is_unknown.any(axis=0), np.nan, not short_circuit_value),
    )


def _select_values(
    condition: ColumnValues, true_values: ColumnValues, false_values: ColumnValues
) -> ColumnValues:
    is_unknown = np.isnan(_coerce_to_numbers(condition))
    if _is_text(true_values) or _is_text(false_values):
        true_values, false_values = unify_levels(
            _coerce_to_text(true_values), _coerce_to_text(false_values)
        )
        codes = np.where(
            is_unknown, -1, np.where(condition != 0, true_values.codes, false_values.codes)
        )
        return pd.Categorical.from_codes(codes, dtype=true_values.dtype, validate=False)
    if "M" in (true_values.dtype.kind, false_values.dtype.kind):
        true_values = _coerce_to_dates(true_values, "s")
        false_values = _coerce_to_dates(false_values, "s")
    selected_values: ColumnValues = np.where(condition != 0, true_values, false_values)
    selected_values[is_unknown] = None
    return selected_values


def _convert_series(column: pd.Series) -> ColumnValues:
    if column.dtype.kind == "M":
        return column.to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.array if _is_text(column.array) else pd.Categorical(column)


def _broadcast_constant(constant: Any, row_count: int) -> ColumnValues:
    if isinstance(constant, str):
        return make_categorical(np.zeros(row_count, np.int8), [constant])
    return np.full(row_count, np.nan if constant is None else float(constant))


def _is_text(values: ColumnValues) -> bool:
    return isinstance(values, pd.Categorical)


def _coerce_to_text(values: ColumnValues) -> pd.Categorical:
    if _is_text(values):
        return values
    if not pd.isna(values).all():
        raise TypeError
    return make_categorical(np.full(len(values), -1), [])


def _coerce_to_numbers(values: ColumnValues) -> ColumnValues:
    if values.dtype.kind == "f":
        return values
    if not pd.isna(values).all():
        raise TypeError
    return np.full(len(values), np.nan)


def _coerce_to_dates(values: ColumnValues, unit: str) -> ColumnValues:
    if values.dtype.kind == "M":
        return values.astype(f"datetime64[{unit}]")
    if not pd.isna(values).all():
        raise TypeError
    return np.full(len(values), "NaT", f"datetime64[{unit}]")


def _map_levels(values: ColumnValues, predicate: Callable[[str], Any]) -> ColumnValues:
    text = _coerce_to_text(values)
    return np.array(
        [*(predicate(str(level)) for level in text.categories.tolist()), np.nan], float
    )[text.codes]


def _propagate_missing(values: ColumnValues, *operands: ColumnValues) -> ColumnValues:
    """Return `values` as floats, with NaN wherever one of `operands` is missing."""
    result = np.array(values, np.float64)
    for operand in operands:
        result[pd.isna(operand)] = np.nan
    return result


def _mask_non_finite(values: ColumnValues) -> ColumnValues:
    return np.where(np.isfinite(values), values, np.nan)
