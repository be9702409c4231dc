import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import paper_loss, samples, seeded_examples
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from synthface.losses import CMFL, cmfl_loss

REDUCTIONS = ["mean", "sum", "none"]


def assert_matches_paper(a, b, target, joint, loss=cmfl_loss, tolerance=2e-5, **options):
    actual = loss(a, b, target, joint, **options)
    expected = paper_loss(a, b, target, joint, **options)
    assert_close(actual.double(), expected, rtol=tolerance, atol=tolerance / 10)
    logits = [a, b] if joint is None else [a, b, joint]
    upstream = torch.rand_like(actual) * (a.numel() if options.get("reduction") == "mean" else 1)
    gradients = grad(actual, logits, upstream), grad(expected, logits, upstream.double())
    assert_close(*gradients, rtol=tolerance, atol=tolerance)


@seeded_examples
@given(
    shape=st.lists(st.integers(1, 19), max_size=3),
    alpha=st.floats(0, 2) | st.tuples(st.floats(0, 2), st.floats(0, 2)),
    gamma=st.sampled_from([0, 1, 2, 3, 8, 9]) | st.floats(0, 12),
    lam=st.floats(0, 1),
    reduction=st.sampled_from(REDUCTIONS),
    soft=st.booleans(),
    has_joint=st.booleans(),
)
def test_matches_the_paper(device, shape, alpha, gamma, lam, reduction, soft, has_joint):
    a, b, target, joint = samples(*shape, device=device, soft=soft)
    options = {"alpha": alpha, "gamma": gamma, "lam": lam, "reduction": reduction}
    assert_matches_paper(a, b, target, joint if has_joint else None, **options)


def test_a_case_worked_on_paper(device):
    # p_t is 1/2 in every head, so w = 1/4.
    zero, one = torch.zeros(1, device=device), torch.ones(1, device=device)
    expected = math.log(2) * (0.5 + 0.5 * 2 * 0.75**3)
    assert cmfl_loss(zero, zero, one, zero).item() == pytest.approx(expected)
    assert_matches_paper(zero.requires_grad_(), zero.detach().requires_grad_(), one, None)


def test_gamma_zero_is_cross_entropy(device):
    a, b, target, _ = samples(50, device=device, soft=True)
    expected = sum(binary_cross_entropy_with_logits(logits, target) for logits in (a, b))
    assert_close(cmfl_loss(a, b, target, gamma=0), expected)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("count", [1025, 70_001])
def test_many_samples(device, count, reduction):
    assert_matches_paper(*samples(count, device=device), reduction=reduction)


def test_backward_twice_accumulates(device):
    a, b, target, joint = inputs = samples(33, device=device)
    (expected,) = grad(paper_loss(*inputs), a)
    loss = cmfl_loss(a, b, target, joint)
    for times in (1, 2, 3):
        loss.backward(retain_graph=True)
        assert_close(a.grad, times * expected)
    with torch.no_grad():
        assert_close(cmfl_loss(a.detach(), b.detach(), target, joint.detach()), loss)


def test_sum_does_not_depend_on_the_threads(cpu_kernels, set_threads):
    inputs = samples(100_000)
    losses = set()
    for threads in (1, 2, 5):
        set_threads(threads)
        losses.add(cmfl_loss(*inputs).item())
    assert len(losses) == 1


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float16, 2e-3), (torch.bfloat16, 1e-2)]
)
def test_logit_types(device, dtype, tolerance):
    inputs = samples(37, device=device, dtype=dtype)
    assert cmfl_loss(*inputs).dtype == torch.promote_types(dtype, torch.float32)
    assert_matches_paper(*inputs, tolerance=tolerance, reduction="sum")


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float64], ids=str)
def test_target_types(device, dtype):
    a, b, target, joint = samples(37, device=device)
    assert_matches_paper(a, b, target.to(dtype), joint, alpha=(0.3, 0.9))


