"""The commands, end to end, on good and bad input."""

import json
import os
import shutil
import subprocess
import sys

import h5py
import nibabel
import numpy as np
import pandas
import pytest
from fastmri import evaluate
from fastmri.data import SliceDataset

import colada


@pytest.fixture(scope="module")
def raw(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    colada.simulate(images, folder, coils=3)
    return folder


def test_help_imports_nothing_heavy():
    code = "import sys, colada.cli; colada.cli.parser(); assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "reconstruct" in subprocess.check_output(["colada", "--help"], text=True)


def test_from_images_to_scores(cli, images, tiny_recipe, tmp_path):
    assert cli("simulate", images, "--out", tmp_path / "raw", "--coils", 2)[0] == 0
    assert len(SliceDataset(tmp_path / "raw", "multicoil")) == 18
    assert cli("split", tmp_path / "raw", "--out", tmp_path / "lists", "--val-fraction", 0.3)[0] == 0
    train, val, run = tmp_path / "lists/train.txt", tmp_path / "lists/val.txt", tmp_path / "mine"

    status, _, said = cli(
        "train",
        train,
        "--val",
        val,
        "--out",
        run,
        "--recipe",
        tiny_recipe,
        "--pretrain-steps",
        3,
        "--steps",
        40,
    )
    assert status == 0 and "with references" in said
    assert json.loads((run / "run.json").read_text())["format_version"] == 2
    assert list((run / "tensorboard").iterdir()) and not (run / "checkpoint.safetensors").exists()

    status, table, _ = cli("evaluate", val, "--out", tmp_path / "scores", "--model", run, "--model", "zero-filled")
    assert status == 0 and "16X" in table and "simulated" in table
    scores = pandas.read_csv(tmp_path / "scores/scores.csv").set_index(["model", "acceleration", "file"]).sort_index()
    assert len(scores) == 12 and scores.loc["mine", 4]["psnr"].mean() > scores.loc["zero-filled", 4]["psnr"].mean()

    assert cli("reconstruct", val, "--out", tmp_path / "images", "--model", run, "--acceleration", 10)[0] == 0
    for name, row in scores.loc["mine", 10].iterrows():
        with h5py.File(tmp_path / "raw" / name) as target, h5py.File(tmp_path / "images" / name) as output:
            psnr = evaluate.psnr(target["reconstruction_rss"][()], output["reconstruction"][()])
        assert psnr == pytest.approx(row["psnr"], abs=1e-3)


@pytest.mark.parametrize("recipe", ["paper", "unet", "d5c5", "varnet"])
def test_every_recipe_trains_and_loads(cli, raw, recipe, tmp_path):
    stage_one = ("--pretrain-steps", 1) if recipe == "paper" else ()
    assert cli("train", raw, "--out", tmp_path, "--recipe", recipe, *stage_one, "--steps", 1, "--batch-size", 2)[0] == 0
    assert np.isfinite(colada.evaluate(sorted(raw.iterdir())[0], tmp_path, accelerations=4)["psnr"]).all()


def test_training_without_references_and_adapting(cli, images, raw, tiny_recipe, tmp_path):
    colada.simulate(images, tmp_path / "cohort", acceleration=4)
    short = ("--recipe", tiny_recipe, "--pretrain-steps", 2, "--steps", 2)
    assert "without references" in cli("train", tmp_path / "cohort", "--out", tmp_path / "a", *short)[2]
    both = cli("train", raw / "sub-0_T1w.h5", "--unlabelled", tmp_path / "cohort", "--out", tmp_path / "b", *short)
    assert "with and without references" in both[2]
    adapted = cli("train", tmp_path / "cohort/sub-0_T1w.h5", "--init", "colada", "--out", tmp_path / "c", "--steps", 2)
    assert adapted[0] == 0 and "held-back lines" in adapted[2]
    assert colada.load_model(tmp_path / "c").trained_range == (2, 10)


def test_a_whole_study(cli, images, tmp_path):
    train, val = colada.split(images, tmp_path, val_fraction=0.3)
    status, table, _ = cli(
        "study",
        train,
        "--val",
        val,
        "--out",
        tmp_path / "study",
        "--steps",
        2,
        "--batch-size",
        1,
        "--size",
        32,
    )
    assert status == 0 and "colada vs no-encoder" in table and "cohort vs unet" in table
    written = {path.name for path in (tmp_path / "study").iterdir()}
    assert {"summary.html", "scores.csv", "differences.tex", "robustness.png"} <= written


def test_a_nifti_output_keeps_its_grid(cli, images, tmp_path):
    source = images / "sub-0_T1w.nii.gz"
    assert "simulated" in cli("reconstruct", source, "--out", tmp_path, "--format", "nifti")[2]
    before, after = nibabel.load(source), nibabel.load(tmp_path / source.name)
    assert np.allclose(before.affine, after.affine) and np.abs(before.get_fdata() - after.get_fdata()).max() < 8


def test_a_broken_file_costs_no_other_its_result(cli, raw, tiny_recipe, tmp_path):
    data = shutil.copytree(raw, tmp_path / "data" / "site")
    os.truncate(data / "sub-0_T1w.h5", 20_000)
    with h5py.File(data / "sub-1_T1w.h5", "r+") as file:
        file["kspace"][2, 0, 3, 3] = np.nan

    training = ("train", "--recipe", tiny_recipe, "--pretrain-steps", 0, "--steps", 1)
    for command, *rest in (("reconstruct",), ("evaluate", "--model", "zero-filled"), training):
        status, _, said = cli(command, tmp_path / "data", "--out", tmp_path / command, *rest)
        assert status == 1 and "sub-0_T1w.h5: cannot be read" in said and "sub-1_T1w.h5: slice 2 holds NaN" in said
    assert said.index("holds NaN") < said.index("Training")
    assert len(list((tmp_path / "reconstruct/site").iterdir())) == 4
    assert pandas.read_csv(tmp_path / "evaluate/scores.csv")["file"].nunique() == 4
    assert "4 scans" in cli("info", tmp_path / "data")[1]


BAD_INPUT = {
    "reconstruct {tmp}/missing.h5 --out {out}": "missing.h5: no such file",
    "reconstruct {tmp}/empty --out {out}": "empty: holds no scans",
    "reconstruct {tmp}/notes.md --out {out}": "notes.md: is in no known format",
    "reconstruct {file} --out {out} --acceleration 0.5": "sub-0_T1w.h5: acceleration 0.5 is impossible",
    "reconstruct {file} --out {out} --acceleration 100": "acceleration 100 is impossible with 40 lines",
    "reconstruct {file} --out {out} --acceleration nan": "acceleration nan is impossible",
    "reconstruct {file} --out {out} --acceleration 16 --center-fraction 0.08": "center fraction 0.08 does not fit",
    "reconstruct {file} --out {out} --acceleration 4 --mask randm": "did you mean 'random'",
    "reconstruct {file} --out {out} --acceleration 4 --seed -1": "seed -1 is negative",
    "reconstruct {file} --out {out} --virtual-coils 0": "0 virtual coils is impossible",
    "reconstruct {file} --out {out} --model {tmp}/notes.md": "pickled checkpoints are never opened",
    "reconstruct {file} --out {out} --model {tmp}/empty": "weights.safetensors: no such file",
    "reconstruct {file} --out {raw}": "is an input",
    "reconstruct {file} --out {tmp}/notes.md": "cannot be written",
    "reconstruct {tmp}/test.h5 --out {out} --acceleration 8": "test.h5: is already undersampled",
    "evaluate {tmp}/test.h5 --out {out}": "test.h5: was acquired at 4.0X, so it has no reference",
    "split {file} --out {out}": "one patient",
    "split {raw} --out {out} --slices 100,1": "100 slices cannot be drawn",
    "train {raw} --out {out} --recipe papr": "did you mean 'paper'",
    "train {raw} --out {out} --steps -3": "steps = -3",
    "train {raw} --out {out} --acceleration 4 --acceleration 64": "acceleration 64 is impossible",
    "train {raw} --out {out} --val {file}": "also in the training set",
    "train {raw} --out {out} --recipe unet --init colada": "do not fit this recipe",
    "train {raw} --out {out} --recipe unet --pretrain-steps 5": "pretrain_steps has no effect on unet",
    "train {tmp}/test.h5 --out {out} --acceleration 6 --acceleration 8": "all of these are undersampled",
    "view {tmp}/missing.h5": "missing.h5: no such file",
}


@pytest.mark.parametrize(("command", "cause"), BAD_INPUT.items())
def test_bad_input_is_one_line_and_writes_nothing(cli, raw, tmp_path, command, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.md").write_text("notes")
    colada.simulate(colada.phantoms(1, size=32), tmp_path, acceleration=4)[0].rename(tmp_path / "test.h5")
    names = {"tmp": tmp_path, "out": tmp_path / "out", "raw": raw, "file": raw / "sub-0_T1w.h5"}

    status, _, said = cli(*(word.format(**names) for word in command.split()))
    errors = [line for line in said.splitlines() if line.startswith("colada:")]
    assert status == 1 and len(errors) == 1 and cause in errors[0] and said.endswith(errors[0] + "\n")
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]


def test_other_results_are_replaced_only_on_request(cli, raw, tmp_path):
    command = (
        "reconstruct",
        raw / "sub-0_T1w.h5",
        "--out",
        tmp_path,
        "--model",
        "zero-filled",
        "--acceleration",
    )
    assert cli(*command, 4)[0] == cli(*command, 4)[0] == 0
    first = (tmp_path / "sub-0_T1w.h5").read_bytes()
    assert cli(*command, 8)[0] == 1 and (tmp_path / "sub-0_T1w.h5").read_bytes() == first
    assert cli(*command, 8, "--overwrite")[0] == 0 and (tmp_path / "sub-0_T1w.h5").read_bytes() != first


def test_patient_fields_reach_no_output(cli, raw, tiny_recipe, tmp_path):
    with h5py.File(shutil.copy(raw / "sub-0_T1w.h5", tmp_path / "=scan.h5"), "r+") as file:
        file.attrs["patient_id"] = "PATIENT-4711"
    data, out = tmp_path / "=scan.h5", tmp_path / "out"
    said = cli("train", data, "--out", out / "run", "--recipe", tiny_recipe, "--pretrain-steps", 1, "--steps", 1)
    said += cli("evaluate", data, "--out", out / "scores") + cli("reconstruct", data, "--out", out) + cli("info", data)
    assert "4711" not in str(said) and "'=scan.h5" in (out / "scores/scores.csv").read_text()
    assert not [path for path in out.rglob("*") if path.is_file() and b"PATIENT-4711" in path.read_bytes()]
