"""From text to a syntax tree. It is Python's grammar, but for `^`, `&`, `|` and `~`.

`^` binds as `**` does, and is an `ast.BitXor` in the tree only so that the two can be told apart.
`&`, `|` and `~` work on comparisons where those stand beside them, and otherwise on bits. Text that
can be read in two ways is refused. The spellings of C and SQL, and pasted signs, become Python's.
"""

import ast
import functools
import itertools
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

CONSTANTS = {"pi": math.pi}
POWER_OR_XOR = "Write ** for a power, or xor(a, b) for an exclusive or"
# A tab is left nowhere else in the text, so it marks the powers that were typed as `^`.
_CARET = "**\t"
_SPELLINGS = {
    r"(?<!&)&&(?!&)|\b(AND|And)\b": " and ",
    r"(?<!\|)\|\|(?!\|)|\b(OR|Or)\b": " or ",
    r"\b(NOT|Not)\b": " not ",
    r"\bIN\b": " in ",
    "[\N{MINUS SIGN}\N{EN DASH}]": "-",
    "\N{LESS-THAN OR EQUAL TO}": "<=",
    "\N{GREATER-THAN OR EQUAL TO}": ">=",
    "\N{NOT EQUAL TO}": "!=",
}
_AND_OR = (ast.BitAnd, ast.BitOr)
_TWO_READINGS = (
    "its & or | could join comparisons or work on bits. Add parentheses, as in "
    "(id & 1) == 0 or (a > 3) & (a < 5)"
)


class AmbiguityError(Exception):
    """The text can be read in two ways. The message says how to write each."""


def parse(text: str) -> ast.expr:
    """Raises what `ast.parse` does, or `AmbiguityError`. Which nodes are allowed is not checked."""
    for typed, meant in _SPELLINGS.items():
        text = re.sub(typed, meant, text)
    source = _Source(text, _CARET)
    tree: ast.expr = _Reader(source).visit(source.tree)
    return tree


def with_explicit_bit_operators(text: str) -> str:
    """Rewrite a filter that release 0.2 has stored, so that it keeps the same particles.

    There, `^` was an exclusive or, `&`, `|` and `~` bound tighter than any comparison, and `in`
    took any list.

    Parameters
    ----------
    text : str
        A filter as 0.2 read it.

    Returns
    -------
    str
        The same filter for today's reader. It is `text` itself if that still means the same, or
        if it was no expression in 0.2 either.

    Examples
    --------
    >>> with_explicit_bit_operators("id ^ 1 > 4 & id < 9")
    'xor(id, 1) > (4 & id) < 9'
    >>> with_explicit_bit_operators("id & 1 == 0")
    'id & 1 == 0'
    """
    try:
        source = _Source(text, "^")
        with suppress(AmbiguityError):
            if "^" not in text and ast.dump(parse(text)) == ast.dump(source.tree):
                return text
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text
    insertions: list[tuple[int, str]] = []

    def enclose(node: ast.expr, opening: str) -> None:
        is_after_word = source.code[: node.col_offset][-1:].isalpha()
        insertions.append((node.col_offset, " " * is_after_word + opening))
        insertions.append((node.end_col_offset or 0, ")"))

    for node in ast.walk(source.tree):  # outer nodes first, as their brackets must be
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            enclose(node, "xor(")
        elif isinstance(node, ast.Compare):
            for term in node.left, *node.comparators:
                is_inverted = term is node.left and source.leading_tilde(term) is not None
                if is_inverted or source.is_bare(term, _AND_OR):
                    enclose(term, "(")
            if (ends := _interval_in(node)) is not None:  # a third item makes it a plain list
                again = with_explicit_bit_operators(ast.unparse(ends[0]))
                insertions.append((node.comparators[0].col_offset + 1, f"{again}, "))
    code = source.code
    insertions.sort(key=lambda one: one[0])
    for at, addition in reversed(insertions):
        code = code[:at] + addition.encode() + code[at:]
    return re.sub(r" ?\^ ?", ", ", code.decode())


