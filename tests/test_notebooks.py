import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

every_notebook = pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)


def complaints(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]


@every_notebook
def test_it_is_stored_small_and_with_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert complaints(notebook) == []
    assert path.stat().st_size < 500_000
    assert not re.search(r"[\"' ]/(home|tmp|root|Users)/", path.read_text(encoding="utf-8"))


@every_notebook
def test_each_plotting_cell_is_stored_with_its_figure(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code" and re.search(r"mi\.plot\.|az\.plot_|plt\.subplots", cell.source):
            assert any("image/png" in output.get("data", {}) for output in cell.outputs), cell.source


@pytest.mark.examples
@pytest.mark.filterwarnings("ignore")  # The client's own. A notebook's warnings are among its outputs.
@every_notebook
def test_it_runs_from_top_to_bottom_without_a_warning(path, tmp_path, monkeypatch):
    # Unlike most tests, a notebook computes for longer than it compiles.
    monkeypatch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", "").replace("level=0", "level=1"))
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    assert complaints(notebook) == []
