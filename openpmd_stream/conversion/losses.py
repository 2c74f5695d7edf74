"""Go through what the storage layer lists for an iteration, and name all that its draft lacks.

Comparing a copy with its draft proves only that we wrote what we understood. This is the other
half of "fully copied".
"""

import itertools

from ..standard.bookkeeping import GROUP_TABLE
from ..standard.content import Content
from ..storage.base import Tree, within
from .draft import Draft, with_parents
from .options import PathFilter

SUPERSEDED = "is only in a version that a later run has replaced."


def name_what_is_missing(content: Content, draft: Draft, paths: PathFilter) -> None:
    for path in content.superseded:
        draft.dropped.append(f"{path} {SUPERSEDED}")
    for path in sorted(content.root.rewritten):
        kept = "each file has one of its values" if path == "/date" else "its last value is kept"
        draft.changed.append(f"attribute {path} changed during the run; {kept}.")
    _name_remarks(content, draft)
    if paths == PathFilter():  # otherwise the copy is not complete anyway
        _name_arrays(content, draft)
        _name_groups_of_the_table(content, draft)
        _name_records_that_lost_their_values(content, draft)


def _short(content: Content, path: str) -> str:
    """A path for messages, the same in every iteration."""
    return path.removeprefix(content.group + "/") or "the file"


def _name_remarks(content: Content, draft: Draft) -> None:
    trees = [*content.steps, content.root.extras]
    for remark in dict.fromkeys(remark for tree in trees for remark in tree.remarks):
        label = f"{_short(content, remark.path)} {remark.text}"
        if remark.is_content:
            draft.dropped.append(f"{label}, and is left out.")
        else:
            draft.changed.append(f"{label}; the copy holds plain values.")


def _name_arrays(content: Content, draft: Draft) -> None:
    drafted = set(map(id, draft.arrays.values()))
    listed = {**content.extras().arrays, **content.stored_arrays}
    missing = [path for path, array in listed.items() if id(array) not in drafted]
    missing += [content.group for step in content.steps if content.group in step.arrays]
    for path in missing:
        draft.dropped.append(f"{path} is left out: something else has its place in the copy.")


def _name_groups_of_the_table(content: Content, draft: Draft) -> None:
    """In BP, an empty group exists only as an entry in openpmd-api's table of groups."""
    if content.root.variable_based:
        return  # there the reader goes by the table
    prefix = GROUP_TABLE + content.group
    entries = {
        f"{node.removeprefix(GROUP_TABLE)}/{name}"
        for step in content.steps
        for node, attrs in step.attrs.items()
        if within(node, prefix)
        for name in attrs
    }
    if not entries:
        return
    stored = with_parents([path for step in content.steps for path in (*step.attrs, *step.arrays)])
    # The root's meshesPath and particlesPath stand for these two.
    stored |= {f"{content.group}/{folder}" for folder in content.root.folders.values()}
    for path in sorted(entries - stored):
        draft.changed.append(f"{_short(content, path)} is an empty group, and is not kept.")


def _name_records_that_lost_their_values(content: Content, draft: Draft) -> None:
    """One flipped bit in an array's name leaves a record without values, and a stray array."""
    if not (content.without_values or content.vanished):
        return
    strays = [f"{content.group}/{path}" for path in content.arrays_without_attributes()]
    strays += [path for step in content.steps for path in _undescribed_elsewhere(content, step)]
    pairs = itertools.product(content.without_values, [*strays, *content.extras().arrays])
    # Records may come and go between steps, so there it takes a likeness of names.
    vanished = itertools.product(content.vanished, strays)
    alike = (pair for pair in vanished if _one_letter_apart(f"{content.group}/{pair[0]}", pair[1]))
    for record, stray in itertools.islice(itertools.chain(pairs, alike), 1):
        draft.dropped.append(
            f"{record} is declared without values, and the array {_short(content, stray)} belongs "
            "to no record. Its name may be damaged, so the record's values may be lost."
        )


def _one_letter_apart(one: str, other: str) -> bool:
    return len(one) == len(other) and sum(a != b for a, b in zip(one, other, strict=True)) == 1


def _undescribed_elsewhere(content: Content, step: Tree) -> list[str]:
    return [p for p in step.arrays if p not in step.attrs and not within(p, content.group)]
