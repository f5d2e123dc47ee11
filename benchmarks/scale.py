"""Shows that time and memory stay in bounds on many files, many steps and one large file."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import brain_file, clock, peak_megabytes, publish

import colada
from colada.formats.writers import write_cfl
from colada.physics.fourier import to_kspace
from colada.physics.phantoms import head_phantom
from colada.physics.simulation import simulate_coils

IMPORTS = "import colada; colada.train, colada.reconstruct, colada.evaluate"


def linked(source: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        os.link(source, folder / f"{number}.h5")
    return folder


def volume_row(folder: Path) -> list[str]:
    """A 3 GB volume. Zero filling stands in for a model, which adds the memory of one slice."""
    shape, rng = (256, 256, 176), np.random.default_rng(0)
    profile = np.hanning(shape[0]).astype(np.float32)[:, None, None]
    coils = simulate_coils(torch.from_numpy(head_phantom(0, shape[1:])), 32, rng)
    along = to_kspace(torch.from_numpy(profile) + 0j, dims=(0,)) + 1e-2 * torch.randn(shape[0], 1, 1)
    write_cfl(path := folder / "volume.cfl", ((along * to_kspace(coil)).numpy() for coil in coils), shape, 32, 1)
    work = f"colada.reconstruct({str(path)!r}, {str(folder / 'volume')!r}, 'zero-filled', 4, 'gaussian')"
    return ["reconstruct a 3D scan of 256×256×176, with 32 coils (3 GB)", f"{peak_megabytes(IMPORTS, work):.0f} MB"]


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
    return [*table, volume_row(folder)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        publish("speed.md", "scale", [["Job", "Time, or peak memory above the imports"], *rows(Path(name))])
