"""The manual's commands and snippets run, and its links lead somewhere. A ```console block is not run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import pytest

import colada

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


PACKAGES = {"bart": "bart", "ismrmrd_generate_cartesian_shepp_logan": "ismrmrd-tools", "mkdir": "coreutils"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, cli, tool, images, tmp_path, monkeypatch):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target

    shutil.copytree(images, tmp_path / "images")
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line, comments=True)
        if program == "colada":
            assert cli(*words)[0] == 0, line
        else:
            subprocess.run([tool(program, PACKAGES[program]), *words], check=True)
    if page.name == "scanner-to-paper.md":
        scores = pandas.read_csv("paper/scores.csv")
        assert scores["model"].tolist() == ["colada", "BART"] and scores["psnr"].min() > 25
        assert "BART" in Path("paper/table.tex").read_text() and Path("paper/figure-4X.png").exists()
        assert colada.load("dicom/meas").shape == (1, 1, 128, 128)
    for text in blocks(page, "toml"):
        Path("recipe.toml").write_text(text)
        assert colada.train("images", "run", "recipe.toml", pretrain_steps=0, steps=0).finished
    if code := "\n".join(blocks(page, "python")):
        subprocess.run([sys.executable, "-c", code], check=True)
