import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the suite runs one test on each core
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, output and errors."""
    from colada.cli import main

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def tool():
    """Finds a program of the system, or skips the test and says how to get it."""

    def find(name, package):
        return shutil.which(name) or pytest.skip(f"needs `apt-get install {package}`")

    return find


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Six small NIfTI volumes of three subjects."""
    import nibabel
    import numpy as np

    from colada.physics.phantoms import head_phantom

    folder = tmp_path_factory.mktemp("images")
    for number in range(6):
        sequence = ("T1", "T2")[number % 2]
        volume = np.stack([head_phantom(10 * number + index, (48, 40), sequence) for index in range(3)], -1)
        image = nibabel.Nifti1Image((255 * volume).astype(np.uint8), np.diag([0.9, -0.9, 5, 1]))
        nibabel.save(image, folder / f"sub-{number // 2}_{sequence}w.nii.gz")
    return folder


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "tiny.toml"
    path.write_text("widths = [8, 24]\ncascades = 2\nencoder_cascades = 1\nstrips = 1\nvalidate_every = 10\n")
    return path
