"""Run every notebook here, each in an empty folder, and fail at the first cell that raises."""

import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

if __name__ == "__main__":
    for path in sorted(Path(__file__).parent.glob("*.ipynb")):
        with tempfile.TemporaryDirectory() as folder:
            NotebookClient(nbformat.read(path, as_version=4), timeout=900).execute(cwd=folder)
        print(f"ran {path.name}", flush=True)
