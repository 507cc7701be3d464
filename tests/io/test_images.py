import numpy as np
import pytest
from numpy.testing import assert_allclose

import mi_prob as mi

IMAGE = np.random.default_rng(0).random((8, 8, 3))


def test_a_blob_and_its_neighbours():
    def blob(row, column):
        return IMAGE[row : row + 2, column : column + 2].mean(axis=(0, 1))

    frame = mi.from_images([IMAGE]).to_frame().set_index("instance").drop(columns="bag")
    neighbours = [blob(*corner) - blob(3, 4) for corner in [(1, 4), (3, 6), (5, 4), (3, 2)]]
    assert frame.shape == (9, 15)
    assert_allclose(frame.loc["r3c4"], np.concatenate([blob(3, 4), *neighbours]))


def test_any_size_is_averaged_down_by_area():
    image = np.random.default_rng(1).integers(0, 256, (12, 21, 3), np.uint8)
    small = image.repeat(8, axis=0).repeat(8, axis=1).reshape(8, 12, 8, 21, 3).mean(axis=(1, 3)) / 255
    assert_allclose(*mi.from_images([image, small]), atol=1e-12)


@pytest.mark.parametrize("image", [IMAGE[..., 0], IMAGE[:7], np.ones((8, 8, 4))])
def test_other_shapes_are_refused(image):
    with pytest.raises(ValueError, match="Image 1 has shape"):
        mi.from_images([IMAGE, image])
