"""What a later process needs in order to trust a store's first steps without reading them."""

from typing import Any, NamedTuple

import numpy as np


class Bookmark(NamedTuple):
    steps: int
    # Only what JSON can hold, and no path.
    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]
