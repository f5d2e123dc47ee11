"""Shows that time and memory stay in bounds on many files, many steps and one large file."""

import os
import tempfile
from pathlib import Path

from common import brain_file, clock, peak_megabytes, publish

import colada

IMPORTS = "import colada; colada.train, colada.reconstruct, colada.evaluate"


def linked(source: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        os.link(source, folder / f"{number}.h5")
    return folder


def rows(folder: Path) -> list[list[str]]:
    usual, small = brain_file(folder / "usual.h5"), brain_file(folder / "small.h5", 2, 4, (128, 64))
    many = linked(usual, folder / "many", 5000)
    table = [
        ["index 5,000 files of 16 coils, 640×320 (in the disk cache)", f"{clock(lambda: colada.load_all(many)):.1f} s"]
    ]

    for files, steps in ((50, 20), (500, 200)):
        data = linked(small, folder / str(files), files)
        work = f"colada.train({str(data)!r}, {str(data / 'run')!r}, pretrain_steps=2, steps={steps}, batch_size=2)"
        table.append([f"train on {files} small files for {steps} steps", f"{peak_megabytes(IMPORTS, work):.0f} MB"])

    large, out = str(brain_file(folder / "large.h5", slices=40)), str(folder / "out")
    cap = "import resource, psutil; used = psutil.Process().memory_info().data"
    cap += "; resource.setrlimit(resource.RLIMIT_DATA, (used + 2**31,) * 2)"
    for name, work in {
        "reconstruct": f"colada.reconstruct({large!r}, {out!r}, acceleration=4)",
        "train on": f"colada.train({large!r}, {out!r}, pretrain_steps=1, steps=1, batch_size=1, pretrain_batch_size=1)",
    }.items():
        table.append(
            [f"{name} one 1 GB file, under a cap of 2 GB", f"{peak_megabytes(f'{IMPORTS}; {cap}', work):.0f} MB"]
        )
    return table


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        publish("speed.md", "scale", [["Job", "Time, or peak memory above the imports"], *rows(Path(name))])
