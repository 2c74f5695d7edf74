"""What `^`, `&`, `|` and `~` mean in text, today and in the filters that 0.2 has stored."""

import pickle
import random

import numpy as np
import pytest

import openpmd_stream as ops
from openpmd_stream.beam.expressions import Expression
from openpmd_stream.beam.syntax import with_explicit_bit_operators

DICE = np.random.default_rng(0)
VALUES = {name: DICE.integers(0, 9, 200) for name in ("a", "b", "id")}
VALUES |= {name: DICE.normal(size=200) for name in ("x", "y")}


def value(text):
    """Pickled, as for a worker."""
    return pickle.loads(pickle.dumps(Expression(text))).evaluate(VALUES.__getitem__)


def in_python(text):
    return eval(text, {"isfinite": np.isfinite, "isin": np.isin}, VALUES)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("25*10^7", "25e7"),
        ("10^-5", "1e-5"),
        ("2^3^2", "512"),
        ("2^3**2 + 2**3^2", "1024"),
        ("2^64 + 1", "18446744073709551617"),
        ("-x^2", "-(x**2)"),
        ("(x)^(2) / 2^y", "x**2 / 2**y"),
        ("0.1 < x^2 < y", "(x**2 > 0.1) & (x**2 < y)"),
        ("1 < 2^x < 3", "(2**x > 1) & (2**x < 3)"),
        ("id**30 > 2^64", "id > 4"),
        ("id & 2^2 == 0", "(id & 4) == 0"),
        ("xor(id, 5)", "id ^ 5"),
        ("xor(x > 0, y > 0) & a > 3", "((x > 0) ^ (y > 0)) & (a > 3)"),
        ("a > 3 & a < 5", "a == 4"),
        ("3 < a & 5 > a", "a == 4"),
        ("a < 3 | a > 5", "(a < 3) | (a > 5)"),
        ("x > 0 | y > 0 & a > 4", "(x > 0) | ((y > 0) & (a > 4))"),
        ("(x > 0 | y > 0) & a > 4", "((x > 0) | (y > 0)) & (a > 4)"),
        ("1 < a < 7 & 1 < b < 7", "(a > 1) & (a < 7) & (b > 1) & (b < 7)"),
        ("a > 3 & (b < 5)", "(a > 3) & (b < 5)"),
        ("a > 3 & isfinite(x) & b > 3", "(a > 3) & (b > 3)"),
        ("a in (1, 2) | b not in (3, 4)", "isin(a, (1, 2)) | ~isin(b, (3, 4))"),
        ("id & 1 == 0", "id % 2 == 0"),
        ("0 == 1 & id", "id % 2 == 0"),
        ("id | 1 == 3", "(id | 1) == 3"),
        ("id & (id - 1) == 0", "(id & (id - 1)) == 0"),
        ("0 < id & 3 < 3", "(id % 4 > 0) & (id % 4 < 3)"),
        ("a < (id & 3) < b", "(a < id % 4) & (id % 4 < b)"),
        ("x > 0 & id & 1 == 0", "(x > 0) & (id % 2 == 0)"),
        ("id & 1 == 0 | id & 2 == 0", "id % 4 != 3"),
        ("~a > 3", "a <= 3"),
        ("~~a > 3", "a > 3"),
        ("x > 0 & ~y^2 + 1 > 2", "(x > 0) & (y**2 <= 1)"),
        ("~(a > 3) & b > 3", "(a <= 3) & (b > 3)"),
        ("~id & 3 == 0", "id % 4 == 3"),
        ("id & ~1 == 4", "id // 2 == 2"),
        ("(~a) > -4", "a < 3"),
        ("not (x > 0 & y > 0) and a > 3", "~((x > 0) & (y > 0)) & (a > 3)"),
    ],
)
def test_meaning(text, meaning):
    np.testing.assert_allclose(np.asarray(value(text), float), 1.0 * in_python(meaning), 1e-15)


def test_whole_powers_are_exact():
    assert value("2^64 + 1") == 2**64 + 1


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        *((text, r"\*\* for a power, or xor\(") for text in (
            "id ^ 2", "2 ^ id", "(id >> 1) ^ 2", "(x > 0) ^ (y > 0)", "x > 0 ^ y > 0",
            "x > -1 ^ y > 0",
        )),
        *((text, "Add parentheses") for text in (
            "id == 1 | 2", "x > 0 & a", "a > 0 & 1 & b > 0", "(x > 0) & (y > 0) == False",
            "not x > 0 & y > 0", "x > 0 and y > 0 | a > 0", "a > 3 & 5 > 4",
        )),
        ("x not in [-1e-3, 1e-3]", "interval"),
        ("x in (0, 10^-3)", "interval"),
        ("xor(x, 1)", "not real numbers"),
        ("10^10^10", "too large"),
        ("a>1&" * 400 + "a>1", "too deeply"),
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_two_readings_are_refused(text, advice):
    with pytest.raises(ops.Error, match=advice):
        value(text)


@pytest.mark.parametrize(
    "text", ["id & 1 == 0", " x>0  and not y>0", "(x > 0) & ~(y > 0)", "~id & 3 == 0", "x >"]
)
def test_a_stored_filter_that_means_the_same_is_left_alone(text):
    assert with_explicit_bit_operators(text) == text


@pytest.mark.parametrize(
    ("stored", "today"),
    [
        ("x > 10^-5", "x > xor(10, -5)"),
        ("a > 3 & a < 5", "a > (3 & a) < 5"),
        ("~a + 1 > 0", "(~a + 1) > 0"),
        ("not(é)^b^1 > 2", "not xor( xor((é), b), 1) > 2"),
        ("x in (0.5, 1.5)", "x in (0.5, 0.5, 1.5)"),
    ],
)
def test_a_stored_filter_is_made_explicit(stored, today):
    assert with_explicit_bit_operators(stored) == today


def test_stored_filters_keep_the_precedence_of_python():
    """Which was that of 0.2. Python can chain comparisons only of single numbers."""
    dice = random.Random(0)

    def term(depth):
        if depth == 0:
            return dice.choice(["", "", "~"]) + dice.choice(["a", "b", "id", "1", "6"])
        operator = dice.choice(["&", "|", "^", "+", "<", ">", "=="])
        text = f"{term(dice.randrange(depth))} {operator} {term(depth - 1)}"
        return f"({text})" if dice.random() < 0.2 else text

    for _ in range(200):
        text = f"{term(2)} > {term(2)}"
        found = np.broadcast_to(value(with_explicit_bit_operators(text)), 200)
        for row in range(10):
            numbers = {name: int(column[row]) for name, column in VALUES.items()}
            assert found[row] == eval(text, {}, numbers), text
