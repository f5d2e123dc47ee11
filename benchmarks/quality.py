"""Scores the shipped models beside BART, and writes the tables in docs/results.md."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas
import torch
from common import publish
from pandas import DataFrame

import colada
from colada.evaluation.metrics import scores
from colada.evaluation.scoring import ALL_MODELS
from colada.physics.fourier import root_sum_of_squares, to_image

RATES, WEIGHTS = (4, 10, 16), (0.001, 0.003, 0.02)


def bart_images(scan: colada.Scan) -> list[np.ndarray]:
    """One slice by ESPIRiT and l1-wavelet, for each of `WEIGHTS`. Measured lines are put back, which only helps."""
    mask = torch.from_numpy(scan.mask())
    kspace = (scan.read(0) * mask).permute(1, 2, 0)[:, :, None].numpy()
    with tempfile.TemporaryDirectory() as folder:

        def bart(command: str) -> None:
            subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)

        kspace.ravel("F").tofile(Path(folder, "k.cfl"))
        Path(folder, "k.hdr").write_text("# Dimensions\n{} {} {} {}\n".format(*kspace.shape))
        bart(f"ecalib -m1 -c0 -k6:{min(max(scan.center_lines // 2, 2), 6)}:1 -r24:{scan.center_lines}:1 k maps")
        images = []
        for weight in WEIGHTS:
            for command in (f"pics -S -l1 -r{weight} -i100 k maps x", "fmac x maps coils", "fft -u 3 coils filled"):
                bart(command)
            filled = torch.from_numpy(
                np.fromfile(Path(folder, "filled.cfl"), np.complex64).reshape(*kspace.shape[::-1])[:, 0]
            ).mT
            images.append(root_sum_of_squares(to_image(torch.where(mask, scan.read(0), filled))).numpy())
    return images


def bart_scores(scans: list[colada.Scan]) -> DataFrame:
    """BART's scores, with the best weight for each slice and acceleration."""
    rows = []
    for scan in scans:
        for rate in RATES:
            tried = [scores(scan.reference(), image[None]) for image in bart_images(scan.undersample(rate))]
            rows.append({"model": "BART", "acceleration": rate, **max(tried, key=lambda each: each["psnr"])})
    return DataFrame(rows)


def table(title: str, results: DataFrame) -> list[list[str]]:
    """Mean PSNR with its gain over zero filling, and SSIM."""
    means, rates = results.groupby(["model", "acceleration"])[["psnr", "ssim"]].mean(), results["acceleration"].unique()

    def cell(model: str, rate: float) -> str:
        psnr, ssim = means.loc[model, rate]
        gain = "" if model == "zero-filled" else f" ({psnr - means.loc['zero-filled', rate]['psnr']:+.2f})"
        return f"{psnr:.2f}{gain} / {ssim:.3f}"

    rows = [[model, *(cell(model, rate) for rate in rates)] for model in results["model"].unique()]
    return [[title, *(f"{rate:g}X" for rate in rates)], *rows]


def simulated(data: Path) -> None:
    for name, coils in (("one", 1), ("eight", 8)):
        results = colada.evaluate(data / "val", ALL_MODELS, coils=coils)
        publish("results.md", name, table("1 coil" if coils == 1 else "8 coils", results))


def scanners(data: Path) -> None:
    real = {"t1_sagittal_1coil.mat": None, "prescan_16coil.npy": "coil,readout,phase"}
    for name, axes in real.items():
        seeds = [
            colada.evaluate(data / "raw" / name, ALL_MODELS, accelerations=(4, 10), seed=seed, axes=axes)
            for seed in range(5)
        ]
        publish("results.md", name, table(f"`{name}`", pandas.concat(seeds)))


def beside_bart(data: Path) -> None:
    middles = [scan.select([len(scan) // 2]) for scan in colada.load_all(data / "val", coils=8)[::3]]
    results = pandas.concat([colada.evaluate(middles, ["zero-filled", "colada"]), bart_scores(middles)])
    publish("results.md", "bart", table(f"8 coils, {len(middles)} slices", results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with val/ and raw/; see docs/model-card.md")
    folder = parser.parse_args().data
    for job in (simulated, scanners, beside_bart):
        job(folder)
