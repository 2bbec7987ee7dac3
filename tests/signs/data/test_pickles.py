"""Reading pickled arrays without unpickling."""

import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from cloning.errors import CloningError
from cloning.signs.data import pickles
from cloning.signs.data.pickles import read_pickled_arrays

VALID_PICKLE = pickle.dumps({"features": np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3), "labels": np.array([1, 2])})


@pytest.fixture(scope="module")
def pickle_path(tmp_path_factory):
    return tmp_path_factory.mktemp("pickles") / "train.p"


@settings(max_examples=60)
@given(
    numpy_strategies.arrays(st.sampled_from(["u1", "<i8", ">i2", "f4"]), numpy_strategies.array_shapes()),
    st.integers(0, 5),
    st.booleans(),
)
def test_read_pickled_arrays_round_trips_every_protocol(pickle_path, array, protocol, is_fortran):
    array = np.asfortranarray(array) if is_fortran else array
    pickle_path.write_bytes(pickle.dumps({"a": array, "b": array.copy()}, protocol))
    np.testing.assert_array_equal(read_pickled_arrays(pickle_path)["a"], array)
    np.testing.assert_array_equal(read_pickled_arrays(pickle_path)["b"], array)


def test_read_pickled_arrays_rejects_code_without_running_it(pickle_path, tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    pickle_path.write_bytes(pickle.dumps({"features": DirectoryCreator()}))
    with pytest.raises(CloningError, match=r"would run .*mkdir"):
        read_pickled_arrays(pickle_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        VALID_PICKLE[:-30],
        b"\x89PNG\r\n",
        b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"),
        pickle.dumps({"features": np.array([{}, None], object)}),
        pickle.dumps({(1, 2): 3}),
        pickle.dumps({str(number): number for number in range(9_000)}),
        pickle.dumps(np.zeros(3)),
    ],
    ids=["empty", "truncated", "an image", "declares an exabyte", "objects", "tuple key", "many objects", "no dict"],
)
def test_read_pickled_arrays_rejects_other_content(pickle_path, content):
    pickle_path.write_bytes(content)
    with pytest.raises(CloningError, match=r"train\.p"):
        read_pickled_arrays(pickle_path)


def test_read_pickled_arrays_rejects_oversized_file(pickle_path, monkeypatch):
    pickle_path.write_bytes(VALID_PICKLE)
    monkeypatch.setattr(pickles, "MAX_PICKLE_BYTES", 10)
    with pytest.raises(CloningError, match="over the limit"):
        read_pickled_arrays(pickle_path)


def test_read_pickled_arrays_loads_uncorrupted_fuzz_input(pickle_path):
    pickle_path.write_bytes(VALID_PICKLE)
    assert read_pickled_arrays(pickle_path)["labels"].tolist() == [1, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=200)
@given(st.integers(0, len(VALID_PICKLE) - 1), st.integers(0, 255))
def test_read_pickled_arrays_loads_or_rejects_corrupt_byte(pickle_path, index, value):
    pickle_path.write_bytes(VALID_PICKLE[:index] + bytes([value]) + VALID_PICKLE[index + 1 :])
    try:
        assert all(isinstance(array, np.ndarray) for array in read_pickled_arrays(pickle_path).values())
    except CloningError as error:
        assert "train.p" in str(error)
