"""Every tensor is on the right device. With no GPU, a stand-in holds the data on the CPU and applies CUDA's rules."""

import weakref

import numpy as np
import pytest
import torch
from lightning_fabric.utilities import move_data_to_device
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import colada
from colada.training.batches import Batches
from colada.training.objectives import pretraining, reconstruction

CUDA, Tensor = torch.device("cuda"), torch.Tensor
MAY_MIX = (Tensor.copy_, Tensor.data.__set__, torch._has_compatible_shallow_copy_type)


class FakeCuda(TorchFunctionMode):
    """Remembers which storages are "on the GPU", and refuses to mix them with others or to give them to NumPy."""

    def __init__(self):
        super().__init__()
        self.storages = weakref.WeakSet()

    def holds(self, tensor):
        return tensor.untyped_storage() in self.storages

    def placed(self, result, on_gpu):
        for each in tree_leaves(result) if on_gpu else ():
            if isinstance(each, Tensor):
                self.storages.add(each.untyped_storage())
        return result

    def moved(self, tensor, *args, **kwargs):
        if args and isinstance(args[0], Tensor):
            on_gpu, dtype = self.holds(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            on_gpu = self.holds(tensor) if device is None else device.type == "cuda"
        return self.placed(tensor.to(dtype or tensor.dtype, copy=on_gpu != self.holds(tensor)), on_gpu)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_gpu = any(map(self.holds, tensors))
        if function in (Tensor.to, Tensor.cpu):
            return self.moved(*args, *["cpu"] * (function is Tensor.cpu), **kwargs)
        if on_gpu and function in (Tensor.device.__get__, Tensor.is_cpu.__get__):
            return CUDA if function == Tensor.device.__get__ else False
        if on_gpu and function in (Tensor.numpy, Tensor.__array__) and not kwargs.get("force"):
            raise TypeError("a CUDA tensor was given to NumPy")
        if kwargs.get("device") is not None:
            made = function(*args, **kwargs | {"device": "cpu"})
            return self.placed(made.clone(), torch.device(kwargs["device"]).type == "cuda")
        indexes_gpu = function in (Tensor.__getitem__, Tensor.__setitem__) and self.holds(args[0])
        if (
            on_gpu
            and not indexes_gpu
            and function not in MAY_MIX
            and any(x.ndim and not self.holds(x) for x in tensors)
        ):
            raise RuntimeError(f"{function} got tensors on two devices")
        return self.placed(function(*args, **kwargs), on_gpu and function not in MAY_MIX)


@pytest.fixture
def on_gpu(monkeypatch):
    monkeypatch.setenv("COLADA_FLOAT32", "1")
    return torch.no_grad if torch.cuda.is_available() else FakeCuda


pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA is not available")


def test_the_stand_in_keeps_cudas_rules():
    with FakeCuda():
        there = torch.ones(2, device="cuda")
        assert (there * 2).device == CUDA and (there.cpu() + torch.ones(2)).is_cpu
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            np.asarray(there.exp())


@pytest.mark.parametrize(
    ("name", "coils", "kind"),
    [
        ("colada", 1, "random"),
        ("colada", 16, "gaussian"),
        ("paper", 2, "random"),
        ("unet", 4, "random"),
        ("d5c5", 4, "regular"),
    ],
)
def test_a_gpu_gives_the_cpus_images(name, coils, kind, on_gpu):
    scan = colada.phantoms(1, size=48, coils=coils)[0].undersample(4, kind)
    expected = colada.error_map(scan, colada.load_model(name, "cpu"))
    with on_gpu():
        model = colada.load_model(name, CUDA)
        assert model.device.type == "cuda"
        np.testing.assert_allclose(model.reconstruct(scan), expected.reconstruction, atol=5e-3)
        np.testing.assert_allclose(colada.error_map(scan, model).expected_psnr, expected.expected_psnr, atol=0.5)
        if name != "unet":
            np.testing.assert_allclose(abs(model.reconstruct_complex(scan)[0]), expected.reconstruction, atol=5e-3)


def test_a_mask_is_designed_on_a_gpu(on_gpu):
    with on_gpu():
        design = colada.design_mask(colada.phantoms(2, slices=1, size=32), 16, model=colada.load_model("d5c5", CUDA))
    assert len(design.lines) == 2


@pytest.mark.parametrize("name", ["colada", "paper"])
@pytest.mark.parametrize("objective", [pretraining, reconstruction])
def test_a_gpu_gives_the_cpus_losses(name, objective, on_gpu):
    full, other = colada.phantoms(2, size=32, coils=4)
    model = colada.Model(recipe := colada.RECIPES[name].change(widths=(8, 16), strips=1, coils=4))
    batch = Batches([[full], [other.undersample(4).as_acquired()]], recipe, 4, objective is pretraining)[0]
    expected = objective(model, batch)["loss"].item()
    with on_gpu():
        loss = objective(model.to(CUDA), move_data_to_device(batch, CUDA))["loss"]
        assert loss.device.type == "cuda" and loss.item() == pytest.approx(expected, rel=0.02)
