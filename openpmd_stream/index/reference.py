"""How to load one iteration, in this process or another, without scanning its series."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

from ..errors import UNREADABLE, DamagedError
from ..problems import ProblemLog
from ..standard.bookkeeping import BOOLEANS, GROUP_TABLE, SNAPSHOT, Renumbered, with_booleans
from ..standard.content import Content, Outline
from ..standard.root import Root
from ..storage.base import Array, Attributes, Step, Tree
from ..storage.bp.array import join_arrays
from ..storage.layout import ArrayField, MatchedStep, NodeFields
from ..storage.memory import MemoryStep

Result = TypeVar("Result")


class Reference(Protocol):
    @property
    def number(self) -> int: ...

    @property
    def revision(self) -> int:
        """It changes when the iteration is written to: its steps so far, or its file's time."""

    def load(self, log: ProblemLog) -> Content: ...

    def peek(self, path: str) -> Array | bool:
        """The stored array at `path`, or True for a group. False if telling takes `load`."""

    def portable(self) -> "Reference":
        """The same, with no more of the index than it needs."""

    def renumbered(self, number: int, periods: int) -> "Reference":
        """The same as an iteration of a restarted run, whose earlier parts had these `periods`."""


class StepReference(NamedTuple):
    """The iteration is what `steps` wrote below `group`, over the attributes of `history`."""

    path: str
    number: int
    root: Root
    group: str
    steps: tuple[Step, ...]
    history: tuple[Step, ...] = ()
    # What a restart has replaced.
    superseded: tuple[Step, ...] = ()
    # Whether the index cache may have said which steps these are.
    is_recalled: bool = False
    # Whether the writer may have been in the middle of it.
    is_left_open: bool = False
    # If it is a member of a file-based series that has a layout: the same, by the full decoder.
    member: Reference | None = None
    # How its number was chosen, if the file does not tell.
    numbering: str = ""
    # In a later part of a run that starts its numbers again.
    in_part: Renumbered | None = None

    def renumbered(self, number: int, periods: int) -> "StepReference":
        member = self.member and self.member.renumbered(number, periods)
        return self._replace(number=number, member=member, in_part=Renumbered(self.number, periods))

    @property
    def revision(self) -> int:
        if self.member is not None:
            return self.member.revision
        return len(self.steps) + len(self.superseded)

    def _paths(self) -> list[str]:
        paths = [self.group, BOOLEANS + self.group]
        return [*paths, GROUP_TABLE if self.root.variable_based else GROUP_TABLE + self.group]

    def without_layouts(self) -> Reference:
        """The same by the full decoder, which holds no metadata until it is read."""

        def decoded(steps: tuple[Step, ...]) -> tuple[Step, ...]:
            return tuple(
                one.decoded() if isinstance(one, MatchedStep) and one.owner is not None else one
                for one in steps
            )

        return self.member or self._replace(
            steps=decoded(self.steps), history=decoded(self.history)
        )

    def with_layouts(self) -> Reference:
        """As `portable`, for iterations that travel together, and so share their layouts."""
        shared = self.shared_outline()
        if shared is None:
            return self.portable()
        *history, own = (step.detached() for step in shared[1])
        return self._replace(steps=(own,), history=tuple(history))

    def portable(self) -> Reference:
        return self.member or self.portable_steps()

    def portable_steps(self) -> "StepReference":
        paths = self._paths()
        return self._replace(
            steps=tuple(step.portable(paths) for step in self.steps),
            superseded=tuple(step.portable(paths) for step in self.superseded),
            history=tuple(step.portable(paths) for step in self.history),
        )

    def peek(self, path: str) -> Array | bool:
        stored_path = self.root.stored_path(path)
        if stored_path is None or len(self.steps) > 1:
            return False
        found = self.steps[0].peek(self.group + stored_path)
        return False if getattr(found, "fault", None) else found

    def matched_arrays(self) -> tuple[MatchedStep, Mapping[str, ArrayField | None]] | None:
        """If its one step has a layout: that step, and what `peek` would find, by standard path.

        None stands for a group.
        """
        step = self.steps[0]
        if type(step) is not MatchedStep or len(self.steps) > 1:
            return None
        layout, root = step.layout, self.root
        found = layout.conclusions.get(root.structure)
        if found is None:
            found = {}
            for kind in root.folders if root.has_usual_paths else ():
                folder = f"{layout.group or self.group}/{root.folders[kind]}/"
                for name in filter(lambda name: name.startswith(folder), layout.arrays):
                    path = f"{kind}/{name.removeprefix(folder)}"
                    found[path] = layout.arrays[name]
                    while (path := path.rpartition("/")[0]) != kind:
                        found.setdefault(path, None)
            layout.conclusions.put(root.structure, found)
        return step, found

    def stored_arrays(self) -> dict[str, Array]:
        return _arrays_below(self.group, [step.read(self._paths()) for step in self.steps])

    def stored(self) -> tuple[Tree, list[Tree], list[str]]:
        """The iteration before any repair, all that its own steps hold, and the nodes that went."""
        paths = self._paths()
        trees = [step.read(paths, arrays=False) for step in self.history]
        own = [step.read(paths) for step in self.steps]
        attrs = _below(self.group, trees + own)
        if self.steps[0].is_whole_file and not attrs:
            raise DamagedError(f"{self.path} no longer holds {self.group}. Open it again.")
        if self.steps[0].is_whole_file and self.group in own[0].arrays:
            cause = own[0].arrays[self.group].fault or (
                f"{self.path}: {self.group} is an array, where an iteration should be a group. "
                "Read it with the library that wrote it."
            )
            raise DamagedError(cause)
        if self.is_recalled and not (attrs or _arrays_below(self.group, own)):
            raise DamagedError(
                f"{self.path} does not hold {self.group} where it was listed. Open it again with "
                "index_cache=False, or with OPENPMD_STREAM_CACHE=off."
            )
        for node, marks in _below(BOOLEANS + self.group, trees + own).items():
            attrs[node] = with_booleans(attrs.get(node, {}), marks)
        tree = Tree(attrs, _arrays_below(self.group, own))
        described = tree.attrs.keys()
        if self.root.variable_based:
            table = _below(GROUP_TABLE + self.group, own)
            tree = _without_stale(tree, table, _has_table(own), _below(self.group, own))
        return tree, own, list(described - tree.attrs.keys())

    def _own_steps(self) -> list[Tree]:
        return [step.read(self._paths()) for step in self.steps]

    def _once_for_layouts(
        self, make: Callable[["StepReference"], Result]
    ) -> tuple[Result, tuple[MatchedStep, ...]] | None:
        """What `make` gives with fields in place of values, and the steps that those refer to."""
        steps: tuple[Any, ...] = self.history + self.steps
        key: list[object] = [make, self.root.structure]
        for step in steps:
            if type(step) is not MatchedStep or not step.layout.has_attributes:
                return None
            key.append(step.layout.serial)
        if len(self.steps) > 1 or self.superseded or self.root.field_path is not None:
            return None
        layout = steps[-1].layout
        found = layout.conclusions.get(tuple(key))
        if found is None:
            fields = [MemoryStep(step.layout.tree(k)) for k, step in enumerate(steps)]
            group = layout.group or self.group
            of_fields = self._replace(group=group, steps=(fields[-1],), history=tuple(fields[:-1]))
            found = layout.conclusions.put(tuple(key), make(of_fields))
        return found, steps

    def shared_outline(self) -> tuple[Outline, tuple[MatchedStep, ...]] | None:
        """The outline of all iterations with these layouts, and the steps that it refers to."""
        return self._once_for_layouts(_outline_of)

    def stored_tree(self) -> Tree:
        """The iteration before any repair, with the remarks of its own steps."""
        shared = self._once_for_layouts(_fields_of)
        if shared is None:
            tree, own, _ = self.stored()
            return tree._replace(remarks=[remark for one in own for remark in one.remarks])
        (nodes, arrays), steps = shared
        return Tree(
            {node: fields.values(steps) for node, fields in nodes.items()},
            {node: field.array(steps[-1]) for node, field in arrays.items()},
        )

    def outline(self) -> tuple[Outline, list[Tree]]:
        tree, own, vanished = self.stored()
        outline = Outline(self.path, self.number, self.root, tree)
        outline.vanished = vanished
        return outline, own

    def load(self, log: ProblemLog) -> Content:
        shared = self.shared_outline()
        if shared is None:
            outline, own = self.outline()
            own_steps: Callable[[], list[Tree]] = own.copy
        else:
            outline, own_steps = shared[0], self._own_steps
        matched = shared[1] if shared else ()
        content = Content(
            self.path, self.number, self.root, outline, log, own_steps, matched, self.in_part
        )
        content.group, content.is_left_open = self.group, self.is_left_open
        content.numbering = self.numbering
        if self.superseded:
            with suppress(*UNREADABLE):
                earlier, kept = self._superseded_records(), self.stored()[0]
                content.superseded = sorted(earlier - kept.arrays.keys() - kept.attrs.keys())
        return content

    def _superseded_records(self) -> set[str]:
        trees = [step.read(self._paths()) for step in self.superseded]
        constants = {path for path, attrs in _below(self.group, trees).items() if "value" in attrs}
        prefix = self.group + "/"
        arrays = (path for tree in trees for path in tree.arrays if path.startswith(prefix))
        return (constants - {""}) | {path.removeprefix(prefix) for path in arrays}


