"""The manual's commands and snippets run, and its links lead somewhere. A ```console block is not run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import colada

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, cli, images, tmp_path, monkeypatch):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target

    shutil.copytree(images, tmp_path / "images")
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        assert cli(*shlex.split(line, comments=True)[1:])[0] == 0, line
    for text in blocks(page, "toml"):
        Path("recipe.toml").write_text(text)
        assert colada.train("images", "run", "recipe.toml", pretrain_steps=0, steps=0).finished
    if code := "\n".join(blocks(page, "python")):
        subprocess.run([sys.executable, "-c", code], check=True)
