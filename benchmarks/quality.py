"""Scores the shipped models on real and simulated scans, beside BART, and writes the tables in docs/results.md."""

import argparse
from pathlib import Path

from common import publish, real_brains
from pandas import DataFrame, concat
from peers import bart_images

import colada
from colada.evaluation.scoring import ALL_MODELS, LOW_RESOLUTION
from colada.inference.metrics import scores

CASES = {
    "every 2nd": (2, "regular"),
    "every 3rd": (3, "regular"),
    "every 4th": (4, "regular"),
    "random 4X": (4, "random"),
    "random 10X": (10, "random"),
}
SWEEP_RATES = (2, 4, 10, 16)


def real_scans(data: Path) -> list[colada.Scan]:
    """Every fully sampled slice from a scanner."""
    scans = colada.load_all(sorted((data / "scanner").glob("*.npy")), axes="slice,coil,readout,phase")
    prescan = colada.load(data / "raw/prescan_16coil.npy", axes="coil,readout,phase")
    return [*scans, colada.load(data / "raw/t1_sagittal_1coil.mat"), prescan]


def beside_bart(data: Path) -> None:
    """The multi-coil brains under five masks. BART gets its best setting for each case."""
    brains = real_brains(data)
    models, rows = {name: colada.load_model(name) for name in ("zero-filled", "sense", *ALL_MODELS[1:])}, []
    for scan in brains:
        for case, (rate, kind) in CASES.items():
            measured, reference = scan.undersample(rate, kind), scan.reference()
            psnr = {"BART": max(scores(reference, image[None])["psnr"] for image in bart_images(measured))}
            psnr |= {name: scores(reference, model.reconstruct(measured))["psnr"] for name, model in models.items()}
            control = models["zero-filled"].reconstruct(scan.undersample(measured.acceleration, "center"))
            psnr[LOW_RESOLUTION] = scores(reference, control)["psnr"]
            rows.append({"file": scan.name, "case": case, **psnr})
    results = DataFrame(rows).set_index(["file", "case"])
    leads = results.sub(results["BART"], axis=0)
    means, mean_leads = (each.groupby("case", sort=False).mean() for each in (results, leads))

    lines = [["BART", *map("{:.2f}".format, means["BART"]), ""]]
    for name in (LOW_RESOLUTION, *models):
        cells = map("{:.2f} ({:+.2f})".format, means[name], mean_leads[name])
        lines.append([name, *cells, f"{leads[name].min():+.2f}"])
    publish("results.md", "bart", [[f"{len(brains)} real brains", *CASES, "worst case"], *lines])
    by_file = [[f"`{scan.name}`", *map("{:+.2f}".format, leads["colada"][scan.name])] for scan in brains]
    publish("results.md", "files", [["colada over BART", *CASES], *by_file])


def over_zero_filling(data: Path) -> None:
    """Each real scan under every kind of mask, from 2X to 16X."""
    models = [colada.load_model(name) for name in ("zero-filled", "colada")]
    lines, below = [], []
    for scan in real_scans(data):
        gains: dict[tuple[str, int], float] = {}
        for kind in colada.MASKS:
            psnr = colada.evaluate(scan, models, accelerations=SWEEP_RATES, mask=kind)["psnr"].to_numpy()
            gains |= {(kind, rate): gain for rate, gain in zip(SWEEP_RATES, psnr[1::2] - psnr[::2])}
        worst = min(gains, key=gains.__getitem__)
        cells = [f"{gains['random', rate]:+.2f}" for rate in SWEEP_RATES]
        lines.append([f"`{scan.name}`", *cells, "{:+.2f} ({} {}X)".format(gains[worst], *worst)])
        below += [f"`{scan.name}`, {kind} {rate}X ({gain:+.2f})" for (kind, rate), gain in gains.items() if gain < 0]
    header = ["colada over zero filling", *(f"random {rate}X" for rate in SWEEP_RATES), "worst of all kinds"]
    cases = len(lines) * len(colada.MASKS) * len(SWEEP_RATES)
    note = f"Below zero filling in {len(below)} of {cases} cases: {'; '.join(below) or 'none'}."
    publish("results.md", "sweep", [header, *lines], note)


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
    """The validation volumes, under the standard simulation."""
    for name, coils in (("one", 1), ("eight", 8)):
        results = colada.evaluate(data / "val", ALL_MODELS, coils=coils)
        control = colada.evaluate(data / "val", "zero-filled", mask="center", coils=coils).assign(model=LOW_RESOLUTION)
        results = concat([control, results])
        publish("results.md", name, table("1 coil" if coils == 1 else "8 coils", results))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (beside_bart, over_zero_filling, simulated)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scanner/, raw/ and val/; see docs/model-card.md")
    parser.add_argument("--job", action="append", choices=jobs, help="default: all")
    arguments = parser.parse_args()
    for name in arguments.job or jobs:
        jobs[name](arguments.data)
