import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from synthface.models.fused_block import FusedBlock, can_fuse
from synthface.models.vit import Block
from synthface.ops import backend

WIDTH = 384


@pytest.fixture
def block(device):
    if not can_fuse(torch.device(device)):
        pytest.skip("the plain block runs here")
    block = Block().eval().requires_grad_(False)
    for parameter in block.parameters():
        if parameter.ndim == 1:
            parameter += torch.randn_like(parameter) / 3
    block.qkv.weight *= 3  # Else every token attends to all alike.
    return block


def assert_matches(block, tokens, tolerance=2e-3):
    """Errors count against what the block adds, since the tokens pass through unrounded."""
    fused = FusedBlock(block)(tokens)
    expected = block.double()(tokens.double())
    block.float()
    bound = tolerance * (expected - tokens).square().mean().sqrt() + 2e-7 * expected.abs().max()
    assert (fused - expected).abs().max() < 5 * bound
    assert (fused - expected).square().mean().sqrt() < bound


@settings(
    derandomize=True,
    max_examples=15,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.integers(1, 2), st.integers(1, 140), st.sampled_from([1e-4, 1, 300]))
def test_matches_the_plain_block(block, pictures, count, scale):
    assert_matches(block, torch.randn(pictures, count, WIDTH) * scale)


@pytest.mark.parametrize("count", [257, 600])
def test_result_does_not_depend_on_threads_batch_or_layout(block, count, set_threads):
    tokens = torch.randn(2, WIDTH, count).mT
    fused = FusedBlock(block)
    together = fused(tokens)
    for threads in 1, 3, 7:
        set_threads(threads)
        assert torch.equal(fused(tokens[1:].contiguous()), together[1:])
    assert_matches(block, tokens[:1])


def test_sums_cannot_overflow(block):
    # Every value as large as it can be, and in step with the weights.
    signs = torch.randn(WIDTH).sign()
    block.norm1.reset_parameters()
    block.qkv.weight.copy_(signs / WIDTH)
    assert_matches(block, torch.stack([signs, -signs, torch.eye(WIDTH)[0], 0 * signs])[None])


def test_nan_stays_in_its_own_picture(block):
    tokens = torch.randn(2, 20, WIDTH)
    tokens[0, 3, 5] = torch.nan
    assert FusedBlock(block)(tokens).isnan().flatten(1).all(1).tolist() == [True, False]


def test_other_shapes_are_refused_and_empty_ones_pass(block):
    fused = FusedBlock(block)
    with pytest.raises(ValueError, match="384"):
        fused(torch.zeros(1, 5, 383))
    assert fused(torch.zeros(0, 5, WIDTH)).shape == (0, 5, WIDTH)


def test_only_wide_cpu_kernels_fuse(device):
    is_wide = device == "cpu" and "AVX" in backend.describe()["cpu"]
    assert can_fuse(torch.device(device)) == is_wide
