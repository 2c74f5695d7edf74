"""How a long pass tells its caller how far it has got."""

from collections.abc import Callable

# Called with the iterations done and their total. The total is None while a run is followed.
Progress = Callable[[int, int | None], None]
