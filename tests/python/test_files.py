"""Files as NumPy and PyTorch themselves write them."""

import collections
import zipfile

import numpy
import pytest
import torch


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    return {name: torch.randn(heads, tokens, 8) for name, heads, tokens in [("q", 4, 5), ("k", 2, 30), ("v", 2, 30)]}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_every_way_of_saving_gives_the_same_input(tensors, program, tmp_path):
    q, k, v = tensors.values()
    looped = dict(tensors)
    looped["self"] = looped
    wide = torch.zeros(20000, 30, 8)
    wide[-2:] = k
    forms = [
        collections.OrderedDict(tensors),
        {name: torch.nn.Parameter(tensor) for name, tensor in tensors.items()},
        {"layers": [{}, tensors]},
        {name: {5: tensor} for name, tensor in tensors.items()},
        {name: [tensor] for name, tensor in tensors.items()},
        [(q, k, v)],
        tensors | {"k": wide[-2:]},
        tensors | {"trap": Trap(tmp_path / "sprung"), "set": {1}, "big": 2**100, "bytes": b"x", "array": numpy.ones(2)},
        looped,
    ]
    paths = []
    for place, form in enumerate(forms):
        paths.append(tmp_path / f"{place}.pt")
        torch.save(form, paths[-1], pickle_protocol=2 + place % 4)
    paths.append(tmp_path / "zip64.npz")
    with zipfile.ZipFile(paths[-1], "w", zipfile.ZIP_DEFLATED) as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                numpy.lib.format.write_array(entry, numpy.asfortranarray(tensor.numpy(), ">f8"), version=(2, 0))
    runs = program("sweep", *paths, "--timing", "off")
    assert len(runs) == len(paths)
    assert len({run["facts"]["input_hash"] for run in runs}) == 1
    assert not (tmp_path / "sprung").exists()


def test_constants_and_fp8_come_through(tensors, program, tmp_path):
    torch.save(tensors | {"scale": 0.5, "window": 7}, tmp_path / "a.pt")
    numpy.savez(tmp_path / "b.npz", scale=0.5, window=7, **tensors)
    for name in ("a.pt", "b.npz"):
        (layer,) = program("inspect", tmp_path / name)["layers"]
        assert (layer["scale"], layer["window"]) == (0.5, 7)
    fp8 = {"q": tensors["q"].to(torch.float8_e4m3fn), "k": tensors["k"][0].to(torch.float8_e4m3fn)}
    torch.save(fp8 | {"weights": torch.ones(4, 5)}, tmp_path / "c.pth")
    (layer,) = program("inspect", tmp_path / "c.pth")["layers"]
    assert (layer["dtype"], layer["positive_heads"]) == ("fp8", 5)


def test_endless_nesting_is_refused(tensors, program, tmp_path):
    nested = tensors
    for _ in range(40):
        nested = [nested]
    torch.save(nested, tmp_path / "deep.pt")
    assert "nests over 32" in program("inspect", tmp_path / "deep.pt", status=2)
