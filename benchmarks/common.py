"""What the benchmarks share: a clock, test files, and tables that go into the docs."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import colada
from colada.data.magnitude import magnitude_scan
from colada.data.sources import ReadOptions
from colada.files import write_text
from colada.formats.fastmri_files import write_fastmri
from colada.hardware import default_device, uses_bfloat16
from colada.physics.phantoms import head_phantom

DEVICE = default_device()
DOCS = Path(__file__).parents[1] / "docs"


def clock(work: Callable[[], object]) -> float:
    """The seconds that one call takes."""
    start = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def seconds(work: Callable[[], object], patience: float = 2) -> float:
    """The median of as many calls as fit into `patience` seconds, after one to warm up."""
    work()
    times = [clock(work)]
    while sum(times) < patience:
        times.append(clock(work))
    return statistics.median(times)


def peak_megabytes(setup: str, work: str) -> float:
    """How far the code `work` raises the peak memory of a fresh process that has run `setup`."""
    peak = "int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) / 1024"
    code = f"import re\n{setup}\nbefore = {peak}\n{work}\nprint({peak} - before)"
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent).split()[-1])


def brain_file(path: Path, slices: int = 1, coils: int = 16, size: tuple[int, int] = (640, 320)) -> Path:
    """Writes a simulated fastMRI file with a square reference."""
    head = np.pad(head_phantom(0, (size[1], size[1])), [((size[0] - size[1]) // 2,) * 2, (0, 0)])
    scan = magnitude_scan(lambda: np.broadcast_to(head, (slices, *head.shape)), path.name, ReadOptions(coils))
    write_fastmri(replace(scan, image_shape=(size[1], size[1])), path)
    return path


def real_brains(data: Path) -> list[colada.Scan]:
    """The multi-coil brains of `scanner/`."""
    scans = colada.load_all(sorted((data / "scanner").glob("brain*.npy")), axes="slice,coil,readout,phase")
    return [scan for scan in scans if scan.shape[1] > 1]


def hardware() -> str:
    """The device, and the precision of our networks on it."""
    precision = "bfloat16" if uses_bfloat16(DEVICE) else "float32"
    if DEVICE.type == "cuda":
        name = torch.cuda.get_device_name()
    else:
        name = (
            re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
            + f", {torch.get_num_threads()} cores"
        )
    return f"{name}, PyTorch {torch.__version__}. Our networks run in {precision}, our physics in complex64."


def markdown(rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def publish(page: str, name: str, rows: Sequence[Sequence[str]], note: str = "") -> None:
    """Prints a Markdown table, and puts it between the page's `<!-- name -->` marks, if it has them."""
    table = f"{markdown(rows)}\n\n{note}".strip()
    print(table, end="\n\n", flush=True)
    marked = rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    text = (DOCS / page).read_text(encoding="utf-8")
    write_text(DOCS / page, re.sub(marked, lambda found: f"{found[1]}{table}\n{found[2]}", text, flags=re.DOTALL))
