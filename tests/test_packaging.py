"""The wheel, built from the sdist, works away from the checkout and without nbdev."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
USE = """
import os, sys
sys.modules.update(nbdev=None, fastcore=None)  # importing either now fails
import colada, colada.cli
assert colada.__file__.startswith(os.environ["PYTHONPATH"])
assert colada.cli.main(["demo"]) == colada.cli.main(["tutorials", "--out", "lessons"]) == 0
viewer = colada.Viewer()
assert viewer.scores["colada"]["psnr"] > viewer.scores["d5c5"]["psnr"]
viewer.close()
"""


def test_the_wheel(tmp_path):
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "runs", "out")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    (wheel,) = (source / "dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)

    assert (tmp_path / "out/demo/demo.png").exists() and len(list((tmp_path / "lessons").iterdir())) == 8
    assert (site / "colada/py.typed").exists()
    assert sum(path.stat().st_size for path in (site / "colada/weights").iterdir()) < 32e6
