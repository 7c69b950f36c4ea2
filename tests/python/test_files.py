"""Files as NumPy and PyTorch themselves write them."""

import collections
import zipfile

import numpy
import pytest
import safetensors.torch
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
    marked = {"q": torch.nn.Parameter(q.clone()), "k": k, "v": v.clone()}
    marked["q"].note = marked["v"].note = "an attribute changes how a tensor is pickled"
    forms = [
        marked,
        {"q": [q], "past_key_values": ((k, v),)},
        tensors | {"keys": [1, 2], "input_ids": [[5, 6]], "window": None, "config": {"top_k": 0}},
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
    paths.append(tmp_path / "records.npz")
    numpy.savez(paths[-1], records=numpy.zeros(2, [("shape", "i4")]), **tensors)
    paths.append(tmp_path / "nul.safetensors")
    safetensors.torch.save_file(tensors, paths[-1], {"reply": "a\0b"})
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
    torch.save([tensors | {"scaling": 0.5}, tensors | {"scaling": 0.25}], tmp_path / "layers.pt")
    assert [layer["scale"] for layer in program("inspect", tmp_path / "layers.pt")["layers"]] == [0.5, 0.25]
    fp8 = {"q": tensors["q"].to(torch.float8_e4m3fn), "k": tensors["k"][0].to(torch.float8_e4m3fn)}
    torch.save(fp8 | {"weights": torch.ones(4, 5)}, tmp_path / "c.pth")
    (layer,) = program("inspect", tmp_path / "c.pth")["layers"]
    assert (layer["dtype"], layer["positive_heads"]) == ("fp8", 5)


def test_what_cannot_be_read_is_not_passed_over(tensors, program, tmp_path):
    path = tmp_path / "a.pt"
    for extra, cause in [
        ({"scale": 1 / numpy.sqrt(64)}, "'scale' must be one plain number"),
        ({"k": torch._neg_view(tensors["k"])}, "has type other"),
        ({"v": tensors["v"].numpy()}, "'v' is a list or a NumPy value"),
        ({"needles": [(3, 6)]}, "--tensors needles=none"),
        ({"positions": [0, 1, 2, 3, 4]}, "--tensors positions=none"),
    ]:
        torch.save(tensors | extra, path)
        assert cause in program("inspect", path, status=2)
    assert program("inspect", path, "--tensors", "positions=none")["layers"][0]["queries"] == 5


def test_endless_nesting_is_refused(tensors, program, tmp_path):
    nested = tensors
    for _ in range(40):
        nested = [nested]
    torch.save(nested, tmp_path / "deep.pt")
    assert "nests over 32" in program("inspect", tmp_path / "deep.pt", status=2)
