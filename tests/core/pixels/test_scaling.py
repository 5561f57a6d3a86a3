import cv2
import numpy as np
import pytest

from fourview.pixels.preprocess import load_view
from fourview.pixels.settings import Preprocessing
from tests.support.phantoms import exam, save


@pytest.fixture
def view(tmp_path):
    def view(path=None, **settings):
        plain = {"height": 256, "width": 208, "crop": "none", "clahe_clip": 0, "normalise": "none"}
        return load_view(path or dicom, Preprocessing(**plain | settings)).pixels

    (dicom,) = save([exam()["LCC"]], tmp_path)
    return view


def test_16_bits_keep_what_8_lose(view):
    fine, coarse = view(bits=16), view()
    expected = cv2.resize(exam()["LCC"].pixel_array / 4095, (208, 256), interpolation=cv2.INTER_AREA)
    assert np.abs(fine / 65535 - expected).mean() < 0.003
    assert len(np.unique(fine)) > 4096 and np.abs(fine / 257 - coarse).max() < 0.51


@pytest.mark.parametrize(("dtype", "gain"), [(np.uint8, 1 / 16), (np.uint16, 16)])
def test_a_pictures_window_is_the_range_of_its_type(view, tmp_path, dtype, gain):
    cv2.imwrite(str(tmp_path / "picture.png"), (exam()["LCC"].pixel_array * gain).astype(dtype))
    assert np.abs(view(tmp_path / "picture.png") - view().astype(int)).max() <= 2


@pytest.mark.parametrize("clahe_clip", [0, 2])
def test_min_max_fills_the_range_and_cuts_nothing_off(view, clahe_clip):
    pixels = view(normalise="min-max", bits=16, clahe_clip=clahe_clip)
    assert (pixels.min(), pixels.max()) == (0, 65535) and (pixels == 65535).sum() < 5


@pytest.mark.parametrize("resize", ["area", "linear", "cubic"])
def test_a_view_is_resized_as_opencv_does(view, resize):
    flag = getattr(cv2, f"INTER_{resize.upper()}")
    expected = cv2.resize(exam()["LCC"].pixel_array / 4095, (77, 101), interpolation=flag).clip(0, 1)
    assert np.abs(view(resize=resize, bits=16, height=101, width=77) / 65535 - expected).max() < 1e-4


def test_padding_keeps_the_shape_and_the_chest_wall_at_the_edge(view):
    plain = view()
    assert np.array_equal(view(fit="pad", width=333), np.pad(plain, ((0, 0), (0, 125))))
    assert np.array_equal(view(fit="pad", height=301), np.pad(plain, ((22, 23), (0, 0))))
    assert np.array_equal(view(fit="pad", width=333, facing="left")[:, 125:], plain[:, ::-1])
