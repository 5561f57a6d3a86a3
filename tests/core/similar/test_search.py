import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance

from fourview.similar import distances
from fourview.similar.evaluation import METHODS
from fourview.similar.search import SideIndex, fuse
from fourview.similar.signatures import curvelet_moments


@given(st.integers(0, 1000))
def test_the_distances_agree_with_scipys(seed):
    query, *rows = np.random.default_rng(seed).normal(0.5, 1, (6, 16)).astype("f4")
    references = {
        distances.euclidean: distance.euclidean,
        distances.manhattan: distance.cityblock,
        distances.canberra: distance.canberra,
        distances.pearson: distance.correlation,
        distances.chi_squared: lambda a, b: distance.sqeuclidean(a, b, 1 / (np.abs(a) + np.abs(b))),
    }
    for ours, theirs in references.items():
        assert ours(query, np.array(rows)) == pytest.approx(
            [theirs(query, row) for row in rows], rel=1e-4, abs=1e-5
        )


def test_the_fusion_on_a_worked_example():
    cc, mlo = np.array([1, 2, 3, 4, 9, 8, 0]), np.array([9, 5, 1, 7, 2, 3, 0])
    # Breast 6 is the query's own.
    # By CC the nearest four are 0 1 2 3, and of those 2 and 1 are nearest by MLO.
    # By MLO they are 2 4 5 1, and of those 1 and 2 are nearest by CC.
    assert fuse([cc, mlo], np.arange(7) != 6, k=4).tolist() == [2, 1, 1, 2]


def index_of(vectors, pathologies):
    count = vectors.shape[1]
    unfitted = SideIndex(np.arange(count), vectors.astype("f4"), np.arange(count) // 2, pathologies, None)
    return SideIndex(**vars(unfitted) | {"best_distances": unfitted.find_best_distances()})


@pytest.mark.parametrize("count", [3, 40])
def test_a_query_never_finds_its_own_patient_and_can_be_held_to_a_class(count):
    side_index = index_of(np.random.default_rng(0).normal(size=(2, count, 16)), np.arange(count) % 3)
    for method in METHODS.values():
        found = side_index.search(side_index.vectors[:, 0], 0, method)
        assert 0 < len(found) <= 10 and found.min() >= 2
        abnormal = side_index.search(side_index.vectors[:, 0], 0, method, "abnormal")
        assert len(abnormal) and side_index.pathologies[abnormal].all()


def test_the_forest_learns_the_distance_that_finds_the_same_pathology():
    """Here the class is a faint shape, under a large offset and gain that only correlation ignores."""
    random, classes = np.random.default_rng(0), np.arange(200) % 2 * 2
    shapes = random.normal(size=(3, 16))[classes] + random.normal(0, 0.3, (2, 200, 16))
    side_index = index_of(
        shapes * random.uniform(0.1, 1, (2, 200, 1)) + random.normal(0, 100, (2, 200, 1)), classes
    )

    def agreement(method):
        return np.mean(
            [
                classes[side_index.search(side_index.vectors[:, i], i // 2, method)] == classes[i]
                for i in range(30)
            ]
        )

    assert agreement(METHODS["without fusion"]) > 0.95 > 0.8 > agreement(METHODS["without either"])


def test_curvelet_moments_tell_fine_texture_from_coarse():
    y, x = np.mgrid[:256, :256]
    coarse, fine = (curvelet_moments(128 + 100 * np.sin((x + y / 2) / period)) for period in (8, 0.5))
    assert coarse.shape == (16,) and fine[12] > 5 * coarse[12] and coarse[1] > 5 * fine[1]
