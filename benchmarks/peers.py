"""BART's ESPIRiT with l1-wavelet, as a careful user would run it."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

import colada
from colada.physics.fourier import root_sum_of_squares, to_image

WEIGHTS = (0.001, 0.004, 0.015)
MAPS = ("-m1 -c0", "-m2")


def bart_images(scan: colada.Scan) -> list[np.ndarray]:
    """The first slice for each of `MAPS` and `WEIGHTS`. Measured lines are put back, which only helps."""
    mask = torch.from_numpy(scan.mask())
    measured, lines = scan.read(0) * mask, min(scan.center_lines, 24)
    kspace, images = measured.permute(1, 2, 0)[:, :, None].numpy(), []
    with tempfile.TemporaryDirectory() as folder:

        def bart(command: str) -> None:
            subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)

        kspace.ravel("F").tofile(Path(folder, "k.cfl"))
        Path(folder, "k.hdr").write_text("# Dimensions\n{} {} {} {}\n".format(*kspace.shape))
        for maps in MAPS:
            bart(f"ecalib {maps} -k6:{min(max(lines // 2, 2), 6)}:1 -r24:{lines}:1 k maps")
            for weight in WEIGHTS:
                bart(f"pics -S -e -l1 -r{weight} -i60 k maps x")
                bart("fmac -s16 x maps coils")
                bart("fft -u 3 coils filled")
                stored = np.fromfile(Path(folder, "filled.cfl"), np.complex64).reshape(*kspace.shape[::-1])
                filled = torch.from_numpy(stored[:, 0]).mT
                filled = filled * (filled.conj() * measured).sum().sgn()  # pics flips the sign at sizes of 4n + 2
                images.append(scan.to_output(root_sum_of_squares(to_image(torch.where(mask, measured, filled)))))
    return images