class _Source:
    """Python's tree forgets parentheses, so they are looked up in the text."""

    def __init__(self, text: str, caret: str) -> None:
        # As bytes, which is what the tree's offsets count.
        self.code = " ".join(text.split()).replace("^", caret).encode()
        self.tree = ast.parse(self.code.decode(), mode="eval").body

    def is_enclosed(self, operand: ast.expr) -> bool:
        before, after = self.code[: operand.col_offset], self.code[operand.end_col_offset :]
        return before.rstrip().endswith(b"(") and after.lstrip().startswith(b")")

    def is_bare(self, operand: ast.expr, operators: tuple[type, ...]) -> bool:
        is_such = isinstance(operand, ast.BinOp) and isinstance(operand.op, operators)
        return is_such and not self.is_enclosed(operand)

    def leading_tilde(self, term: ast.expr) -> ast.UnaryOp | None:
        """The `~` with which a term begins, unless it is in parentheses."""
        while isinstance(term, ast.BinOp) and not self.is_enclosed(term):
            term = term.left
        if isinstance(term, ast.UnaryOp) and isinstance(term.op, ast.Invert):
            return None if self.is_enclosed(term) else term
        return None


class _Chain(NamedTuple):
    """Operands, with a comparison operator, `&` or `|` between each two."""

    operands: list[ast.expr]
    operators: list[ast.AST]

    def split(self, cuts: Sequence[int]) -> list["_Chain"]:
        """At the operators with these positions."""
        bounds = itertools.pairwise([-1, *cuts, len(self.operators)])
        return [
            _Chain(self.operands[low + 1 : high + 1], self.operators[low + 1 : high])
            for low, high in bounds
        ]

    def positions_of(self, kind: type | tuple[type, ...]) -> list[int]:
        return [at for at, one in enumerate(self.operators) if isinstance(one, kind)]

    def tree(self) -> ast.expr:
        """Of a chain without comparison operators. `&` binds tighter than `|`."""
        groups = (one.operands for one in self.split(self.positions_of(ast.BitOr)))
        return _joined([_joined(group, ast.BitAnd()) for group in groups], ast.BitOr())


class _Reader(ast.NodeTransformer):
    def __init__(self, source: _Source) -> None:
        self._source = source
        # What `&` or `|` has joined without any parentheses.
        self._joins: list[ast.expr] = []

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if b"*\t" in self._source.code[node.left.end_col_offset : node.right.col_offset]:
            node.op = ast.BitXor()
        self.generic_visit(node)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.And):
            self._refuse_joins(node.values, (ast.BitOr,), "`and` and |")
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            self._refuse_joins([node.operand], _AND_OR, "`not` and & or |")
        return node

    def _refuse_joins(self, parts: list[ast.expr], operators: tuple[type, ...], both: str) -> None:
        """Python and pandas disagree on which of the two binds tighter."""
        if any(one in self._joins and self._source.is_bare(one, operators) for one in parts):
            raise AmbiguityError(f"it mixes {both}. Add parentheses, or use only and, or, not")

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        chain = _Chain([], [])
        self._flatten(node.left, chain)
        for operator, term in zip(node.ops, node.comparators, strict=True):
            chain.operators.append(operator)
            self._flatten(term, chain)
        cuts = _joining_operators(chain)
        parts = [self._comparison(part, is_joined=bool(cuts)) for part in chain.split(cuts)]
        whole = _Chain(parts, [chain.operators[at] for at in cuts]).tree()
        if cuts:
            self._joins.append(whole)
        return ast.copy_location(whole, node)

    def _flatten(self, term: ast.expr, chain: _Chain) -> None:
        if isinstance(term, ast.BinOp) and self._source.is_bare(term, _AND_OR):
            self._flatten(term.left, chain)
            chain.operators.append(term.op)
            self._flatten(term.right, chain)
        else:
            chain.operands.append(term)

    def _comparison(self, chain: _Chain, is_joined: bool) -> ast.expr:
        operators = [one for one in chain.operators if isinstance(one, ast.cmpop)]
        if not operators:
            if chain.operators or not (_is_truth(chain.operands[0]) or has_name(chain.operands)):
                raise AmbiguityError(_TWO_READINGS)
            return chain.operands[0]
        terms = chain.split(chain.positions_of(ast.cmpop))
        # As in `id == 1 | 2`, which is hardly meant as `id == 3`.
        is_whole_before_its_end = (
            terms[-1].operators
            and has_name(terms[-2].operands)
            and not has_name(terms[-1].operands[:1])
        )
        if is_whole_before_its_end or (is_joined and any(map(_is_truth, chain.operands))):
            raise AmbiguityError(_TWO_READINGS)
        for before, middle in itertools.pairwise(terms[:-1]):
            self._refuse_joining_caret(before.operands[-1], middle.operands[0])
        left, *others = (term.tree() for term in terms)
        comparison = ast.Compare(left, operators, others)
        if _interval_in(comparison) is not None:
            raise AmbiguityError(
                "`in` tests for the listed values, and not for an interval. Write a < x < b, or "
                "x == a or x == b"
            )
        return comparison if terms[0].operators else self._with_negation(comparison)

    def _refuse_joining_caret(self, before: ast.expr, middle: ast.expr) -> None:
        """As in `x > 0 ^ y > 0`."""
        parts = [middle]
        while parts:
            part = parts.pop()
            if isinstance(part, ast.UnaryOp) and not self._source.is_enclosed(part):
                parts.append(part.operand)
            elif isinstance(part, ast.BinOp) and not self._source.is_enclosed(part):
                could_join = has_name([part.right]) and has_name([before, part.left])
                if isinstance(part.op, ast.BitXor) and could_join:
                    raise AmbiguityError(f"its ^ stands between two comparisons. {POWER_OR_XOR}")
                parts += [part.left, part.right]

    def _with_negation(self, comparison: ast.Compare) -> ast.expr:
        """`~a > 3` negates the comparison, unless the term goes on to work on bits."""
        tilde = self._source.leading_tilde(comparison.left)
        is_shifted = self._source.is_bare(comparison.left, (ast.LShift, ast.RShift))
        if tilde is None or is_shifted or _is_truth(tilde.operand):
            return comparison
        comparison.left = _without(tilde, comparison.left)
        return ast.UnaryOp(ast.Not(), self._with_negation(comparison))


