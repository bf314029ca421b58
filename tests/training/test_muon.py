import copy

import torch

from tests.model_factories import make_model
from wean.training.muon import MuonWithAdamW

OPTIONS = {"lr": 0.01, "weight_decay": 0.1, "betas": (0.9, 0.98)}


def take_steps(model, optimisers, seeds):
    for seed in seeds:
        generator = torch.Generator().manual_seed(seed)
        for weight in model.parameters():
            weight.grad = torch.randn(weight.shape, generator=generator)
        for optimiser in optimisers:
            optimiser.step()


def test_it_takes_the_steps_of_pytorchs_muon_and_adamw():
    start, ours, theirs = make_model(), make_model(), make_model()
    matrices = [weight for weight in theirs.model.layers.parameters() if weight.ndim == 2]
    rest = set(theirs.parameters()) - set(matrices)
    reference = [
        torch.optim.Muon(matrices, 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(list(rest), 0.01, (0.9, 0.98), weight_decay=0),
    ]
    take_steps(ours, [MuonWithAdamW(list(ours.named_parameters()), **OPTIONS)], range(3))
    take_steps(theirs, reference, range(3))
    for first, found, expected in zip(
        *(m.parameters() for m in (start, ours, theirs)), strict=True
    ):
        tolerance = 1e-5 if expected in rest else 0.05  # PyTorch's Muon works in bfloat16.
        assert (found - expected).norm() <= tolerance * (expected - first).norm()


def test_it_goes_on_exactly_from_its_saved_state():
    model = make_model()
    optimiser = MuonWithAdamW(list(model.named_parameters()), **OPTIONS)
    take_steps(model, [optimiser], [0])
    twin = copy.deepcopy(model)
    resumed = MuonWithAdamW(list(twin.named_parameters()), **OPTIONS)
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    take_steps(model, [optimiser], [1])
    take_steps(twin, [resumed], [1])
    assert all(map(torch.equal, model.parameters(), twin.parameters(), strict=True))


def test_an_adapters_thin_matrices_take_the_same_steps():
    generator = torch.Generator().manual_seed(0)
    # Gradients are far from full rank, which is the hard case.
    scales = torch.logspace(0, -4, 8)[:, None]
    gradient = torch.randn(8, 8, generator=generator) @ (
        scales * torch.randn(8, 200, generator=generator)
    )
    weight = torch.nn.Parameter(torch.zeros(8, 200))
    weight.grad = gradient
    MuonWithAdamW([("layers.0.down", weight)], **OPTIONS).step()
    left, values, right = torch.linalg.svd(gradient.double(), full_matrices=False)
    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = -0.01 * 0.2 * 200**0.5 * (left * values) @ right
    assert (weight - expected).norm() < 1e-2 * expected.norm()
