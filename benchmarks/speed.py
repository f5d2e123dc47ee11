"""Times colada beside the fastmri package and BART in one run, and writes the table in docs/speed.md."""

import os
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from common import DEVICE, brain_file, hardware, peak_megabytes, publish, seconds
from fastmri.data import SliceDataset, subsample, transforms
from fastmri.models import Unet, VarNet, VarNetBlock
from lightning_fabric.utilities import move_data_to_device
from peers import bart_seconds
from torch import Tensor, nn

import colada
from colada.hardware import uses_bfloat16
from colada.models.consistency import mismatch
from colada.physics.coils import estimate_sensitivities
from colada.physics.fourier import to_kspace
from colada.training.batches import Batches, collate
from colada.training.objectives import reconstruction
from colada.training.optimizer import Optimizer

Work = Callable[[], object]
BATCH = 4 if DEVICE.type == "cuda" else 1


def varnet_inputs(path: Path, cropped: bool = False) -> tuple[Tensor, Tensor]:
    """The first slice at 4X, as VarNet takes it."""
    scan = colada.load(path).undersample(4)
    kspace = to_kspace(scan.measure(0).coil_images) if cropped else scan.read(0)[None]
    mask = torch.from_numpy(scan.mask()).view(1, 1, 1, -1, 1)
    return (torch.view_as_real(kspace) * mask).to(DEVICE), mask.to(DEVICE)


def varnet_step(path: Path) -> Work:
    network, inputs = VarNet().to(DEVICE), varnet_inputs(path)
    optimizer = torch.optim.Adam(network.parameters(), 3e-4)

    def step() -> None:
        optimizer.zero_grad()
        network(*inputs).abs().mean().backward()
        optimizer.step()

    return step


def our_step(path: Path, size: int = 1) -> Work:
    """A whole step of stage 2, with reading the file."""
    model = colada.load_model()
    model.network.start_stage(2)
    optimizer, batches = (
        Optimizer(model.parameters(), 1e-5, 1000),
        Batches([[colada.load(path)]], colada.Recipe(), size),
    )

    def step() -> None:
        model.zero_grad()
        reconstruction(model, collate(move_data_to_device(batches[0], DEVICE)))["loss"].backward()
        optimizer.clip()
        optimizer.step(0)

    return step


def training_megabytes(make_step: Callable[[Path], Work], path: Path) -> float:
    if DEVICE.type == "cpu":
        return peak_megabytes(f"import speed\nstep = speed.{make_step.__name__}({str(path)!r})", "step()")
    step = make_step(path)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def row(work: str, peer: str, ours: float, theirs: float, target: str, unit: str = "ms") -> list[str]:
    scale = 1000 if unit == "ms" else 1
    return [
        work,
        f"{ours * scale:,.1f} {unit}",
        peer,
        f"{theirs * scale:,.1f} {unit}",
        f"**{theirs / ours:.1f}×**",
        target,
    ]


