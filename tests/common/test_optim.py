import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from tercet.common.config.schedules import Clock, check_schedule, restore_clock
from tercet.common.errors import UserError
from tercet.common.muon import orthogonalise
from tercet.common.optim import GroupConfig, OptimConfig, build_optimizer, describe_parameters, lr_array


@pytest.mark.parametrize(
    ("settings", "torch_schedule"),
    [
        ({"schedule": "cosine", "min_lr": 0.1}, lambda o: lr_scheduler.CosineAnnealingLR(o, 20, 0.1)),
        ({"schedule": "restarts", "cycles": 4}, lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 5)),
        ({"schedule": "polynomial"}, lambda o: lr_scheduler.PolynomialLR(o, 20, 0.9)),
        ({"schedule": "step", "milestones": [0.5, 0.75]}, lambda o: lr_scheduler.MultiStepLR(o, [10, 15])),
        ({"schedule": "constant"}, lambda o: lr_scheduler.ConstantLR(o, 1.0)),
    ],
)
def test_lr_arrays_match_torch_schedulers(settings, torch_schedule):
    optimizer = torch.optim.SGD([torch.zeros(1)], 2.0)
    schedule, expected = torch_schedule(optimizer), []
    for _ in range(20):
        expected.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(lr_array(OptimConfig(lr=2.0, **settings), 20, 5), expected, atol=1e-9)


@pytest.mark.parametrize("warmup", [{"warmup_steps": 4}, {"warmup_epochs": 2.0}, {"warmup_ratio": 0.5}])
def test_warm_up_rises_from_its_start(warmup):
    rates = lr_array(OptimConfig(lr=1.0, start_lr=0.2, schedule="polynomial", power=1.0, **warmup), 8, 2)
    np.testing.assert_allclose(rates, [0.2, 0.4, 0.6, 0.8, 1.0, 0.75, 0.5, 0.25])


def test_the_rate_can_change_by_epochs():
    rates = lr_array(OptimConfig(lr=1.0, schedule="polynomial", power=1.0, by_epoch=True), 8, 2)
    np.testing.assert_allclose(rates, np.repeat([1.0, 0.75, 0.5, 0.25], 2))


def test_a_frozen_module_keeps_its_statistics():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2)), nn.BatchNorm1d(2))
    build_optimizer(model, OptimConfig(groups={"0": GroupConfig(0)}))
    model.train()(torch.rand(4, 2) + 1)
    assert not model[0][0].running_mean.any() and model[1].running_mean.all()


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_groups_and_no_decay_on_norms_and_biases(name):
    model = nn.ModuleDict({"body": nn.Linear(2, 2), "body2": nn.Linear(2, 2), "norm": nn.LayerNorm(2)})
    model.norm.bias.requires_grad_(False)
    optimizer = build_optimizer(model, OptimConfig(name=name, lr=1.0, groups={"body": GroupConfig(0.1, 0.5)}))
    found = {
        id(value): (0.5 * group["lr_scale"], group["weight_decay"])
        for group in optimizer.param_groups
        for value in group["params"]
    }
    settings = [found.get(id(value)) for value in model.parameters()]
    assert settings == [(0.05, 0.5), (0.05, 0), (0.5, 0.01), (0.5, 0), (0.5, 0), None]
    assert type(optimizer).__name__.lower() == name and describe_parameters(model) == "14 trainable of 16 parameters"
    with pytest.raises(UserError, match="no module 'head'"):
        build_optimizer(model, OptimConfig(groups={"head": GroupConfig()}))


def test_schedules_count_steps_or_epochs():
    assert [Clock(step, 9.0).value([10, 1, 3, 20]) for step in (0, 15, 99)] == [1, 2, 3]
    assert [Clock(999, epoch).value([0, 1, 3, 2.0]) for epoch in (0.0, 0.5, 2.0)] == [1, 1.5, 3]
    assert Clock().value(4) == 4
    for bad in ([1, 2], [5, 0, 1, 2], [1, 0, 1, 2.0]):
        with pytest.raises(UserError, match="loss.kl"):
            check_schedule("loss.kl", bad)


def test_hooks_reach_sub_modules_and_data_sets():
    calls = []

    class Hooked(nn.Module):
        def update_step(self, clock):
            calls.append(("module", clock.step))

    class Data:
        def update_step_end(self, clock):
            calls.append(("data", clock.step))

    restore_clock(Clock(7), nn.Sequential(nn.Sequential(Hooked())), Data(), object())
    assert calls == [("module", 7), ("data", 7)]


@pytest.mark.parametrize("shape", [(16, 200), (48, 24), (16, 16)])
def test_muon_keeps_a_matrix_s_singular_vectors_and_evens_out_its_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 3 * torch.eye(*shape)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    evened = left.T @ orthogonalise([matrix, torch.ones(16, 20)])[0] @ right.T
    torch.testing.assert_close(evened, evened.diag().diag(), atol=1e-3, rtol=0)
    assert evened.diag()[values > 0.003 * matrix.norm()].min() > 0.65 and evened.max() < 1.25


def test_muon_moves_biases_as_adamw_does_and_matrices_as_torch_s_muon():
    torch.manual_seed(0)
    ours = torch.nn.Linear(30, 16)
    theirs, start = copy.deepcopy(ours), ours.weight.detach().clone()
    optimizers = [
        build_optimizer(ours, OptimConfig("muon", lr=0.01, weight_decay=0.1)),
        torch.optim.AdamW([theirs.bias], 0.01, (0.9, 0.95), weight_decay=0),
        torch.optim.Muon([theirs.weight], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(4):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.bias, theirs.bias)
    assert (ours.weight - theirs.weight).norm() < 0.05 * (ours.weight - start).norm()  # torch's works in bfloat16
