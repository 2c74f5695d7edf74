"""All that a user sees of a series, with layouts and without; and damage to look at it with."""

import math
import os
import pickle
import re
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import openpmd_stream as ops
from openpmd_stream.core.component import loader_of
from openpmd_stream.core.view import as_view
from openpmd_stream.index.base import in_batches
from openpmd_stream.sources import latency
from openpmd_stream.storage import layout, matcher

_LARGEST_READ = 1 << 20
_SECTOR = 512
_EDGES = [0, 1, 2, 8, 255, 2**15, 2**28, 2**31, 2**32, 2**40, 2**56, 2**61 - 1, 2**62, 2**63]
_EDGES += [2**64 - 3, 2**64 - 2, 2**64 - 1, 0x7FF8 << 48, 0x7FF0 << 48, 0x3FF0 << 48]


def without_layouts():
    def decline(self, context, keys, matching, learn):
        return [], np.full(len(keys), -1)

    return mock.patch.object(matcher.Matcher, "classify", decline)


def knowing(layouts):
    """The process knows these layouts to begin with, and forgets what it learns."""
    return mock.patch.object(matcher, "_known", list(layouts))


def with_requests(are_slow):
    """On a slow file system, batches are fetched in other ways, and helpers load the iterations."""
    least = -math.inf if are_slow else math.inf
    return mock.patch.multiple(
        latency, SLOW_SECONDS=least, LEAST_SHARE=least, VERDICT_SECONDS=math.inf if are_slow else 0
    )


def known_layouts():
    return list(matcher._known)


def learning_nothing(is_so=True):
    """Or else a damaged step could match the layout that is made from itself."""
    classify = matcher.Matcher.classify

    def refuse(_):
        raise ValueError("no new layouts")

    def by_known(self, context, keys, matching, learn):
        return classify(self, context, keys, matching, refuse if is_so else learn)

    return mock.patch.object(matcher.Matcher, "classify", by_known)


def count_matches(path):
    """How many iterations are read through a layout."""
    try:
        with _opened(path) as series:
            index = as_view(series).index
            rows = in_batches(lambda batch: index.match(batch, True), index.numbers, 512)
            return sum(bool(found and index.confirm(found)) for _, found in rows)
    except ops.Error:
        return 0


