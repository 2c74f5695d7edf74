"""Text such as "abs(x - x_mean) < 3 * sig_x", evaluated with NumPy. Python never runs it."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ArgumentError, nearest
from .syntax import CONSTANTS, POWER_OR_XOR, AmbiguityError, has_name, parse

_LONGEST_TEXT = 2000
_DEEPEST = 200
# Whole numbers are exact, so their size must be bounded.
_MOST_BITS = 256
_FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("abs", "sqrt", "exp", "log", "log10", "floor", "sign", "isnan", "isfinite"),
        *("sin", "cos", "tan", "arctan", "arctan2", "hypot", "minimum", "maximum"),
    )
} | {"xor": np.bitwise_xor}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)
_MEMBERSHIP = (ast.In, ast.NotIn)
_HINT = "Use names, numbers, arithmetic, comparisons, and, or, not, and functions such as abs."


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > _LONGEST_TEXT:
            raise ArgumentError(f"An expression may have {_LONGEST_TEXT} characters at most.")
        if "#" in text:  # it would hide the rest
            raise self._refusal("it has a comment. Take that out.")
        try:
            self._tree = parse(text)
        except AmbiguityError as error:
            raise self._refusal(f"{error}.") from None
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise self._refusal(f"{cause}. {_HINT}") from None
        # In the order of their first use.
        self.names: list[str] = []
        self._check(self._tree, 0)

    @staticmethod
    def of_name(name: str) -> "Expression":
        """For a name that need not be one to Python, such as "position/x"."""
        expression = Expression("name")
        expression.text, expression.names, expression._tree = name, [name], ast.Name(name)
        return expression

    def _refusal(self, cause: str) -> ArgumentError:
        return ArgumentError(f"{self.text!r} cannot be used: {cause}")

    def _check(self, node: ast.expr, depth: int) -> None:
        """Raise for anything that is not on the list of what `_value` evaluates."""
        if depth > _DEEPEST:
            raise self._refusal("it is nested too deeply.")
        parts: list[ast.expr] = []
        match node:
            case ast.Constant(value=int() | float()):
                pass
            case ast.Name(id=name):
                if name not in (*CONSTANTS, *self.names):
                    self.names.append(name)
            case ast.BoolOp(values=parts):
                pass
            case ast.UnaryOp(operand=operand):
                parts = [operand]
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                parts = [left, right]
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn()], comparators=[
                ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items)
            ]):  # fmt: skip
                parts = [left, *items]
            case ast.Compare(left=left, ops=ops) if all(type(op) in _OPERATORS for op in ops):
                parts = [left, *node.comparators]
            case ast.Call(func=ast.Name(id=name), args=parts, keywords=[]):
                if name not in _FUNCTIONS:
                    raise self._refusal(
                        f"there is no function {name!r}; {nearest(name, _FUNCTIONS)}. For the "
                        "bunch's own statistics write x_mean, sig_x, x_min or x_max."
                    )
                if len(parts) != _FUNCTIONS[name].nin:
                    raise self._refusal(
                        f"{name} takes {_FUNCTIONS[name].nin}, not {len(parts)}, values."
                    )
            case _:
                raise self._refusal(f"{ast.unparse(node)!r} is not allowed. {_HINT}")
        for part in parts:
            self._check(part, depth + 1)

    @property
    def terms(self) -> list[str]:
        """The names that it adds up or subtracts, and whose unit it therefore has."""
        names, nodes = [], [self._tree]
        while nodes:
            match nodes.pop():
                case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
                    nodes += [left, right]
                case ast.Name(id=name):
                    names.append(name)
        return names

    def hangs_on_nan(self, values: Mapping[str, np.float64]) -> bool:
        """For a condition on single numbers: whether a comparison with NaN decides its result."""
        with np.errstate(all="ignore"):
            return self._verdict(self._tree, {**CONSTANTS, **values}) is None

    def _verdict(self, node: ast.expr, values: dict[str, Any]) -> bool | None:
        """In three-valued logic, where a comparison with NaN is None."""
        match node:
            case ast.BoolOp(op=op, values=parts):
                return _either(isinstance(op, ast.Or), [self._verdict(p, values) for p in parts])
            case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as op, right=right):
                verdicts = [self._verdict(part, values) for part in (left, right)]
                return _either(isinstance(op, ast.BitOr), verdicts)
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
                verdict = self._verdict(operand, values)
                return None if verdict is None else not verdict
        comparisons = (one for one in ast.walk(node) if isinstance(one, ast.Compare))
        terms = (term for one in comparisons for term in (one.left, *one.comparators))
        numbers = (self._value(one, values) for t in terms for one in getattr(t, "elts", [t]))
        return None if any(one != one for one in numbers) else bool(self._value(node, values))

    def evaluate(self, value_of: Callable[[str], Any]) -> Any:
        values = CONSTANTS | {name: _widened(value_of(name)) for name in self.names}
        try:
            with np.errstate(all="ignore"):
                return self._value(self._tree, values)
        except (TypeError, ArithmeticError, ValueError) as error:
            raise self._refusal(f"{str(error).partition(', and the inputs')[0]}.") from None

    def _value(self, node: ast.expr, values: dict[str, Any]) -> Any:
        def of(part: ast.expr) -> Any:
            return self._value(part, values)

        match node:
            case ast.Constant(value=number):
                return np.bool_(number) if isinstance(number, bool) else number
            case ast.Name(id=name):
                return values[name]
            case ast.BoolOp(op=op, values=parts):
                join = np.logical_and if isinstance(op, ast.And) else np.logical_or
                return functools.reduce(join, (_truth(of(part)) for part in parts))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return np.logical_not(_truth(of(operand)))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _arithmetic(ast.Mult(), -1, of(operand))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return ~_bits(of(operand))
            case ast.UnaryOp(operand=operand):
                return +of(operand)
            case ast.BinOp(left=left, op=ast.BitXor(), right=right):  # typed as ^
                base, exponent = of(left), of(right)
                for part, value in (left, base), (right, exponent):
                    if _kind(value) in "biu" and has_name([part]):
                        raise TypeError(f"^ is unclear on integers and comparisons. {POWER_OR_XOR}")
                return _arithmetic(ast.Pow(), base, exponent)
            case ast.BinOp(left=left, op=op, right=right):
                return _arithmetic(op, of(left), of(right))
            case ast.Compare(ops=[op], comparators=[listed]) if isinstance(op, _MEMBERSHIP):
                # One by one, since NumPy would make doubles of a list of large and small ids.
                left, items = of(node.left), map(of, vars(listed)["elts"])
                found = functools.reduce(np.logical_or, (left == one for one in items), np.False_)
                return found if isinstance(op, ast.In) else np.logical_not(found)
            case ast.Compare(ops=ops):
                terms = [of(part) for part in (node.left, *node.comparators)]
                pairs = zip(ops, terms, terms[1:], strict=False)
                links = (_OPERATORS[type(op)](low, high) for op, low, high in pairs)
                return functools.reduce(np.logical_and, links, np.True_)
            case ast.Call(func=ast.Name(id="xor"), args=[left, right]):
                return _arithmetic(ast.BitXor(), of(left), of(right))
            case _:
                assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
                return _FUNCTIONS[node.func.id](*map(of, node.args))


def _truth(value: Any) -> Any:
    if np.asarray(value).dtype != bool:
        raise TypeError("`and`, `or` and `not` take comparisons, and not numbers")
    return value


def _bits(value: Any) -> Any:
    if _kind(value) not in "biuO":
        raise TypeError("&, |, ~ and xor take comparisons or integers, and not real numbers")
    return value


def _either(deciding: bool, verdicts: list[bool | None]) -> bool | None:
    """One True decides an `or`, and one False an `and`."""
    return deciding if deciding in verdicts else None if None in verdicts else not deciding


def _kind(value: Any) -> str:
    return "i" if isinstance(value, int) else np.asarray(value).dtype.kind


def _widened(value: Any) -> Any:
    """NumPy would take the root of a byte in half precision."""
    is_narrow = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize < 8
    return value.astype(np.int64) if is_narrow else value


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    calculate, kinds = _OPERATORS[type(op)], {_kind(left), _kind(right)}
    if isinstance(op, _BITWISE):
        left, right = _bits(left), _bits(right)
        if kinds == {"b"}:
            return calculate(left, right)
    are_numbers = isinstance(left, int) and isinstance(right, int)
    if isinstance(op, ast.Pow) and not (are_numbers and right >= 0):
        return np.float_power(left, right)
    if isinstance(op, ast.Div) or not kinds <= set("biu"):
        return calculate(left, right)
    if isinstance(op, ast.Pow | ast.LShift):
        bits = right * left.bit_length() if isinstance(op, ast.Pow) else right
        if np.any(bits > _MOST_BITS):
            raise OverflowError("a whole number in it is too large")
    if are_numbers:
        return calculate(left, right)
    # As Python's integers, since NumPy's wrap round in silence.
    exact = np.asarray(calculate(*(np.asarray(one).astype(object) for one in (left, right))))
    for dtype in np.int64, np.uint64:
        if ((np.iinfo(dtype).min <= exact) & (exact <= np.iinfo(dtype).max)).all():
            return exact.astype(dtype)
    raise OverflowError("a whole number in it needs more than 64 bits. Multiply by 1.0 first")


class Condition:
    """It is tried out at once, so that a fault in the text does not wait for the first output."""

    def __init__(self, text: str) -> None:
        self._expression = Expression(text)
        self.text, self.names = " ".join(text.split()), self._expression.names
        if not self.names:
            raise ArgumentError(f"{text!r} names no column. Write one such as 'survival < 0.9'.")
        if self._result(dict.fromkeys(self.names, np.nan)).dtype != bool:
            raise ArgumentError(f"{text!r} is no comparison. Write one such as 'survival < 0.9'.")

    def holds(self, values: Mapping[str, float]) -> bool:
        return bool(self._result(values))

    def hangs_on_nan(self, values: Mapping[str, float]) -> bool:
        """Whether `holds` might say otherwise if each NaN that it compares were a number."""
        return self._expression.hangs_on_nan({n: np.float64(values[n]) for n in self.names})

    def _result(self, values: Mapping[str, float]) -> np.ndarray:
        # All as doubles: any value may turn NaN, and `1 / count` must not raise once that is 0.
        return np.asarray(self._expression.evaluate(lambda name: np.float64(values[name])))
