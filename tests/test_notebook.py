"""The manual's notebook runs in a real kernel, and finds the tunes of the sample ring."""

import json

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from support import ROOT

NOTEBOOK = ROOT / "docs" / "frequency-map.ipynb"
RESULTS = """
import json
print(json.dumps({
    "ended": [run.ended, writer.returncode],
    "counts": counts,
    "lost": int(footprint["lost_turn"].notna().sum()),
    "tunes": {name: pair.tolist() for name, pair in tunes.items()},
    "tidied": not path.parent.exists(),
}))
"""


def test_it_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.slow
def test_it_goes_from_a_running_ring_to_its_frequency_map(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(RESULTS))
    # With no folders to search, the kernel is this Python, and not one that the user has set up.
    kernel = AsyncKernelManager(
        ip="127.0.0.1", kernel_spec_manager=KernelSpecManager(kernel_dirs=[])
    )
    client = NotebookClient(notebook, km=kernel, timeout=120)
    client.execute(cwd=NOTEBOOK.parent, cleanup_kc=True)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2

    found = json.loads("".join(output.text for output in notebook.cells[-1].outputs))
    assert found["ended"] == ["closed", 0] and found["tidied"]
    counts = found["counts"]
    assert (len(counts), counts[0], counts[-1], found["lost"]) == (128, 800, 638, 162)
    # The transfer matrix of the linear lattice has these tunes.
    qx, qy = found["tunes"]["near the axis"]
    assert (qx, qy) == pytest.approx((0.3096, 0.2060), abs=5e-4)
    assert found["tunes"]["far out in x"][0] > qx + 0.005
    assert found["tunes"]["far out in y"][1] > qy + 0.005
