"""Fits the error map's two constants on training images, and writes its scores on real scans into docs/errors.md."""

import argparse
from pathlib import Path

import numpy as np
import torch
from common import clock, publish, real_brains
from pandas import DataFrame
from scipy import ndimage, optimize, stats

import colada
from colada.inference.metrics import scores
from colada.inference.uncertainty import error_spread
from colada.training.batches import Batches

OTHERS = ("zero-filled", "sense", "unet", "d5c5", "paper")


def head_of(reference: np.ndarray) -> np.ndarray:
    return ndimage.binary_fill_holes(ndimage.gaussian_filter(reference, 2) > 0.1 * np.percentile(reference, 99))


@torch.inference_mode()
def constants(data: Path, slices: int = 100) -> None:
    """Those with which the default model is right on average, on varied simulations."""
    masks = ("random",) * 5 + ("regular", "variable-density", "equispaced", "gaussian")
    recipe = colada.Recipe(accelerations=(3, 4, 4, 6, 8, 10, 10), masks=masks, coils=(1, 4, 4, 8, 8), vary_masks=True)
    batches = Batches([colada.load_all(data / "train")], recipe, 1)
    network, cases = colada.load_model("colada", "cpu").network, []
    for step in range(slices):
        (view,), known = batches[step][0].measurements()
        view, scale = view.normalized()
        reference = known.divided_by(scale).zero_filled()[0].numpy()
        cases.append((reference, head_of(reference), *map(np.asarray, error_spread(network, view))))

    def coverage(bound: float) -> float:
        within = (np.abs(x - truth)[head] <= np.hypot(known, bound * s)[head] for truth, head, x, known, s in cases)
        return float(np.mean([each.mean() for each in within]))

    def excess(gain: float) -> float:
        expected = [x.max() ** 2 / np.mean(known**2 + (gain * s) ** 2) for _, _, x, known, s in cases]
        true = [truth.max() ** 2 / np.mean((x - truth) ** 2) for truth, _, x, _, _ in cases]
        return float(np.median(np.log(np.divide(expected, true))))

    bound, gain = optimize.brentq(lambda each: coverage(each) - 0.9, 0.1, 10), optimize.brentq(excess, 0.1, 10)
    print(f"BOUND, ROOT_MEAN_SQUARE = {bound:.2f}, {gain:.2f}")


def case_of(scan: colada.Scan, model: colada.Model) -> dict[str, float]:
    found: list[np.ndarray] = []
    slower = clock(lambda: found.extend(colada.error_map(scan, model))) / clock(lambda: model.reconstruct(scan))
    (image,), (bound,), (expected,) = found
    error, head = np.abs(image - scan.reference()[0]), head_of(scan.reference()[0])

    def ranking(guess: np.ndarray) -> float:
        return stats.spearmanr(*(ndimage.gaussian_filter(each, 2)[head] for each in (guess, error))).statistic

    return {
        "map": ranking(bound),
        "edges": ranking(np.hypot(*np.gradient(image))),
        "covered": (error <= bound)[head].mean(),
        "off": abs(expected - scores(scan.reference(), image[None])["psnr"]),
        "time": slower,
    }


def real(data: Path) -> None:
    cases = [("colada", rate, "random") for rate in (4, 10, 16)] + [
        ("colada", 3, "regular"),
        ("colada", 10, "variable-density"),
    ]
    rows = [["Model, mask", "Spearman", "an edge detector's", "within the bound", "PSNR off by", "time"]]
    for name, rate, kind in cases + [(name, 4, "random") for name in OTHERS]:
        table = DataFrame(
            [case_of(scan.undersample(rate, kind), colada.load_model(name)) for scan in real_brains(data)]
        )
        mean, covered = table.mean(), table["covered"]
        within = f"{covered.mean():.0%} ({covered.min():.0%} to {covered.max():.0%})"
        cells = f"{mean['map']:.2f}", f"{mean['edges']:.2f}", within, f"{mean['off']:.1f} dB"
        rows.append([f"`{name}`, {kind} {rate}X", *cells, f"{table['time'].median():.1f}×"])
    publish("errors.md", "map", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scanner/ and train/; see docs/model-card.md")
    parser.add_argument("--fit", action="store_true", help="only print the constants, for inference/uncertainty.ipynb")
    arguments = parser.parse_args()
    (constants if arguments.fit else real)(arguments.data)
