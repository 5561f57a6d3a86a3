import functools

import cv2
import numpy as np
import pytest

from fourview.errors import UnusableImageError
from fourview.pixels.preprocess import load_view
from fourview.pixels.settings import Preprocessing
from tests.core.pixels.pictures import SMALL, from_array, phantom
from tests.support.samples import real_exams, samples

view_of = functools.cache(lambda path, settings=SMALL: load_view(path, settings))


def films():
    return [
        (name, view, path)
        for name, exam in real_exams().items()
        for view, path in exam.items()
        if name != "nyu"
    ]


def test_every_lesion_lies_inside_its_box():
    masks = [(path, mask) for _, _, path in films() for mask in path.parent.glob(f"{path.stem}_M*.jpg")]
    assert len(masks) > 20
    for path, mask in masks:
        rows, columns = np.nonzero(cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE) > 127)
        x, y, width, height = view_of(path).placement.box
        assert x <= columns.min() and columns.max() < x + width, mask
        assert y <= rows.min() and rows.max() < y + height, mask


def test_all_breasts_face_one_way():
    assert len(films()) == 64
    for name, view, path in films():
        assert view_of(path).placement.mirrored == ((view[0] == "R") != name.startswith("Normal")), path


def test_mias_faces_one_way():
    paths = sorted(samples().glob("mini-mias/*.jpg"))
    wrong = {path.stem for path in paths if view_of(path).placement.mirrored != int(path.stem[3:]) % 2}
    assert len(paths) == 322 and not wrong


def test_no_box_spans_the_film_where_otsu_often_does():
    def spanning(settings):
        return sum(
            view_of(path, settings).placement.box[2] > 0.98 * cv2.imread(str(path), 0).shape[1]
            for *_, path in films()
        )

    assert spanning(SMALL) == 0
    assert spanning(SMALL.model_copy(update={"crop": "otsu"})) > 10


def test_a_fatty_breast_beside_a_bright_muscle_is_whole():
    # Its nipple is some 370 pixels from the chest wall.
    assert view_of(real_exams()["Benign-0237"]["LMLO"]).placement.box[2] > 450


def test_borders_labels_and_a_grey_background_change_nothing():
    clean = phantom()
    film = clean * 0.8 + 500
    film[:15] = film[-20:] = film[:, -12:] = 4095
    cv2.putText(film, "LCC", (380, 110), cv2.FONT_HERSHEY_SIMPLEX, 2, 4095, 6)
    film[900:980, 700:800] = 0
    assert np.abs(np.subtract(from_array(film).placement.box, from_array(clean).placement.box)).max() < 20


def test_a_label_inside_the_box_is_blanked():
    clean = phantom()
    x, y, width, _ = from_array(clean).placement.box
    labelled = clean.copy()
    labelled[y + 10 : y + 70, x + width - 90 : x + width - 10] = 4095
    assert from_array(labelled).pixels[:25, -40:].max() == 0


@pytest.mark.parametrize("turn", [np.s_[:, :], np.s_[:, ::-1], np.s_[::-1, :]])
@pytest.mark.parametrize("link", ["haze", "nearness"])
def test_a_label_that_the_breast_reaches_out_to_is_blanked(link, turn):
    clean = phantom()
    x, y, width, _ = from_array(clean).placement.box
    labelled, left = clean.copy(), x + width - 170
    if link == "haze":
        area = np.s_[y : y + 260, left - 120 : left + 170]
        clean[area] = labelled[area] = np.maximum(clean[area], 90)
        labelled[y : y + 60, left + 40 : left + 160] = 4095
    else:
        skin = np.flatnonzero(clean[:, left])[0]
        labelled[skin - 100 : skin - 28, left : left + 120] = 4095
    with_label, without = (from_array(pixels[turn]).pixels.astype(int) for pixels in (labelled, clean))
    assert (with_label - without).max() < 60


@pytest.mark.parametrize(
    "name",
    [
        *(f"mini-mias/mdb{number}.jpg" for number in ("006", "016", "237", "274", "319", "321")),
        *(f"mini-ddsm/Normal/0010/A_0010_1.LEFT_{projection}.jpg" for projection in ("CC", "MLO")),
    ],
)
def test_real_labels_are_blanked(name):
    assert view_of(samples() / name).pixels[:60, -36:].max() < 40


