"""A comparison over the columns of one output, such as "survival < 0.9"."""

from collections.abc import Mapping

import numpy as np

from ..errors import ArgumentError
from .expressions import Expression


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