def test_autocast_computes_in_float32(device):
    a, b, target, joint = samples(37, device=device)
    a = a.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        loss = cmfl_loss(a, b, target, joint)
    assert_close(loss, paper_loss(a, b, target, joint).float())


def test_strided_inputs_and_gradients(device):
    a, b, target, joint = samples(6, 6, device=device)
    views = a.T, b[:1].expand(6, 6), target.T, joint
    assert_matches_paper(*views, reduction="none")
    for use in (torch.sum, lambda x: (x.T * target).sum(), lambda x: x.sgn().sum()):
        actual, expected = (use(f(*views, reduction="none")) for f in (cmfl_loss, paper_loss))
        assert_close(grad(actual, (a, b)), grad(expected, (a, b)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("gamma", [0, 0.01, 0.5, 1, 3, 50.5])
def test_extreme_logits(device, dtype, gamma):
    levels = torch.tensor([-200.0, -88, -30, 0, 30, 88, 200])
    a, b, target = torch.cartesian_prod(levels, levels, torch.tensor([0, 0.5, 1])).to(device).T
    a, b = a.to(dtype).requires_grad_(), b.to(dtype).requires_grad_()
    loss = cmfl_loss(a, b, target, a, gamma=gamma, reduction="none")
    expected = paper_loss(a, b, target, a, gamma=gamma, reduction="none")
    assert_close(loss.double(), expected, rtol=1e-4, atol=1e-6)
    first = grad(loss.sum(), (a, b), retain_graph=True)
    differentiable = grad(loss.sum(), (a, b), create_graph=True)
    assert_close(first, differentiable, rtol=2e-3, atol=1e-4)
    second = grad(sum(gradient.sum() for gradient in differentiable), (a, b))
    assert all(gradient.isfinite().all() for gradient in first + second)


def test_small_losses_keep_their_relative_accuracy(device):
    a = torch.linspace(5, 15, 20, device=device)
    inputs = a, a.flip(0), torch.ones_like(a)
    expected = paper_loss(*inputs, reduction="none").float()
    assert_close(cmfl_loss(*inputs, reduction="none"), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("position", [0, 1, 3])
def test_nan_logit_gives_nan_for_its_sample(device, position):
    inputs = [tensor.detach() for tensor in samples(20, device=device)]
    inputs[position][7] = math.nan
    assert cmfl_loss(*inputs, gamma=1.5, reduction="none").isnan().nonzero().tolist() == [[7]]


def test_empty_input_is_like_torchs_own_losses(device):
    inputs = samples(0, 3, device=device)
    assert cmfl_loss(*inputs).isnan()
    assert cmfl_loss(*inputs, reduction="none").shape == (0, 3)
    loss = cmfl_loss(*inputs, reduction="sum")
    assert loss == 0
    assert grad(loss, inputs[0])[0].shape == (0, 3)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(kernel_device, reduction):
    a, b, target, joint = samples(4, device=kernel_device, dtype=torch.float64, soft=True)

    def loss(a, b, joint):
        return cmfl_loss(a, b, target, joint, (0.4, 1.2), 1.5, 0.3, reduction)

    assert gradcheck(loss, (a, b, joint), check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(loss, (a, b, joint), check_fwd_over_rev=True)
    assert gradgradcheck(lambda a: loss(a, a, 2 * a), a)


def test_soft_target_gets_a_gradient(kernel_device):
    a, b, target, joint = samples(4, device=kernel_device, dtype=torch.float64, soft=True)
    assert gradcheck(cmfl_loss, (a, b, target.double().requires_grad_(), joint))


def test_torch_func_and_forward_mode(kernel_device):
    a, b, target, joint = (x.detach().double() for x in samples(3, 4, device=kernel_device))

    def transforms(loss):
        def of_a(a):
            return loss(a, b, target, joint)

        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(of_a(forward_ad.make_dual(a, b))).tangent
        per_row = torch.func.vmap(torch.func.grad(loss))(a, b, target, joint)
        return tangent, per_row, torch.func.jvp(of_a, (a,), (b,)), torch.func.hessian(of_a)(a)

    assert_close(transforms(cmfl_loss), transforms(paper_loss))


@pytest.mark.parametrize(("reduction", "has_joint"), [("mean", True), ("none", False)])
def test_opcheck(kernel_device, reduction, has_joint):
    a, b, target, joint = samples(3, 5, device=kernel_device)
    operands = a, b, target, joint if has_joint else None, 0.5, 1.0, 3.0, 0.5, reduction
    torch.library.opcheck(torch.ops.synthface.cmfl.default, operands)


def test_compile_without_graph_breaks(kernel_device):
    torch.compiler.reset()
    compiled = torch.compile(cmfl_loss, fullgraph=True, backend="aot_eager")
    for count, gamma in ((5, 3.0), (9, 1.5)):
        a, b, target, joint = samples(count, device=kernel_device)
        assert_matches_paper(a, b, target.long(), joint, loss=compiled, gamma=gamma)

    def tangent(loss, a):
        return torch.func.jvp(lambda a: loss(a, b.detach(), target), (a,), (torch.ones_like(a),))[1]

    compiled = torch.compile(tangent, fullgraph=True, backend="aot_eager")
    assert_close(compiled(cmfl_loss, a.detach()), tangent(paper_loss, a.detach()).float())


def test_module():
    criterion = CMFL(alpha=(0.2, 0.8), gamma=2, lam=0.25, reduction="sum")
    inputs = samples(9)
    assert_close(criterion(*inputs), paper_loss(*inputs, (0.2, 0.8), 2, 0.25, "sum").float())
    assert repr(criterion) == "CMFL(alpha=(0.2, 0.8), gamma=2, lam=0.25, reduction='sum')"


@pytest.mark.parametrize("label", [-1, 2, math.nan])
def test_target_outside_zero_to_one(device, label):
    a, b, target, _ = samples(20, device=device)
    target[3] = label
    if device == "cuda":
        assert cmfl_loss(a, b, target).isnan()
    else:
        with pytest.raises(ValueError, match=r"target must lie in \[0, 1\]"):
            cmfl_loss(a, b, target)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"target": torch.ones(4, 1)}, ValueError, r"target has shape \(4, 1\).*never broadcasts"),
        ({"joint_logits": torch.ones(1)}, ValueError, r"joint_logits has shape \(1,\)"),
        ({"logits_b": torch.ones(4, device="meta")}, ValueError, "logits_b is on meta"),
        ({"logits_b": torch.ones(4).long()}, TypeError, "logits_b must be floating"),
        ({"target": torch.ones(4).cfloat()}, TypeError, "target must be real"),
        ({"target": [1, 0, 1, 0]}, TypeError, "target must be a tensor"),
        ({"alpha": (1, 2, 3)}, ValueError, "alpha must be a number or a pair"),
        ({"alpha": -1}, ValueError, "alpha must be finite"),
        ({"gamma": math.nan}, ValueError, "gamma must be finite"),
        ({"lam": 1.5}, ValueError, "lam must lie"),
        ({"reduction": "max"}, ValueError, "reduction must be one of"),
    ],
)
def test_bad_input(change, error, message):
    good = dict.fromkeys(("logits_a", "logits_b", "target"), torch.ones(4))
    with pytest.raises(error, match=message):
        cmfl_loss(**good | change)


def test_registered_operators_check_their_operands():
    x, settings = torch.ones(4), (1.0, 1.0, 3.0, 0.5, "none")
    with pytest.raises(ValueError, match="share one shape"):
        torch.ops.synthface.cmfl(x, x[:2], x, None, *settings)
    with pytest.raises(ValueError, match="share one shape"):
        torch.ops.synthface.cmfl_backward(x[0], x, x, x, None, *settings)
