"""Training with parts of one's own, with odd masks, and with files that go bad."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from torch import nn

import colada
from colada.training import feeding
from colada.training.examples import full_example

TINY = {"widths": (8, 16), "cascades": 2, "encoder_cascades": 1, "pretrain_steps": 1, "batch_size": 1}


class Mine(colada.Reconstructor):
    def __init__(self, width: int = 4):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 1, 3, padding=1))
        self.fixed = nn.Parameter(torch.tensor(0.1), requires_grad=False)

    def predict(self, measurement):
        gain = self.layers(measurement.zero_filled()[:, None])
        return measurement.coil_images * (1 + self.fixed * gain.view(len(gain), -1).view_as(gain))


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.setitem(colada.NETWORKS, "mine", Mine)
    monkeypatch.setitem(colada.LOSSES, "cube", lambda one, other: (one - other).abs().pow(3).mean((1, 2)))
    return {"network": "mine", "loss": "cube", "width": 6, "steps": 6, "batch_size": 1, "validate_every": 2}


@pytest.fixture(scope="module")
def scans():
    return colada.phantoms(3, slices=2, size=32)


def weights_of(run):
    return torch.cat([weights.flatten() for weights in run.model.parameters()])


def test_a_network_of_ones_own_resumes_loads_and_is_shown(mine, scans, tmp_path, monkeypatch):
    def interrupt(row):
        if row["step"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        colada.train(scans, tmp_path / "a", on_log=interrupt, **mine)
    resumed, unbroken = (colada.train(scans, tmp_path / name, **mine) for name in "ab")
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert resumed.model.network.layers[0].out_channels == 6 and resumed.model.network.fixed == 0.1
    assert colada.train(scans, tmp_path / "b", tmp_path / "a/recipe.toml").finished

    assert colada.evaluate(scans[0], [resumed, Mine()], accelerations=4)["model"].tolist() == ["a", "mine"]
    viewer = colada.Viewer(scans[0], [resumed, Mine()])
    assert set(viewer.scores) >= {"a", "mine"}
    viewer.close()

    monkeypatch.delitem(colada.NETWORKS, "mine")
    with pytest.raises(colada.ColadaError, match="put your own in colada.NETWORKS"):
        colada.load_model(tmp_path / "a")


@pytest.mark.parametrize("forks", [True, False])
def test_workers_change_nothing(mine, scans, tmp_path, monkeypatch, forks):
    monkeypatch.setattr(feeding, "_can_fork", lambda: forks)
    monkeypatch.setitem(colada.MASKS, "even", lambda sampling: np.arange(sampling.shape[1]) % 2 == 0)
    runs = [colada.train(scans, tmp_path / str(count), workers=count, masks="even", **mine) for count in (0, 1)]
    assert torch.equal(*map(weights_of, runs))


def changed(value):
    if isinstance(value, bool):
        return not value
    return tuple(2 * each for each in value) if isinstance(value, tuple) else value + 1


OTHER = {
    "backbone": "cnn",
    "encoder": "none",
    "map_method": "center",
    "refine_at": (1,),
    "principal_coils": 2,
    "solve_iterations": 1,
}


@pytest.mark.parametrize("recipe", ["colada", "paper", "unet", "d5c5"])
def test_every_key_of_a_network_changes_the_weights(recipe, scans, tmp_path):
    small = {key: value for key, value in TINY.items() if key in colada.RECIPES[recipe].model_dump()}
    small["pretrain_steps"] *= colada.RECIPES[recipe].has_encoder
    base = colada.RECIPES[recipe].change(**small, steps=1, strips=1, coils=3, accelerations=(2, 4))
    base = base.change(pretrain_batch_size=2) if base.has_encoder else base
    before = weights_of(colada.train(scans, tmp_path / "base", base))
    for key, value in base.settings.items():
        after = weights_of(colada.train(scans, tmp_path / key, base, **{key: OTHER.get(key) or changed(value)}))
        assert not torch.equal(before, after), key


def test_vary_masks(scans):
    scan, rng = colada.phantoms(1, slices=1)[0], np.random.default_rng(0)
    kspace, seen = scan.read(0), {}
    for vary in (False, True):
        examples = [
            full_example(scan, kspace, "equispaced", [4], colada.Recipe(vary_masks=vary), rng) for _ in range(99)
        ]
        views = torch.stack([each.views.flatten() for each in examples])
        padded = torch.stack([each.padding.any() for each in examples])
        one_sided = (~views[:, :6].any(1) | ~views[:, -6:].any(1)) & ~padded
        seen[vary] = bool(padded.any()), bool(one_sided.any()), not views[:, 59:69].all()
        assert ((views[~padded].sum(1) - 32).abs() <= 1).all()
    assert seen == {False: (False, False, False), True: (True, True, True)}


@pytest.mark.parametrize("shape", [(32,), (32, 32)])
def test_a_given_mask_is_trained_on_and_stored(scans, tmp_path, shape):
    mask = scans[0].undersample(4, "random" if len(shape) == 1 else "poisson").mask().reshape(shape)
    np.save(tmp_path / "mask.npy", mask)
    from_file = colada.train(scans, tmp_path / "a", masks=tmp_path / "mask.npy", steps=1, **TINY)
    (tmp_path / "mask.npy").unlink()
    from_array = colada.train(scans, tmp_path / "b", masks=mask, steps=1, **TINY)
    assert from_file.model.trained_range == (4, 4) and torch.equal(weights_of(from_file), weights_of(from_array))


def test_files_that_go_bad_do_not_stop_a_run(tmp_path):
    scans, going = colada.phantoms(6, slices=1, size=32, coils=2), []

    def fragile(scan):
        return replace(scan, source=lambda index: 1 / 0 if going else scan.source(index))

    data, val = [*map(fragile, scans[:3]), scans[3]], [fragile(scans[4]), scans[5]]
    with pytest.warns(colada.SkippedFile):
        run = colada.train(data, tmp_path, val=val, on_log=going.append, steps=6, validate_every=2, **TINY)
    assert run.finished and run.metrics.query("stage == 2")["val_psnr"].notna().sum() == 4


def test_a_replaced_file_is_another_run(scans, tmp_path):
    paths = colada.simulate(colada.phantoms(8, slices=2, size=32), tmp_path / "data")
    short = {"steps": 0, **TINY, "pretrain_steps": 0}
    colada.train(tmp_path / "data", tmp_path / "run", **short)
    shutil.copytree(tmp_path / "data", tmp_path / "moved")
    assert colada.train(tmp_path / "moved", tmp_path / "run", **short).finished

    with h5py.File(paths[1], "r+") as file:
        file["kspace"][0] *= 1j
    with pytest.raises(colada.ColadaError, match="already holds another run"):
        colada.train(tmp_path / "data", tmp_path / "run", **short)