def _outline_of(reference: StepReference) -> Outline:
    return reference.outline()[0]


def _fields_of(reference: StepReference) -> tuple[dict[str, NodeFields], dict[str, Any]]:
    attrs, arrays, _ = reference.stored()[0]
    return {node: NodeFields(stored) for node, stored in attrs.items()}, arrays


def _below(group: str, trees: list[Tree]) -> dict[str, Attributes]:
    """The attributes at and below `group`, by relative path. Later trees win."""
    nodes: dict[str, Attributes] = {}
    prefix = group + "/"
    for tree in trees:
        for path, attrs in tree.attrs.items():
            if path.startswith(prefix) or path == group:
                node = path[len(prefix) :]
                nodes[node] = {**nodes[node], **attrs} if node in nodes else attrs
    return nodes


def _arrays_below(group: str, trees: list[Tree]) -> dict[str, Array]:
    parts: dict[str, list[Array]] = {}
    prefix = group + "/"
    for tree in trees:
        for path, array in tree.arrays.items():
            if path.startswith(prefix):
                parts.setdefault(path[len(prefix) :], []).append(array)
    return {path: join_arrays(found) for path, found in parts.items()}


def _has_table(trees: list[Tree]) -> bool:
    return any(GROUP_TABLE in tree.attrs for tree in trees)


def _without_stale(
    tree: Tree, table: dict[str, Attributes], has_table: bool, fresh: Iterable[str]
) -> Tree:
    """Variable-based attributes never disappear, so keep only those of nodes that exist now.

    `fresh` are the nodes whose attributes the iteration's own steps have set.
    """
    current = {f"{parent}/{name}".lstrip("/") for parent in table for name in table[parent]}
    if not has_table:  # a record with neither array nor value is gone; the rest cannot be told
        current = {
            path
            for path, attrs in tree.attrs.items()
            if "value" in attrs or not ("unitSI" in attrs or "unitDimension" in attrs)
        }
    for path in [*current, *fresh, *tree.arrays]:
        while path and (path not in current or path.rpartition("/")[0] not in current):
            current.add(path)
            path = path.rpartition("/")[0]
    attrs = {path: tree.attrs.get(path, {}) for path in current | {""}}
    attrs[""] = {name: value for name, value in attrs[""].items() if name != SNAPSHOT}
    for path in tree.arrays:
        if "value" in attrs[path]:  # it was a constant, or empty, in an earlier step
            attrs[path] = {k: v for k, v in attrs[path].items() if k not in ("value", "shape")}
    return Tree(attrs, tree.arrays)
