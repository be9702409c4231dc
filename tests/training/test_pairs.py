import helpers
import numpy as np
import pytest
import torch
from toy_store import LANDMARKS, toy_record

from synthface.preprocessing import Preprocessing
from synthface.training.pairs import self_blend
from synthface.training.reconstruct import Reconstruct


def test_a_self_blend_changes_the_face_and_not_its_surroundings():
    real = toy_record(0, False)
    fake = self_blend(real).fake
    before = np.frombuffer(real.pixels[-160 * 160 * 3 :], np.uint8).reshape(160, 160, 3)[
        ::-1, :, ::-1
    ]
    change = np.abs(np.asarray(fake, float) - before)
    assert change[65:105, 60:100].mean() > 2
    assert change[:15].max() == change[:, :15].max() == 0


def test_reconstructions_match_their_twins_and_skip_soft_faces(tmp_path):
    torch.manual_seed(0)
    autoencoder = pytest.importorskip("diffusers").AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[4] * 4,
        norm_num_groups=2,
    )
    autoencoder.decoder.conv_out.weight.data /= 10  # Else the random output clips.
    autoencoder.save_pretrained(tmp_path)
    sharp = helpers.grace_hopper().resize((250, 270), box=(80, 30, 440, 420))
    soft = sharp.resize((25, 27)).resize(sharp.size)
    reals = [
        toy_record(index, False)._replace(pixels=helpers.encoded(image), landmarks=LANDMARKS * 1.6)
        for index, image in enumerate([soft, sharp])
    ]
    forge = Reconstruct(torch.device("cpu"), [str(tmp_path)])
    ((real, fake, landmarks, twin),) = forge(reals)
    assert real is reals[1]
    assert fake.size == twin.size
    assert np.abs(np.mean(fake, (0, 1)) - np.mean(twin, (0, 1))).max() < 10
    before, after = (
        Preprocessing().crop(sharp, reals[1].landmarks),
        Preprocessing().crop(twin, landmarks),
    )
    assert np.abs(np.asarray(before, float) - after).mean() < 6

    many = [reals[1]._replace(digest=f"{index:x}") for index in range(7)]
    alone = {forgery.real.digest: np.asarray(forgery.fake, float) for forgery in forge(many)}
    forge.batch_size = 2
    batched = list(forge(many))
    assert sorted(forgery.real.digest for forgery in batched) == [real.digest for real in many]
    for forgery in batched:
        assert np.abs(alone[forgery.real.digest] - forgery.fake).mean() < 0.5
