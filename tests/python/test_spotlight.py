"""The trainer's weights, as the C method reads them."""

from pathlib import Path

SAMPLE = Path(__file__).resolve().parents[2] / "experiments/samples/smollm2.safetensors"


def test_training_keeps_more_mass_on_queries_that_it_never_saw(program, tmp_path):
    masses = []
    for steps in (0, 100):
        weights = tmp_path / f"{steps}.safetensors"
        program("train-spotlight", SAMPLE, "--layer", 18, "--steps", steps, "-o", weights)
        flags = ["--layer", 18, "--method", "spotlight", "--hash-weights", weights, "--timing", "off"]
        masses.append(program("run", SAMPLE, *flags)["metrics"]["mass"])
    assert masses[1] > masses[0] + 0.1


def test_a_missing_layer_is_refused(program, tmp_path):
    assert "has no layer 3" in program("train-spotlight", SAMPLE, "--layer", 3, "-o", tmp_path / "out", status=2)
    assert not (tmp_path / "out").exists()
