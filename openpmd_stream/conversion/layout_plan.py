"""Draft an iteration as an earlier one with the same layout was drafted.

Which nodes a copy has, how they fit its format and what it loses all follow from names and types.
So that is worked out once, by the full preparation. A plan declines an iteration whose values
could change any of it, such as one with an empty array.
"""

import os
from typing import NamedTuple

from ..errors import DamagedError
from ..standard.bookkeeping import MARKS
from ..standard.content import Constant, Content
from ..standard.root import Root
from ..storage.base import Value, within
from .coerce import coerce_attributes
from .draft import Draft
from .options import Target


class _Node(NamedTuple):
    # Below the iteration's group.
    path: str
    # In the content. None for a group that only the copy has.
    node: str | None
    # Of its attributes, if a repair may give another iteration other ones.
    names: frozenset[str] | None
    needs_coercion: bool
    has_array: bool


class Plan(NamedTuple):
    id: bytes
    root: Root
    format: str
    outside: dict[str, dict[str, Value]]
    nodes: list[_Node]
    changed: list[str]

    def draft(self, content: Content) -> Draft | None:
        """None if this iteration takes the full preparation."""
        if content.root is not self.root or not _is_usual(content):
            return None
        outside = {path: attrs.copy() for path, attrs in self.outside.items()}
        draft = Draft(content.number, outside, {}, [], [], set(), self.id)
        group = draft.group
        for path, node, names, needs_coercion, has_array in self.nodes:
            attrs = draft.attrs[group + path] = {} if node is None else content.attrs(node).copy()
            if names is not None and attrs.keys() != names:
                return None
            if needs_coercion:
                coerce_attributes(draft, group + path, self.format)
            if has_array and node is not None:
                array = content.array(node)
                if array is None or not all(array.shape) or array.has_holes():
                    return None
                try:
                    array.require_bytes()
                except DamagedError:
                    return None
                draft.arrays[group + path] = array
        draft.changed[:] = self.changed
        return draft


def _is_usual(content: Content) -> bool:
    content.inspect()
    is_marked = not content.attrs("").keys().isdisjoint(MARKS)
    return not (is_marked or content.is_left_open or content.numbering or content.without_values)


def plan_from(content: Content, draft: Draft, target: Target) -> Plan | None:
    """From the full preparation of an iteration. None unless others would come out alike."""
    # A path in a message would name this iteration.
    is_general = not (draft.dropped or any(draft.group + "/" in one for one in draft.changed))
    if not (is_general and _is_usual(content)):
        return None
    by_path = {draft.path_of(node): node for node in content.children}
    if len(by_path) < len(content.children) or not draft.arrays.keys() <= by_path.keys():
        return None
    outside, nodes = {}, []
    for path, attrs in draft.attrs.items():
        if not within(path, draft.group):
            outside[path] = attrs.copy()
            continue
        node = by_path.get(path)
        own, array = ({}, None) if node is None else (content.attrs(node), content.array(node))
        array = None if isinstance(array, Constant) else array
        if own.keys() != attrs.keys() or array is not draft.arrays.get(path):
            return None
        if array is not None and array.has_holes():
            return None
        names = None if node is None or node in content.outline.plain else frozenset(own)
        needs_coercion = any(own[name] is not attrs[name] for name in own)
        suffix = path.removeprefix(draft.group)
        nodes.append(_Node(suffix, node, names, needs_coercion, array is not None))
    return Plan(os.urandom(8), content.root, target.format, outside, nodes, draft.changed.copy())
