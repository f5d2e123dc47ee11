"""BART's ESPIRiT with l1-wavelet, as a careful user would run it."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import clock

import colada
from colada.formats.writers import write_cfl
from colada.physics.fourier import root_sum_of_squares, to_image, to_kspace

WEIGHTS = (0.001, 0.004, 0.015)
MAPS = ("-m1 -c0", "-m2")


def run_bart(folder: str, *commands: str) -> None:
    for command in commands:
        subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)


def bart_seconds(scan: colada.Scan) -> float:
    """One `ecalib` and one `pics` of the first slice, with its readout cropped as ours is."""
    kspace = to_kspace(scan.measure(0).coil_images)[0] * torch.from_numpy(scan.mask())
    with tempfile.TemporaryDirectory() as folder:
        write_cfl(Path(folder, "k.cfl"), kspace.numpy(), kspace.shape[1:], len(kspace), 1)
        return clock(lambda: run_bart(folder, "ecalib -m1 -c0 k maps", "pics -S -e -l1 -r0.004 -i60 k maps x"))


def bart_images(scan: colada.Scan) -> list[np.ndarray]:
    """The first slice for each of `MAPS` and `WEIGHTS`. Measured lines are put back, which only helps."""
    mask = torch.from_numpy(scan.mask())
    measured, lines = scan.read(0) * mask, min(scan.center_lines, 24)
    (coils, height, width), images = measured.shape, []
    with tempfile.TemporaryDirectory() as folder:
        write_cfl(Path(folder, "k.cfl"), measured.numpy(), (height, width), coils, 1)
        for maps in MAPS:
            run_bart(folder, f"ecalib {maps} -k6:{min(max(lines // 2, 2), 6)}:1 -r24:{lines}:1 k maps")
            for weight in WEIGHTS:
                run_bart(folder, f"pics -S -e -l1 -r{weight} -i60 k maps x")
                run_bart(folder, "fmac -s16 x maps coils", "fft -u 3 coils filled")
                stored = np.fromfile(Path(folder, "filled.cfl"), np.complex64).reshape(coils, width, height)
                filled = torch.from_numpy(stored).mT
                filled = filled * (filled.conj() * measured).sum().sgn()  # pics flips the sign at sizes of 4n + 2
                images.append(scan.to_output(root_sum_of_squares(to_image(torch.where(mask, measured, filled)))))
    return images