def test_a_nipple_that_dark_fat_parts_from_the_breast_is_no_label():
    pixels = phantom()
    skin = np.flatnonzero(pixels[512])[-1]
    pixels[480:545, skin - 20 : skin + 30] = np.maximum(pixels[480:545, skin - 20 : skin + 30], 130)
    pixels[490:535, skin + 25 : skin + 65] = 2500
    assert from_array(pixels).pixels[120:136, -14:].max() > 200


@pytest.mark.parametrize("facing", [1, -1])
def test_an_axilla_beyond_a_dark_fold_is_kept(facing):
    pixels = np.pad(phantom((800, 832)), ((224, 0), (0, 0)))
    skin = np.flatnonzero(pixels[:, 0])[0]
    pixels[: skin - 20, :260] = 1500
    view = from_array(pixels[:, ::facing])
    assert view.placement.box[1] == 0 and view.pixels[:40, :60].min() > 100


def test_a_real_axilla_beyond_a_dark_fold_is_kept():
    assert view_of(samples() / "cdd-cesm/images/P183_L_CM_MLO.jpg").placement.box[1] == 0


def test_a_grey_film_in_a_black_frame_is_not_taken_for_the_breast():
    framed = np.pad(phantom() * 0.8 + 600, 150)
    assert from_array(framed).placement.box[2] == pytest.approx(
        from_array(phantom()).placement.box[2], abs=40
    )


def test_a_small_breast_is_not_reduced_below_the_input_size():
    large = phantom((2400, 2000))
    small = np.pad(phantom((900, 700)), ((750, 750), (0, 1300)))
    for pixels, expected in ((large, [1]), (small, [1, 0])):
        from_array(pixels, Preprocessing(), levels := [])
        assert levels == expected


@pytest.mark.parametrize(
    ("pixels", "reason"),
    [
        (np.zeros((512, 416)), "blank"),
        (np.full((512, 416), 4095), "blank"),
        (np.random.default_rng(0).normal(2000, 300, (512, 416)), "noise"),
        (np.random.default_rng(0).normal(20, 5, (3000, 2400)), "noise"),
        (np.pad(np.full((20, 60), 4095), 250), "saturated"),
        (4095 - phantom(), "inverted"),
        (np.ones((8, 8)), "no size"),
    ],
)
def test_what_is_no_breast_is_refused(pixels, reason):
    with pytest.raises(UnusableImageError, match=reason):
        from_array(pixels)


def test_real_negatives_are_refused():
    for exam in real_exams().values():
        for path in exam.values():
            with pytest.raises(UnusableImageError, match="inverted"):
                from_array(255 - cv2.imread(str(path), cv2.IMREAD_REDUCED_GRAYSCALE_2))


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif", "jpg"])
@pytest.mark.parametrize("bits", [8, 16])
def test_research_pictures(suffix, bits, tmp_path, loader):
    wide = bits == 16 and suffix != "jpg"
    pixels = phantom() * 16 if wide else (phantom() >> 4).astype(np.uint8)
    cv2.imwrite(str(path := tmp_path / f"view.{suffix}"), pixels)
    assert (
        np.abs(loader.view(path, SMALL).result().pixels - from_array(phantom()).pixels.astype(int)).mean() < 2
    )


def nyu(view):
    return cv2.imread(str(real_exams()["nyu"][view]), cv2.IMREAD_REDUCED_GRAYSCALE_2)


@pytest.mark.parametrize("view", ["LCC", "LMLO", "RMLO"])
@pytest.mark.parametrize("share", [0.6, 0.8])
def test_no_tissue_is_cut_off_a_breast_that_overflows_the_image(view, share):
    x, y, width, height = from_array(nyu(view)).placement.box
    tile = nyu(view)[y : y + height, x : x + int(share * width)]
    assert from_array(tile).placement.box[2] >= 0.99 * tile.shape[1]


def snug_negative(pixels):
    x, y, width, height = from_array(pixels).placement.box
    return 255 - pixels[y : y + height, x : x + width]


def with_rows(pixels, start, change):
    start = int(start * len(pixels))
    return np.vstack([pixels[:start], change(pixels[start:].astype(float))])


@pytest.mark.parametrize("view", ["LCC", "LMLO"])
@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (snug_negative, "inverted"),
        (lambda pixels: np.minimum(pixels, 12), "saturated|inverted"),
        (lambda pixels: with_rows(pixels, 0.4, lambda rows: rows * 0), "breaks off"),
        (lambda pixels: with_rows(pixels, 0.6, lambda rows: rows + 60), "breaks off"),
    ],
)
def test_real_images_gone_wrong_are_refused(view, damage, reason):
    with pytest.raises(UnusableImageError, match=reason):
        from_array(damage(nyu(view)))
