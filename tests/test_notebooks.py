"""Every notebook runs, and the package is what they export."""

import ast
import multiprocessing
import re
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbdev.test
import nbformat
import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
LAYERS = ["errors", "files", "hardware", "progress", "plotting", "physics", "data", "formats", "models"]
LAYERS += ["inference", "training", "evaluation", "widgets", "cli"]

# Most notebooks take less time than their imports, so each gets a copy of one process that has made those.
FRESH = multiprocessing.get_context("forkserver")
FRESH.set_forkserver_preload(["nbdev.test", "torch._dynamo", "colada.evaluation.studies", "colada.plotting"])


def passes(notebook):
    with ProcessPoolExecutor(1, FRESH) as process:
        return process.submit(nbdev.test.test_nb, Path(notebook)).result()[0]


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: str(path.relative_to(ROOT / "nbs")))
def test_notebook_runs(notebook, tmp_path):
    assert passes(shutil.copy(notebook, tmp_path) if notebook.parent.name == "tutorials" else notebook)  # those write


def test_links_lead_somewhere():
    """A tutorial may be copied away with the others, so it links to them alone."""
    for notebook in NOTEBOOKS:
        text = "\n".join(cell.source for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "markdown")
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (notebook.parent / target).exists(), (notebook, target)
            assert notebook.parent.name != "tutorials" or "/" not in target, (notebook, target)


@pytest.mark.parametrize("total", [2, 3])
def test_a_failing_notebook_is_noticed(total, tmp_path):
    cells = [nbformat.v4.new_code_cell(f"assert 1 + 1 == {total}")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "sum.ipynb")
    assert passes(tmp_path / "sum.ipynb") == (total == 2)


def modules(root):
    return {path.relative_to(root): path.read_text() for path in (root / "colada").rglob("*.py")}


def test_modules_match_the_notebooks(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    subprocess.run(["nbdev_export"], cwd=tmp_path, check=True)
    exported, present = modules(tmp_path), modules(ROOT)
    stale = [str(path) for path in exported | present if exported.get(path) != present.get(path)]
    assert not stale, "run `make export`, and delete modules that have no notebook"


def test_imports_point_one_way():
    edges = set()
    for path, source in modules(ROOT).items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module and path.stem != "__init__":
                target = [*path.parts[: -node.level], *node.module.split(".")] if node.level else node.module.split(".")
                if target[0] == "colada":
                    edges.add((Path(path.parts[1]).stem, target[1]))
    assert ("training", "models") in edges and ("models", "data") not in edges
    assert not {(user, used) for user, used in edges if LAYERS.index(used) > LAYERS.index(user)}
