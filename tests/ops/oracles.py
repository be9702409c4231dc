"""Test inputs, and float64 versions of the definitions that share no code with the package."""

import functools

import numpy as np
import skimage.data
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

seeded_examples = settings(
    max_examples=50,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)


@functools.cache
def _photos(height, width):
    sources = skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()
    return np.stack([Image.fromarray(source).resize((width, height)) for source in sources])


def photos(height=224, width=224):
    """Three photographs as contiguous uint8 (3, 3, height, width)."""
    return torch.tensor(_photos(height, width)).permute(0, 3, 1, 2).contiguous()


def noise(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator)


def assert_is_spectrum(actual, images, percentiles=(5, 95), tolerance=1e-3):
    pixels = images.detach().cpu().double().numpy() / (255 if images.dtype == torch.uint8 else 1)
    logs = np.log(np.abs(np.fft.fft2(pixels)) + 1e-3)
    low, high = np.percentile(logs, percentiles, axis=(-2, -1), keepdims=True)
    scaled = 2 * (logs - low) / np.maximum(high - low, 1e-4) - 1
    expected = torch.tensor(np.fft.fftshift(scaled.clip(-1, 1), (-2, -1))).float()
    assert actual.is_contiguous()
    torch.testing.assert_close(actual.cpu(), expected, atol=tolerance, rtol=0)


def paper_loss(a, b, target, joint=None, alpha=1.0, gamma=3.0, lam=0.5, reduction="mean"):
    """Equations 4 to 6, for logits of moderate size."""
    y = target.double()

    def p_t(logits):
        return logits.double().sigmoid() ** y * (-logits.double()).sigmoid() ** (1 - y)

    def term(s, f):
        return -((1 - f * 2 * s * f / (s + f)) ** gamma) * s.log()

    alpha_t = alpha if isinstance(alpha, float) else alpha[0] * (1 - y) + alpha[1] * y
    loss = alpha_t * (term(p_t(a), p_t(b)) + term(p_t(b), p_t(a)))
    if joint is not None:
        loss = (1 - lam) * -p_t(joint).log() + lam * loss
    return loss if reduction == "none" else getattr(loss, reduction)()


def samples(*shape, device="cpu", dtype=torch.float32, soft=False, seed=0):
    """Logits a and b, a target and joint logits."""
    generator = torch.Generator().manual_seed(seed)
    a, b, joint = (3 * torch.randn(shape, generator=generator) for _ in range(3))
    target = torch.rand(shape, generator=generator)
    a, b, joint = (logits.to(device, dtype).requires_grad_() for logits in (a, b, joint))
    return a, b, (target if soft else target.round()).to(device), joint
