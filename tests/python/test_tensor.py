import itertools

import numpy as np
import pytest

from callbox_plugin import Plugin, Tensor
from callbox_plugin.testing import Harness

ARRAY = np.arange(24).reshape(2, 3, 4)
TENSOR = Tensor(ARRAY.shape, ARRAY.ravel().tolist())
INDICES = [0, -1, 2, -3, np.int64(1), slice(None), slice(1, 1), slice(None, None, -2), ...]


def outcome(work):
    try:
        result = work()
    except IndexError:
        return IndexError
    return getattr(result, "shape", ()), result.tolist() if hasattr(result, "shape") else result


def test_it_indexes_as_an_array_does():
    keys = (key for n in range(5) for key in itertools.product(INDICES, repeat=n))
    for key in (key for key in keys if sum(index is ... for index in key) < 2):
        assert outcome(lambda key=key: TENSOR[key]) == outcome(lambda key=key: ARRAY[key]), key
    assert TENSOR[1][2][3] == 23


def test_it_iterates_and_converts_as_an_array_does():
    assert [[list(row) for row in matrix] for matrix in TENSOR] == ARRAY.tolist()
    assert (len(TENSOR), 23 in TENSOR, float(TENSOR[1, 2, 3:])) == (2, True, 23.0)
    np.testing.assert_array_equal(np.array(TENSOR), ARRAY)


@pytest.mark.parametrize(
    ("work", "error"),
    [
        (lambda: TENSOR[[0, 1]], TypeError),
        (lambda: TENSOR[True], TypeError),
        (lambda: TENSOR * 2, TypeError),
        (lambda: len(Tensor((), [1])), TypeError),
        (lambda: bool(TENSOR), ValueError),
        (lambda: Tensor((2, 2), [1]), ValueError),
    ],
)
def test_what_it_cannot_do_is_an_error(work, error):
    with pytest.raises(error):
        work()


def test_one_that_was_stored_as_a_named_tuple_comes_back():
    harness = Harness(Plugin)
    parts = {"class": "callbox_plugin._data:Tensor", "arguments": [{"__tuple__": [2]}, [1, 2]]}
    harness._driver._restore({"last": {"__object__": {"type": "Tensor", **parts}}})
    assert harness.plugin.last == Tensor((2,), [1, 2])
