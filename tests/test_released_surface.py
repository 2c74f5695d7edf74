"""What the releases promised is still there: names, signatures, flags, keys and statuses.

data/released_surface.txt has one fact on each line. The functions below state the same kinds of
facts about the code as it is now. They may find more than the file has, but never fewer.

To pin a later release, run this file as a script with that release on PYTHONPATH, and add the
lines that it prints. Never remove a line.
"""

import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pytest
import xarray
from click.testing import CliRunner

import openpmd_stream as ops
from openpmd_stream.cli import commands

TESTS = Path(__file__).resolve().parent
RELEASED = TESTS / "data" / "released_surface.txt"
RING = TESTS.parent / "sample_data" / "ring_bp5_group" / "monitor.bp"
FIELDS = TESTS / "data" / "warpx_2d"

# The members that the releases' docs/api.md lists. Others are private, even without an underscore.
NODE = "path attrs"
GROUP = f"{NODE} components keys values items get __getitem__ __iter__ __len__ __contains__"
GRID = "geometry axis_labels axis_units spacing offset staggering coordinates"
ARRAY = f"""{NODE} __getitem__ read chunks blocks to_dask shape dtype ndim size nbytes constant
    fill_value"""
MEMBERS = {
    "Series": """indices at select path format encoding attrs problems table map to_xarray refresh
        close __len__ __contains__ __getitem__ __iter__ __reversed__ __enter__ __exit__""",
    "Iteration": f"{GROUP} index meshes particles",
    "Group": GROUP,
    "Species": f"{GROUP} count to_dataframe",
    "Mesh": f"{GROUP} {GRID}",
    "Component": f"{ARRAY} __array__ __len__",
    "mesh_component": f"{ARRAY} {GRID}",
    "block": "offset extent slices",
    "follower": "ended problems close __iter__ __next__ __enter__ __exit__",
    "Problem": "kind message iterations",
    "Report": """complete lost verified converted present missing unreadable different problems
        left_out other_series source destination dry_run bytes_written expected_bytes free_bytes
        seconds to_dict rewritten has_end_mark notes library unfinished only_in_copy unchecked
        given_up checksum_file folder only_in_folder""",
    "Audit": "copy checksum_file intact unchanged changed missing extra changed_files seconds",
    "exported": "destination particles iterations notes problems unreadable",
}


def signature_facts(label, function):
    parameters = inspect.signature(function).parameters.values()
    required = []
    for position, parameter in enumerate(parameters):
        fact = f"{label}: {parameter.name} is {parameter.kind.description}"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            fact += f" at {position}"
        if parameter.default is not parameter.empty:
            fact += f", default {parameter.default!r}"
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            required.append(parameter.name)
        yield fact
    # This line changes if a new parameter is not optional.
    yield f"{label}: requires {', '.join(required) or 'nothing'}"


def name_facts(folder):
    modules = {"ops": ops, "ops.beam": ops.beam, "ops.plot": ops.plot, "ops.compat": ops.compat}
    for prefix, module in modules.items():
        for name in module.__all__:
            label, value = f"{prefix}.{name}", getattr(module, name)
            yield f"{label} is a {'class' if inspect.isclass(value) else 'function'}"
            # Users receive the other classes, and never call them.
            if not inspect.isclass(value) or name in ("Problem", "Report"):
                yield from signature_facts(label, value)
            elif issubclass(value, Exception):
                for base in value.__mro__[1:-1]:
                    yield f"{label} inherits {base.__name__}"
    for name in "OpenPMDTimeSeries", "LpaDiagnostics":
        if inspect.isclass(getattr(ops.compat.viewer, name, None)):
            yield f"ops.compat.viewer.{name} is a class"
    yield f"ops.__version__ is a {type(ops.__version__).__name__}"
    if hasattr(ops.VerificationError("differs"), "report"):
        yield "ops.VerificationError has a report"


def member_facts(folder):
    # Some members are set by __init__, so only real objects show them all.
    with ops.open(RING) as ring, ops.open(ops.find(FIELDS)[0]) as fields, ops.follow(RING) as run:
        species = ring.at(0).particles["beam"]
        mesh = fields.at(0).meshes["E"]
        examples = {
            "Series": ring,
            "Iteration": ring.at(0),
            "Group": ring.at(0).particles,
            "Species": species,
            "Mesh": mesh,
            "Component": species["position/x"],
            "mesh_component": mesh["x"],
            "block": species["position/x"].blocks()[0],
            "follower": run,
            "Problem": ops.Problem("unreadable", "a message", ()),
            "Report": ops.Report("source", "destination"),
            "Audit": ops.Audit("copy", "checksums"),
            "exported": ops.export(ring.select(stop=2), folder / "beam.parquet"),
        }
        for label, example in examples.items():
            if label in ops.__all__ and isinstance(example, getattr(ops, label)):
                yield f"{label} is what users receive"
            for name in MEMBERS[label].split():
                yield from facts_of_member(f"{label}.{name}", example, name)