@torch.inference_mode()
def inference(big: Path, more: Path, single: Path) -> list[list[str]]:
    model, varnet, unet = colada.load_model(), VarNet().to(DEVICE).eval(), Unet(1, 1).to(DEVICE).eval()

    def from_file(path: Path, kind: str = "random", **environment: str) -> float:
        with patch.dict(os.environ, environment):
            return seconds(lambda: model.reconstruct(colada.load(path).select([0]).undersample(4, kind)), 1)

    rounds = [  # in turns, so that a slow spell of the machine does not fall on one case alone
        (from_file(big), from_file(big, "regular"), from_file(more), from_file(big, COLADA_FLOAT32="1"))
        for _ in range(5)
    ]
    ours, regular, coils, plain = map(statistics.median, zip(*rounds))
    whole, cropped = (seconds(partial(varnet, *varnet_inputs(big, each)), 8) for each in (False, True))
    theirs = seconds(partial(unet, torch.rand(1, 1, 320, 320, device=DEVICE)))
    rows = [
        row("16 coils, 640×320, file to image", "VarNet, forward only", ours, whole, "30×"),
        row("the same", "VarNet, readout already cropped", ours, cropped, "14×"),
        row("the same, in float32", "VarNet, forward only", plain, whole, "22×"),
        row("the same", "our own time for 32 coils", ours, coils, "at most 1.3×"),
        row("one coil, 320×320, file to image", "U-Net, forward only", from_file(single), theirs, "1×"),
    ]
    if DEVICE.type == "cuda":
        torch.set_float32_matmul_precision("high")
        compiled = seconds(partial(torch.compile(varnet), *varnet_inputs(big)))
        torch.set_float32_matmul_precision("highest")
        volume = seconds(lambda: model.reconstruct(colada.load(big).undersample(4))) / len(colada.load(big))
        rows.append(row("the volume's slices", "VarNet with TF32 and torch.compile", volume, compiled, ""))
    else:
        bart = min(bart_seconds(colada.load(big).undersample(4, "regular")) for _ in range(2))
        rows.insert(4, row("the same, every 4th line", "BART's `ecalib` and `pics`, cropped", regular, bart, "15×"))

    measurement = colada.load(big).undersample(4).measure(0, DEVICE).normalized()[0]
    maps, (kspace, mask) = estimate_sensitivities(measurement), varnet_inputs(big, cropped=True)
    step = seconds(partial(mismatch, measurement.combined(maps), measurement, maps))
    theirs = seconds(partial(VarNetBlock(nn.Identity()).to(DEVICE), kspace, kspace, mask, torch.view_as_real(maps)))
    return [*rows, row("consistency step, 16 coils, 320×320", "`VarNetBlock` without its U-Net", step, theirs, "3×")]


def training(big: Path) -> list[list[str]]:
    rows = [
        row(
            "stage 2, for each slice of 16 coils",
            "VarNet",
            seconds(our_step(big, BATCH), 4) / BATCH,
            seconds(varnet_step(big)),
            "15×",
        ),
        row(
            "its peak memory",
            "VarNet",
            training_megabytes(our_step, big),
            training_megabytes(varnet_step, big),
            "4×",
            "MB",
        ),
    ]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    transform = transforms.VarNetDataTransform(subsample.RandomMaskFunc([0.08], [4]), use_seed=False)
    theirs, ours = SliceDataset(big.parent, "multicoil", transform), Batches([[colada.load(big)]], colada.Recipe(), 4)
    feeding = seconds(lambda: ours[0]) / 4, seconds(lambda: [theirs[index] for index in range(4)]) / 4
    torch.set_num_threads(threads)
    return [*rows, row("feeding a slice, on one core", "`SliceDataset`, `VarNetDataTransform`", *feeding, "3×")]


def precision_cost() -> float:
    """The most that the fast path changes a PSNR, against float32."""
    scans = [colada.demo_scan(coils) for coils in (1, 16)]
    fast = colada.evaluate(scans)["psnr"]
    with patch.dict(os.environ, COLADA_FLOAT32="1"):
        return (colada.evaluate(scans)["psnr"] - fast).abs().max()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as many, tempfile.TemporaryDirectory() as one:
        big = brain_file(Path(many, "big.h5"), slices=16 if DEVICE.type == "cuda" else 4)
        single = brain_file(Path(one, "single.h5"), coils=1, size=(320, 320))
        rows = inference(big, brain_file(Path(one, "more.h5"), coils=32), single) + training(big)
    name, note = f"{DEVICE.type}-float32", f"{hardware()} Peers run as published, in float32."
    if uses_bfloat16(DEVICE):
        name, note = DEVICE.type, f"{note} Against float32, our PSNR moves by at most {precision_cost():.3f} dB."
    table = [["Work", "colada", "Peer", "Peer's", "Ratio", "Target"], *rows]
    publish("speed.md", name, table if DEVICE.type == "cpu" else [line[:-1] for line in table], note)
