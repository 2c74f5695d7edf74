"""`watch`, called in this process."""

import gc
import json

from . import call


def watch(*words):
    """What `call` gives, with the `rows` that were printed."""
    done = call("watch", *words, "--json")
    gc.unfreeze()  # an alarm expects its process to end
    done.rows = [json.loads(line) for line in done.stdout.splitlines()]
    return done
