"""Runs the notebooks and stores their outputs, without the progress bars."""

import tempfile
from pathlib import Path

import nbclient
import nbformat

for path in sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as empty:
        nbclient.execute(notebook, cwd=empty, record_timing=False)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
