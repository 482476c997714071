"""Parses expressions: a subset of Python's syntax that is never passed to `eval`."""

import ast
from functools import lru_cache

from monitoring.domain.errors import ConfigurationError

MAX_LENGTH = 4000
MAX_DEPTH = 100
MAX_ARGUMENTS = 100

# The minimum and maximum argument count of each function.
FUNCTION_ARITIES = {
    **dict.fromkeys(("missing", "abs", "log", "exp", "sqrt", "floor", "year", "field"), (1, 1)),
    **dict.fromkeys(("days", "minutes", "band"), (2, 2)),
    **dict.fromkeys(("coalesce", "min", "max", "has"), (2, MAX_ARGUMENTS)),
}
_ALLOWED_NODE_TYPES = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Call, ast.IfExp),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)


@lru_cache(maxsize=1024)
def parse_expression(expression: str) -> ast.expr:
    """Return the validated AST of `expression`, with `field("x")` replaced by the name `x`."""
    if len(expression) > MAX_LENGTH:
        raise ConfigurationError(
            f"an expression is over {MAX_LENGTH} characters: split it into fields"
        )
    try:
        tree = ast.parse(f"({expression}\n)", mode="eval").body
        _validate_node(tree, depth=0)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it is too deeply nested"
        raise ConfigurationError(f"cannot read the expression {expression!r}: {reason}") from None
    transformed_tree: ast.expr = _FieldCallTransformer().visit(tree)
    return transformed_tree


@lru_cache(maxsize=1024)
def get_field_names(expression: str) -> frozenset[str]:
    """Return the names of the fields that `expression` reads."""
    nodes = list(ast.walk(parse_expression(expression)))
    function_nodes = {node.func for node in nodes if isinstance(node, ast.Call)}
    return frozenset(
        node.id for node in nodes if isinstance(node, ast.Name) and node not in function_nodes
    )


def get_compared_levels(expression: str) -> set[tuple[str, str]]:
    """Return (field name, string) for each comparison of a field with a string literal."""
    pairs = set()
    for node in ast.walk(parse_expression(expression)):
        match node:
            case (
                ast.Compare(left=ast.Name(name), comparators=others)
                | ast.Call(func=ast.Name("has"), args=[ast.Name(name), *others])
            ):
                for comparator in others:
                    for item in getattr(comparator, "elts", [comparator]):
                        if isinstance(item, ast.Constant) and isinstance(item.value, str):
                            pairs.add((name, item.value))
    return pairs


def _validate_node(node: ast.AST, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if not isinstance(node, _ALLOWED_NODE_TYPES):
        raise SyntaxError('it uses a form that is not allowed; write odd names as field("name")')
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", "")
        if name not in FUNCTION_ARITIES:
            raise SyntaxError(f"the only functions are {', '.join(sorted(FUNCTION_ARITIES))}")
        min_arguments, max_arguments = FUNCTION_ARITIES[name]
        if not min_arguments <= len(node.args) <= max_arguments:
            raise SyntaxError(f"{name} has the wrong number of arguments")
    for child in ast.iter_child_nodes(node):
        _validate_node(child, depth + 1)


class _FieldCallTransformer(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name("field"), args=[ast.Constant(str(name))]):
                return ast.Name(name, ast.Load())
        return self.generic_visit(node)
