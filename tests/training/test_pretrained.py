import huggingface_hub
import pytest
import timm
import torch
from torch.nn import functional as F

from synthface.models.network import Architecture, Network
from synthface.models.vit import Texture
from synthface.training.pretrained import load_pretrained


def test_our_vit_computes_what_timms_does(tmp_path):
    torch.manual_seed(0)
    theirs = timm.create_model("vit_small_patch14_dinov2", img_size=224, depth=8, init_values=0.5)
    torch.save(theirs.state_dict(), tmp_path / "vit.pt")
    network = Network(Architecture("dinov2_small_8", None))
    assert load_pretrained(network, [str(tmp_path / "vit.pt")]) == {"rgb": "vit.pt"}
    images = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        last_class_token = network.branches["rgb"](images).view(16, 384)[-2] * 6144**0.5 / 8
        expected = F.layer_norm(theirs.eval().forward_features(images)[0, 0], (384,))
    torch.testing.assert_close(last_class_token, expected, atol=3e-3, rtol=0)


def test_texture_starts_silent_and_then_hears_fine_detail_only():
    torch.manual_seed(0)
    texture, images = Texture().eval(), torch.randn(1, 3, 56, 56)
    assert torch.equal(texture(images), torch.zeros(1, 384, 4, 4))
    torch.nn.init.normal_(texture.embed.weight)
    shading = torch.linspace(-1, 1, 56)
    torch.testing.assert_close(texture(images + shading), texture(images), atol=1e-4, rtol=0)
    assert (texture(images / 2) - texture(images)).abs().mean() > 0.1


def test_weights_that_cannot_be_had_or_do_not_fit_are_an_error(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    network = Network(Architecture("resnet18_3", None))
    with pytest.raises(
        ValueError, match=r"cannot get pretrained weights timm/resnet18.*no network"
    ):
        load_pretrained(network)
    torch.save({"other.weight": torch.zeros(1)}, tmp_path / "other.pt")
    with pytest.raises(ValueError, match=r"lacks conv1\.weight"):
        load_pretrained(network, [str(tmp_path / "other.pt")])
    assert load_pretrained(network, ["none"]) == {}


def test_only_a_backbones_own_address_is_trusted_with_an_old_format(tmp_path, monkeypatch):
    network = Network(Architecture("xception", None))
    cache = tmp_path / "hub" / "checkpoints"
    cache.mkdir(parents=True)
    weights = network.branches["rgb"].state_dict()
    torch.save(weights, cache / "xception-43020ad28.pth", _use_new_zipfile_serialization=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    assert load_pretrained(network)["rgb"].endswith("xception-43020ad28.pth")
    with pytest.raises(ValueError, match="cannot get pretrained weights"):
        load_pretrained(network, ["https://example.invalid/xception-43020ad28.pth"])