def _joining_operators(chain: _Chain) -> list[int]:
    """The positions of the `&` and `|` that join comparisons."""
    beside_truth = [
        at for at in chain.positions_of(_AND_OR) if any(map(_is_truth, chain.operands[at : at + 2]))
    ]
    cuts = list(beside_truth)
    comparing = [-1, *chain.positions_of(ast.cmpop), len(chain.operators)]
    for before, low, high, after in zip(*(comparing[k:] for k in range(4)), strict=False):
        between = range(low + 1, high)
        if not between or any(at in beside_truth for at in between):
            continue
        # Of those between two comparison operators one joins, and leaves a name on either side.
        first = max([before, *(at for at in cuts if at < low)]) + 1
        last = after if after == len(chain.operators) else high + 1
        operands = chain.operands
        fitting = [
            at
            for at in between
            if has_name(operands[first : at + 1]) and has_name(operands[at + 1 : last + 1])
        ]
        is_bounded = not has_name([*operands[first : low + 1], *operands[high + 1 : last + 1]])
        if len(fitting) != 1 and (fitting or not is_bounded):  # `0 < id & 3 < 3` is about bits
            raise AmbiguityError(_TWO_READINGS)
        cuts += fitting
    return sorted(cuts)


def _joined(parts: list[ast.expr], operator: ast.operator) -> ast.expr:
    return functools.reduce(lambda left, right: ast.BinOp(left, operator, right), parts)


def _without(tilde: ast.UnaryOp, term: ast.expr) -> ast.expr:
    if isinstance(term, ast.BinOp):
        term.left = _without(tilde, term.left)
        return term
    return tilde.operand


def has_name(parts: Sequence[ast.expr]) -> bool:
    """Whether any is more than a constant."""
    nodes = [node for part in parts for node in ast.walk(part)]
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = (node for node in nodes if isinstance(node, ast.Name) and node not in functions)
    return any(name.id not in CONSTANTS for name in names)


def _is_truth(node: ast.expr) -> bool:
    """Whether it is true or false, whatever its names stand for."""
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bool()):
            return True
        case ast.Call(func=ast.Name(id="isnan" | "isfinite")):
            return True
        case ast.Call(func=ast.Name(id="xor"), args=parts):
            return all(map(_is_truth, parts))
        case ast.UnaryOp(op=ast.Invert(), operand=operand):
            return _is_truth(operand)
        case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr(), right=right):
            return _is_truth(left) and _is_truth(right)
    return False


def _interval_in(comparison: ast.Compare) -> list[ast.expr] | None:
    """The two items of a list that looks like an interval, as in `x in [-1e-3, 1e-3]`."""
    listed = comparison.comparators[0]
    is_pair = isinstance(listed, ast.List | ast.Tuple) and len(listed.elts) == 2
    return vars(listed)["elts"] if is_pair and any(map(_is_fraction, ast.walk(listed))) else None


def _is_fraction(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=float(number)):
            return not number.is_integer()
        case ast.Div() | ast.BinOp(op=ast.Pow() | ast.BitXor(), right=ast.UnaryOp(op=ast.USub())):
            return True
    return False