def facts_of_member(label, example, name):
    if not hasattr(example, name):
        return
    member = getattr(example, name)
    yield f"{label} is a {'method' if callable(member) else 'value'}"
    # Python fixes the signatures of special methods and of a mapping's own.
    if callable(member) and not name.startswith("__") and name != "get":
        yield from signature_facts(label, member)


def engine_facts(folder):
    engine = xarray.backends.list_engines()["openpmd"]
    yield from signature_facts("open_dataset", engine.open_dataset)
    yield from signature_facts("open_groups_as_dict", engine.open_groups_as_dict)
    yield from signature_facts("open_datatree", engine.open_datatree)


def command_facts(folder):
    for name, command in {"openpmd-stream": commands, **commands.commands}.items():
        parameters = command.get_params(click.Context(command, **commands.context_settings))
        arguments = [each for each in parameters if isinstance(each, click.Argument)]
        options = [each for each in parameters if isinstance(each, click.Option)]
        yield f"{name} requires {sum(each.required for each in parameters)} arguments"
        for position in range(len(arguments)):
            yield f"{name} takes an argument at {position}"
        for option in options:
            for flag in option.opts + option.secondary_opts:
                yield f"{name} {flag} takes {'no' if option.is_flag else 'a'} value"
                if option.multiple:
                    yield f"{name} {flag} may be repeated"
                for choice in getattr(option.type, "choices", ()):
                    yield f"{name} {flag} may be {choice}"


def cut_copy(folder):
    """The ring without the data of its last turns."""
    copy = shutil.copytree(RING, folder / "cut" / RING.name)
    data = (copy / "data.0").read_bytes()
    (copy / "data.0").write_bytes(data[: len(data) * 9 // 10])
    return copy


def keys_in(value, prefix=""):
    """Nested keys are joined by dots, and [] stands for the items of a list."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{prefix}.{key}"
            yield from keys_in(inner, f"{prefix}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys_in(item, f"{prefix}[]")


def json_facts(folder):
    cut, copy = cut_copy(folder), folder / "copy" / "m_%T.h5"
    calls = [
        ("info", RING),
        ("info", cut),
        ("convert", cut, copy, "--every", 29),
        ("verify", cut, copy),
        ("audit", copy),
        ("ls", folder),
        ("watch", RING, "--every", 15),
        ("check", RING),
        ("check", cut),
        ("stats", RING, "--every", 15),
        ("stats", RING, "--every", 15, "--recompute"),
    ]
    for name, *arguments in calls:
        words = [name, *map(str, arguments), "--json"]
        printed = CliRunner().invoke(commands, words, catch_exceptions=False).stdout
        documents = printed.splitlines() if name == "watch" else [printed]
        label = f"{name} --recompute" if "--recompute" in arguments else name
        for document in documents:
            for key in keys_in(json.loads(document)):
                yield f"{label} prints {key}"


def status_facts(folder):
    cut = cut_copy(folder)
    cases = {
        "info on a healthy series": ("info", RING),
        "info on a missing series": ("info", folder / "missing.bp"),
        "check past the limit": ("check", RING, "--max-steps", 3),
        "check of a damaged series": ("check", cut),
        "an alarm that is met": ("watch", RING, "--stop-if", "count < 200"),
        "an unknown flag": ("info", RING, "--no-such-flag"),
        "convert of a damaged series": ("convert", cut, folder / "copy/m_%T.h5", "--every", 29),
    }
    for case, arguments in cases.items():
        # Only a real process shows its exit status.
        command = [sys.executable, "-m", "openpmd_stream", *map(str, arguments)]
        yield f"{case} exits {subprocess.run(command, capture_output=True).returncode}"


TOPICS = {
    "name": name_facts,
    "member": member_facts,
    "xarray": engine_facts,
    "command": command_facts,
    "json": json_facts,
    "status": status_facts,
}


def current_facts(topic, folder):
    return [f"{topic}: {fact}" for fact in dict.fromkeys(TOPICS[topic](folder))]


@pytest.mark.parametrize("topic", TOPICS)
def test_nothing_released_is_gone_or_changed(topic, tmp_path):
    lines = RELEASED.read_text(encoding="utf-8").splitlines()
    released = [line for line in lines if line.startswith(f"{topic}: ")]
    assert released
    current = set(current_facts(topic, tmp_path))
    broken = [fact for fact in released if fact not in current]
    assert not broken, "No longer true:\n" + "\n".join(broken)


if __name__ == "__main__":
    for topic in TOPICS:
        with tempfile.TemporaryDirectory() as scratch:
            print(*current_facts(topic, Path(scratch)), sep="\n")
