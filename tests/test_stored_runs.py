"""What version 0.1.0 stored opens today. That version is taken from git, and writes the runs itself."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import colada
from colada.training.recipes import load_recipe

RELEASE = "bc856c0"
TINY = {"widths": (8, 24), "cascades": 2, "pretrain_steps": 1, "steps": 1, "batch_size": 1}
RUNS = {
    "colada": ("colada", TINY),
    "paper": ("paper", TINY),
    "unet": ("unet", {"steps": 0}),
    "d5c5": ("d5c5", {"steps": 1, "batch_size": 1, "cascades": 3}),
    "varnet": ("varnet", {"steps": 0}),
    "no-encoder": ("paper", TINY | {"encoder": "none"}),
    "lean-paper": ("paper", TINY | {"backbone": "lean"}),
    "patches": ("colada", TINY | {"patch_weight": 0.1, "correction": False, "shared": False}),
    "cnn": ("colada", TINY | {"backbone": "cnn", "refine_at": (1, 99)}),
}
BROKEN_OFF = {"widths": (24, 24), "cascades": 2, "pretrain_steps": 1, "steps": 4, "batch_size": 1, "validate_every": 2}
TUNING = {"init": "colada", "steps": 4, "batch_size": 1, "validate_every": 2}
WRITE = f"""
import numpy as np, colada

def interrupt(row):
    if (row["stage"], row["step"]) == (2, 2):
        raise KeyboardInterrupt

scans, test = colada.phantoms(2, slices=1, size=32), colada.phantoms(1, slices=1, size=64, coils=3, seed=1)[0]
models = {{name: colada.train(scans, name, recipe, **settings) for name, (recipe, settings) in {RUNS!r}.items()}}
models |= {{f"shipped-{{name}}": colada.load_model(name) for name in ("colada", "unet", "d5c5")}}
np.savez("images", **{{name: model.reconstruct(test.undersample(4)) for name, model in models.items()}})
for folder, settings in {{"broken-off": {BROKEN_OFF!r}, "broken-tuning": {TUNING!r}}}.items():
    try:
        colada.train(scans, folder, on_log=interrupt, **settings)
    except KeyboardInterrupt:
        pass
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A folder with the old package, its runs, and the images that it got from them."""
    folder = tmp_path_factory.mktemp("old")
    archive = subprocess.run(["git", "archive", RELEASE, "colada"], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "package", filter="data")
    environment = os.environ | {"PYTHONPATH": str(folder / "package"), "COLADA_FLOAT32": "1"}
    subprocess.run([sys.executable, "-c", WRITE], cwd=folder, env=environment, check=True)
    return folder


def test_everything_that_format_1_stored(old, monkeypatch, subtests):
    """One test, so that parallel workers write the runs once."""
    monkeypatch.setenv("COLADA_FLOAT32", "1")
    scans, test = colada.phantoms(2, slices=1, size=32), colada.phantoms(1, slices=1, size=64, coils=3, seed=1)[0]
    for name, images in np.load(old / "images.npz").items():
        with subtests.test(name):
            shipped = old / "package/colada/weights" / f"{name.removeprefix('shipped-')}.safetensors"
            model = colada.load_model(old / name if name in RUNS else shipped)
            np.testing.assert_allclose(model.reconstruct(test.undersample(4)), images, atol=1e-4)
            if name in RUNS:
                assert load_recipe(old / name / "recipe.toml") == model.recipe and len(colada.Run(old / name).metrics)

    assert [colada.load_model(old / name).recipe.network for name in list(RUNS)[:5]] == list(RUNS)[:5]
    assert colada.train(scans, old / "paper", "paper", pretrain_steps=1, steps=1, batch_size=1).finished
    assert colada.train(scans, old / "tuned", init=old / "colada", steps=1, batch_size=1).finished

    assert colada.train(scans, old / "broken-tuning", **TUNING).model.record["slices_seen"] <= 5004
    assert colada.train(scans, old / "colada", old / "colada/recipe.toml").finished
    (old / "other.toml").write_text("learning_rate = 0.1")
    with pytest.raises(colada.ColadaError, match="already holds another run .its learning_rate"):
        colada.train(scans, old / "broken-off", old / "other.toml", **BROKEN_OFF)

    before = colada.Run(old / "broken-off").metrics
    resumed = colada.train(scans, old / "broken-off", **BROKEN_OFF)
    assert resumed.finished and resumed.metrics["step"].tolist() == [0, 1, 0, 1, 2, 3, 4]
    np.testing.assert_allclose(resumed.metrics["loss"][:5], before["loss"])
