"""Our ESPIRiT against BART's."""

import subprocess

import numpy as np
import pytest
import torch

from colada.physics.espirit import espirit
from colada.physics.fourier import root_sum_of_squares, to_kspace
from colada.physics.masks import Sampling, draw_mask
from colada.physics.measurement import Measurement
from colada.physics.phantoms import head_phantom
from colada.physics.simulation import simulate_coils


@pytest.mark.parametrize(("kind", "sets"), [("regular", 1), ("poisson", 1), ("regular", 2)])
def test_maps_agree_with_ecalib(tool, tmp_path, kind, sets):
    coil_images = simulate_coils(torch.from_numpy(head_phantom(0)), 8, np.random.default_rng(0))
    if sets == 2:  # a field of view of half the width
        coil_images = coil_images[..., 32:96] + torch.cat([coil_images[..., 96:], coil_images[..., :32]], -1)
    mask = torch.from_numpy(draw_mask(kind, Sampling(coil_images.shape[1:], 3)))
    kspace = to_kspace(coil_images) * mask

    kspace.mT.numpy().tofile(tmp_path / "k.cfl")
    (tmp_path / "k.hdr").write_text("# Dimensions\n{1} {2} 1 {0}\n".format(*kspace.shape))
    subprocess.run([tool("bart", "bart"), "ecalib", f"-m{sets}", "k", "maps"], cwd=tmp_path, check=True)
    theirs = torch.from_numpy(np.fromfile(tmp_path / "maps.cfl", np.complex64)).view(sets, *kspace.mT.shape).mT
    ours = espirit(Measurement.from_kspace(kspace[None], mask).normalized()[0])

    # A map's phase is free, and so is a mix of two sets: the share of theirs that lies in our span is not.
    in_our_span = torch.einsum("achw,bchw->abhw", ours.conj(), theirs).abs().square().sum(0)
    used = (root_sum_of_squares(coil_images) > 0.2) & (root_sum_of_squares(theirs) > 0.99)
    assert len(ours) == sets and used.flatten(1).any(1).all()
    assert in_our_span[used].mean() > (0.999 if sets == 1 else 0.97)
