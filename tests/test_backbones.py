import pytest
import torch

from synthface.models.checkpoint import network_with
from synthface.models.mesonet import MesoNet
from synthface.models.network import Architecture, Network


@pytest.mark.parametrize("name", ["xception", "efficientnet_b0", "meso4", "meso_inception4"])
def test_a_backbone_learns_from_a_band_and_reloads(name):
    architecture = Architecture(name, None)
    network = Network(architecture)
    crops = torch.randint(256, (2, 3, 32, 64), dtype=torch.uint8)
    network(crops)["joint"].sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    reloaded = network_with(architecture, network.state_dict())
    assert torch.equal(reloaded(crops)["joint"], network.eval()(crops)["joint"])


@pytest.mark.parametrize(("inception", "published"), [(False, 27_977), (True, 28_615)])
def test_mesonet_has_the_published_size(inception, published):
    # Their 256 px input leaves an 8x8 grid where ours leaves 4x4, and they count the head.
    difference = 16 * 16 * (8 * 8 - 4 * 4) + 17
    assert sum(p.numel() for p in MesoNet(inception).parameters()) + difference == published
