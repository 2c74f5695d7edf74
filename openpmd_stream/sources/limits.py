"""What a file may claim of a single read. storage/limits.py has the limits on its contents."""

from ..errors import DamagedError

NAME_BYTES = 4096
METADATA_READ_BYTES = 256 << 20


def check(path: str, what: str, claimed: int, limit: int) -> None:
    if claimed > limit:
        raise DamagedError(
            f"{path} claims {claimed} {what}, over the limit of {limit}. "
            "The file is most likely damaged: restore a backup into another folder."
        )
