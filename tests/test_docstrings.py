"""Every public function, class and method explains itself, with an example that runs."""

import doctest
import inspect
import re
import shutil

import pytest
from support import DATA, ROOT, SAMPLES, run_python

import openpmd_stream as ops


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("openpmd_stream")


def public_things():
    for module in ops, ops.beam, ops.plot, ops.compat, ops.compat.viewer:
        for name in module.__all__:
            yield name, getattr(module, name)
    for name in "Series", "list_series":
        yield f"compat.{name}", getattr(ops.compat.openpmd_api, name)
    for name in ops.__all__:
        owner = getattr(ops, name)
        for base in filter(is_ours, getattr(owner, "__mro__", ())):
            for member, thing in vars(base).items():
                is_code = inspect.isfunction(thing) or isinstance(thing, property)
                if is_code and not member.startswith("_"):
                    yield f"{base.__name__}.{member}", thing


THINGS = dict(public_things())


def section(text, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", text, re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


@pytest.mark.parametrize("name", THINGS)
def test_the_docstring_is_full(name):
    thing = THINGS[name]
    text = inspect.cleandoc(thing.__doc__ or "")
    assert text
    if isinstance(thing, property):
        return  # its class has the example
    assert ">>>" in section(text, "Examples")
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        described = set(
            re.findall(
                r"\w+", " ".join(re.findall(r"(?m)^(\S.*?)(?: :|$)", section(text, "Parameters")))
            )
        )
        assert set(signature.parameters) - {"self"} == described
        gives_something = signature.return_annotation is not None
        assert bool(section(text, "Returns") or section(text, "Yields")) == gives_something


def test_the_example_of_install_runs_in_a_process_of_its_own():
    code = "import doctest, openpmd_stream as ops; print(tuple(doctest.testmod(ops.compat)))"
    assert run_python(code, cwd=ROOT) == "(0, 4)"


WITH_EXAMPLES = [name for name in THINGS if ">>>" in (THINGS[name].__doc__ or "")]


@pytest.mark.parametrize("name", [name for name in WITH_EXAMPLES if name != "install"])
def test_the_example_runs(name, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    shutil.copytree(DATA / "warpx_rz", tmp_path / "tests" / "data" / "warpx_rz")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(THINGS[name].__doc__, {}, name, None, None)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    result = runner.run(example)
    assert result.attempted and not result.failed