@contextmanager
def _opened(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with ops.open(path, index_cache=False, **options) as series:
            yield series


def _exact(value):
    """Equal only if type and bits are. A long double has padding, so it goes by its digits."""
    if isinstance(value, np.ndarray | np.generic):
        cells = repr(value.tolist()) if value.dtype.char in "gGO" else value.tobytes()
        return type(value).__name__, str(value.dtype), value.shape, cells
    return repr(value)


def _exact_items(mapping):
    return {name: _exact(mapping[name]) for name in mapping}


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except ops.Error as error:
        return type(error).__name__


def _values(component):
    if max(component.nbytes, *component.shape, 0) > _LARGEST_READ:
        return _exact(component[tuple(slice(3) for _ in component.shape)])
    return _exact(component[...])


def _array(node):
    if not hasattr(node, "dtype"):
        return type(node).__name__
    blocks = _outcome(lambda: [tuple(map(tuple, box)) for box in node.blocks()])
    return node.shape, str(node.dtype), node.constant, blocks, _outcome(_values, node)


def tree_of(node):
    found = {"@": _outcome(lambda: _exact_items(node.attrs)), "=": _outcome(_array, node)}
    if hasattr(node, "to_dataframe"):
        found["#"] = _outcome(lambda: node.count)
    for name in () if hasattr(node, "dtype") else node:
        found["/" + name] = _outcome(lambda name=name: tree_of(node[name]))
    return found


def _by_path(iteration, paths):
    return {path: _outcome(lambda path=path: _array(iteration[path])) for path in paths}


def _table(series, node):
    table = series.table(node)
    columns = {name: _exact(table[name].to_numpy()) for name in table}
    return columns | {"#": table.index.tolist(), "=": list(table), "@": table.attrs}


def _dataset(series, group):
    dataset, found = series.to_xarray(group), {}
    for name, variable in dataset.variables.items():
        is_small = max(variable.size, *variable.shape, 0) < _LARGEST_READ
        values = is_small and _outcome(lambda variable=variable: _exact(variable.values))
        found[name] = {
            "=": (variable.dims, variable.shape, str(variable.dtype), values),
            "@": _exact_items(variable.attrs),
        }
    return found | {"=": list(dataset.variables), "@": _exact_items(dataset.attrs)}


def _pickled(iteration):
    return tree_of(pickle.loads(pickle.dumps(iteration)))


def _problems(series):
    """Without the time of day, which ADIOS2 puts into its messages."""
    found = {
        (one.kind, tuple(one.iterations), re.sub(r"\d\d:\d\d:\d\d", "", one.message))
        for one in series.problems
    }
    return sorted(found)


def questions(paths):
    """By name. `paths` are those of the whole series' arrays."""
    groups = sorted({"/".join(path.split("/")[:2]) for path in paths})
    species = [group for group in groups if group.startswith("particles/")]
    nodes = ["", *species[:2], groups[0], paths[-1]]
    return {
        # By path first, which takes a shortcut for as long as an iteration is not loaded.
        "arrays": lambda s: {it.index: _by_path(it, paths) for it in s},
        "forwards": lambda s: {it.index: _outcome(tree_of, it) for it in s},
        "backwards": lambda s: {
            it.index: {"arrays": _by_path(it, paths[::-1]), "tree": _outcome(tree_of, it)}
            for it in reversed(s)
        },
        "numbers": lambda s: {n: _outcome(lambda n=n: tree_of(s[n])) for n in s.indices},
        "pickled": lambda s: {it.index: _outcome(_pickled, it) for it in s},
        "tables": lambda s: {node: _outcome(_table, s, node) for node in nodes},
        "xarray": lambda s: {
            group: _outcome(_dataset, s, group) for group in ["iterations", *species[:2], groups[0]]
        },
    }


def answer(path, question, **options):
    """From a series that has just been opened."""

    def ask():
        with _opened(path, **options) as series:
            found = {"answer": _outcome(question, series)}
            found["attrs"] = _outcome(lambda: _exact_items(series.attrs))
            found["indices"] = _outcome(lambda: series.indices)
            return found | {"problems": _outcome(_problems, series)}

    return _outcome(ask)


def differences(path, asked, **options):
    """A line for each question that layouts answer in another way than the full decoder."""
    lines = []
    for name, question in asked.items():
        matched = answer(path, question, **options)
        with without_layouts():
            decoded = answer(path, question, **options)
        if matched != decoded:
            lines.append(_first_difference(name, matched, decoded))
    return lines


def _first_difference(where, matched, decoded):
    if isinstance(matched, dict) and isinstance(decoded, dict):
        key = next(key for key in matched | decoded if matched.get(key) != decoded.get(key))
        return _first_difference(f"{where} {key}", matched.get(key), decoded.get(key))
    if isinstance(matched, list) and isinstance(decoded, list):
        own = [[x for x in a if x not in b] for a, b in [(matched, decoded), (decoded, matched)]]
        matched, decoded = own if any(own) else (matched, decoded)
    return f"{where}:\n  matched {matched!r:.500}\n  decoded {decoded!r:.500}"


def one_iteration(path, number, paths):
    """Whether it is read through a layout, and what it holds. This is quick, for many mutants."""
    with _opened(path) as series:
        (iteration,) = list(series.select(indices=[number])) or [None]
        if iteration is None:
            return False, None
        steps = getattr(loader_of(iteration).reference, "steps", [None])
        found = {"arrays": _by_path(iteration, paths), "loop": _outcome(tree_of, iteration)}
        found["number"] = _outcome(lambda: tree_of(series[number]))
        return isinstance(steps[0], layout.MatchedStep), found


def differences_in(path, number, paths):
    """Whether that iteration matches, and a line if it then differs."""
    try:
        is_match, matched = one_iteration(path, number, paths)
    except ops.Error:
        return False, []
    if not is_match:
        return False, []
    with without_layouts():
        decoded = _outcome(lambda: one_iteration(path, number, paths)[1])
    return True, [] if matched == decoded else [_first_difference(number, matched, decoded)]


def places_of_iterations(path):
    """By number: its BP folder, and the range of md.0 that holds its step."""
    with _opened(path) as series:
        index = as_view(series).index
        if index.store is None:
            return {n: (Path(index.members.path(n)), None) for n in series.indices}
        steps, range_of = index._scan.steps, index.store._metadata_range
        return {n: (path, range_of(steps[n][-1])) for n in series.indices}


def array_paths(path):
    with _opened(path) as series:
        return sorted({name for iteration in series for name in iteration.components()})


def mutation(folders, dice, step=None):
    """A file of one of these BP folders, its new bytes or None if it goes, and what was done.

    In md.0 it aims at `step`, which is a start and a size.
    """
    folder = dice.choice(folders)
    if dice.random() < 0.04:
        file = dice.choice(sorted(folder.glob("data.*")))
        content = file.read_bytes()
        size = dice.choice([None, max(len(content) - 1, 0), dice.randrange(len(content) + 1)])
        return file, None if size is None else content[:size], f"cut to {size}"
    names = ["md.0"] * 6 + ["md.idx", "mmd.0"]
    file = folder / dice.choice([name for name in names if (folder / name).exists()])
    content = bytearray(file.read_bytes())
    at, kind = dice.randrange(len(content)), dice.random()
    if step and file.name == "md.0":
        at = step[0] + dice.randrange(step[1])
    # Words are aligned in BP5's md.0 alone. Elsewhere they tend to begin where zeros end.
    word_at = at - at % 8
    if not (file.name == "md.0" and folder.suffix == ".bp5"):
        word_at = max(len(content[: at + 1].rstrip(b"\0")) - 1, 0)
    if kind < 0.15:
        new = bytes([dice.randrange(256)])
    elif kind < 0.35:
        new = bytes([content[at] ^ 1 << dice.randrange(8)])
    elif kind < 0.65:
        at, new = word_at, dice.choice(_EDGES).to_bytes(8, "little")
    elif kind < 0.8:
        word = int.from_bytes(content[word_at : word_at + 8], "little")
        at, new = word_at, ((word + dice.choice([-8, -1, 1, 8])) % 2**64).to_bytes(8, "little")
    elif kind < 0.95:
        new = bytes(dice.choice([2, 8, 16, 24, 64, 200]))
    else:
        at, new = at - at % _SECTOR, bytes(_SECTOR)
    new = new[: len(content) - at]
    if content[at : at + len(new)] == new:
        return mutation(folders, dice, step)
    what = f"{content[at : at + len(new)].hex():.32} at {at} to {new.hex():.32}"
    content[at : at + len(new)] = new
    return file, bytes(content), what


@contextmanager
def changed(file, content):
    """Its time stays, as with damage."""
    original, stat = file.read_bytes(), file.stat()

    def write(data):
        file.write_bytes(data)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    file.unlink() if content is None else write(content)
    try:
        yield
    finally:
        write(original)
