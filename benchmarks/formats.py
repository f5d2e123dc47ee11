"""Times each way in and out beside the reconstruction, on a small and a large input. Takes a model's name or file."""

import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from common import hardware, publish

import colada
from colada.formats.writers import WRITERS, Result

build = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests" / "builders.py")))
MODEL = colada.load_model(*sys.argv[1:2])


def cpu_ms(work: Callable[[], object], slices: int) -> float:
    """The processor time for each slice, in the better of two runs."""
    times = []
    for _ in range(2):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * min(times) / slices


def read_all(path: str, **options: Any) -> None:
    scan = colada.load(path, **options)
    for index in range(len(scan)):
        scan.read(index)
        scan.read_maps(index, lines=True)


def in_2d(slices: int, coils: int, width: int) -> dict[str, float]:
    image = build.ifft(build.kspace_of(1, (width, width), coils))
    kspace = build.fft(np.pad(image, ((0, 0), (0, 0), (width // 2,) * 2, (0, 0)))).repeat(slices, 0)
    lines: Any = [(part[..., y], [], {"Lin": y, "Sli": z}) for z, part in enumerate(kspace) for y in range(width)]
    build.twix("a.dat", [lines], **{"sKSpace.lBaseResolution": width, "sKSpace.lPhaseEncodingLines": width})
    np.save("calibration.npy", kspace[..., width // 2 - 12 : width // 2 + 12])
    np.save("maps.npy", image.repeat(slices, 0))
    scan = colada.load("a.dat").undersample(4)
    one, calibrated = scan.select([0]), colada.load("a.dat", calibration="calibration.npy").undersample(4).select([0])
    result = Result(scan, {"reconstruction": scan.reference()})

    def write(name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[name].write(result, Path(folder, "a" + WRITERS[name].suffixes[0]))

    colada.reconstruct(scan, "theirs", "zero-filled")
    whole: dict[str, Callable[[], object]] = {
        "read Siemens": partial(read_all, "a.dat"),
        "read Siemens and `--maps`": partial(read_all, "a.dat", maps="maps.npy"),
        "read Siemens, and maps from `--calibration`": partial(read_all, "a.dat", calibration="calibration.npy"),
        "write DICOM": partial(write, "dicom"),
        "write `.cfl`": partial(write, "cfl"),
        "`simulate` to `.cfl`": partial(colada.simulate, scan, "masked", format="cfl", overwrite=True),
        "`evaluate --images`": partial(colada.evaluate, scan, [], images={"theirs": "theirs"}),
    }
    return {
        "**reconstruct in 2D**": cpu_ms(partial(MODEL.reconstruct, one), 1),
        "the same, with `--calibration`": cpu_ms(partial(MODEL.reconstruct, calibrated), 1),
        "the same, with `--complex`": cpu_ms(partial(MODEL.reconstruct_complex, one), 1),
    } | {name: cpu_ms(work, slices) for name, work in whole.items()}


def in_3d(coils: int, shape: tuple[int, int, int]) -> dict[str, float]:
    volume, (positions, height, width) = build.volume_of(shape, coils), shape
    xml = build.header((positions, height, positions, height), lines=(0, height - 1, height // 2))
    build.mrd(Path("a.mrd"), xml, *(build.records(volume[..., z], kspace_encode_step_2=z) for z in range(width)))
    lines: Any = [(volume[..., y, z], [], {"Lin": y, "Par": z}) for z in range(width) for y in range(height)]
    build.twix("a.dat", [lines], tSequenceFileName='"pulseq"')
    build.cfl("a.cfl", volume, (3, 0, 1, 2))
    planes = np.moveaxis(build.ifft(volume, (1,)), 0, 3)
    build.h5(Path("a.h5"), np.ascontiguousarray(planes).view(np.float32))
    one = colada.load("a.cfl").undersample(4, "gaussian").select([positions // 2])
    files = {"3D ISMRMRD": "a.mrd", "3D Siemens": "a.dat", "3D BART": "a.cfl", "Calgary-Campinas": "a.h5"}
    reading = {f"read {name}": cpu_ms(partial(read_all, path), positions) for name, path in files.items()}
    return {"**reconstruct in 3D**": cpu_ms(partial(MODEL.reconstruct, one), 1)} | reading


if __name__ == "__main__":
    torch.set_num_threads(1)
    columns = []
    for flat, solid in (((1, 4, 128), (4, (32, 64, 48))), ((8, 16, 320), (16, (128, 128, 96)))):
        with tempfile.TemporaryDirectory() as name, chdir(name):
            columns.append(in_2d(*flat) | in_3d(*solid))
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    publish("formats.md", "formats", [["Processor time for each slice, in ms", "Small", "Large"], *rows], hardware())
