"""Whatever `save` accepts, `load` returns. Whatever is damaged, `load` refuses."""

import collections
import enum
import json
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.extend.random import define_prng_impl, threefry_prng_impl
from oracle import KEY

import jaxdrop as jd
from jaxdrop.keys import fast_key
from jaxdrop.storage import Storable

RELEASED = Path(__file__).parent / "files" / "version-1-rare.jaxdrop"


class Point(NamedTuple):
    x: int
    y: int = 0


class NotedPoint(Point):
    pass


@dataclass(frozen=True, slots=True)
class Slotted(jd.Layer):
    by: float


class StorableList(list, Storable):
    pass


class Metres(float):
    pass


def objects(*items):
    return np.fromiter(items, object, len(items))


def noted_point():
    point = NotedPoint(1)
    point.note = "outside the fields"
    return point


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else None


def cycle():
    items = []
    items += [items, items]
    return items


def foreign_key():
    parts = ("key_shape", "seed", "split", "random_bits", "fold_in")
    generator = define_prng_impl(**{name: getattr(threefry_prng_impl, name) for name in parts})
    return jax.random.key(0, impl=generator)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, jax.Array | np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if isinstance(expected, jax.Array) and jnp.issubdtype(expected.dtype, jax.dtypes.prng_key):
            assert_same(jax.random.key_data(actual), jax.random.key_data(expected))
        elif expected.dtype.hasobject:
            assert_same(list(actual.flat), list(expected.flat))
        else:
            assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes()
            assert getattr(actual, "weak_type", False) == getattr(expected, "weak_type", False)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == expected or (actual != actual and expected != expected)


NARROW = ["bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn", "int4"]
ACCEPTED = {
    "stratified keys": lambda: jd.stratified_keys(KEY, 6).reshape(2, 3),
    "one stratified key": lambda: jax.random.fold_in(jd.stratified_keys(KEY, 6)[4], 1),
    "other keys": lambda: [fast_key(KEY), jax.random.key(1, impl="rbg"), jax.random.PRNGKey(2)],
    "narrow types": lambda: [np.array([[1, 2], [4, 1]], name).T for name in NARROW],
    "narrow scalars": lambda: [np.ones(1, name)[0] for name in NARROW],
    "narrow JAX types": lambda: [jnp.asarray(np.ones(3, name)) for name in NARROW],
    "weak types": lambda: [jnp.asarray(0.1), jnp.full((2, 1), 3), jnp.float32(0.1)],
    "strings": lambda: np.array([["a\0", "Δt"]], np.dtypes.StringDType()),
    "NumPy text": lambda: [np.str_(""), np.str_("a"), np.bytes_(b"a"), np.array(["", "\ud800"])],
    "raw bytes": lambda: [np.array([b"abc"], "V3"), np.array([b"abcd"], "V4"), np.void(b"ab")],
    "records": lambda: pd.DataFrame({"a": [1, 2], "b": [0.5, 2]}).to_records(),
    "wide records": lambda: np.zeros(2, [(f"column {i}", "f4") for i in range(900)]),
    "records named in Greek": lambda: np.zeros(2, [("Δt", "f4")]),
    "dates": lambda: [np.array(["2020-01-02", "NaT"], "M8[D]"), np.timedelta64(3, "ms")],
    "other numbers": lambda: [np.ones(2, ">i4"), np.complex64(1j), np.empty((0, 3)), np.True_],
    "every type code": lambda: [np.ones(1, code)[0] for code in "bBhHiIlLqQefdFD?"],
    "a memory map's copy": lambda: np.arange(3).view(np.memmap),
    "ragged objects": lambda: objects(np.zeros((2, 3)), np.ones((2, 1))),
    "objects of one length": lambda: [objects((1, 2), (3, 4)), objects([1, 2], [3, 4])],
    "objects of any shape": lambda: [np.array("abc", object), np.empty((0, 2), object), objects()],
    "a grid of objects": lambda: np.array([["a", 1], [None, 2.5]], object).T,
    "odd dict keys": lambda: {(1, "a"): 0, None: 1, 2.5: 2, True: 3, np.int8(7): 4, "array": 5},
    "two NaN keys": lambda: {float("nan"): 1, float("nan"): 2},
    "extreme numbers": lambda: [2**64, -(10**5000), float("nan"), -float("inf"), 5e-324],
    "odd text": lambda: ["\ud800", "\0", "😀"],
    "named tuples": lambda: [Point(1, 2), NotedPoint(3), optax.adam(0.1).init(jnp.ones(2))],
    "slots": lambda: Slotted(2.0),
    "deep nesting": lambda: nested(90),
}
REFUSED = {
    "a foreign key": foreign_key,
    "records with text": lambda: pd.DataFrame({"a": ["x", "y"]}).to_records(),
    "records with bfloat16": lambda: np.zeros(2, [("a", jnp.bfloat16)]),
    "swapped bfloat16": lambda: np.zeros(2, np.dtype(jnp.bfloat16).newbyteorder()),
    "one record": lambda: np.rec.array([(1, 2.0)])[0],
    "strings with a blank": lambda: np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    "a dtype with metadata": lambda: np.zeros(2, np.dtype(int, metadata={"unit": "m"})),
    "a masked array": lambda: np.ma.array([1, 2], mask=[True, False]),
    "masked objects": lambda: np.ma.array(objects("a", "b"), mask=[True, False]),
    "a matrix": lambda: np.ones((2, 2)).view(np.matrix),
    "an integer enum": lambda: enum.IntEnum("Size", "SMALL").SMALL,
    "a text enum as a key": lambda: {enum.StrEnum("Size", "SMALL").SMALL: 1},
    "a subclass of float": lambda: Metres(2),
    "a subclass of a NumPy scalar": lambda: type("Feet", (np.float64,), {})(2),
    "a subclass of dict": lambda: collections.OrderedDict(a=1),
    "a subclass of list": lambda: StorableList([1]),
    "a named tuple with more": noted_point,
    "NumPy text that ends in NUL": lambda: np.str_("a\0"),
    "surrogates that JSON would join": lambda: chr(0xD83D) + chr(0xDE00),
    "a cycle": cycle,
    "endless nesting": lambda: nested(300),
    "a data frame": lambda: pd.DataFrame({"a": [1]}),
    "a class": lambda: Point,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.npz"


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("name", ACCEPTED)
def test_it_comes_back_equal_and_of_the_same_type(name, path):
    value = ACCEPTED[name]()
    jd.save(path, value)
    assert_same(jd.load(path), value)


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_and_the_old_file_is_whole(name, path):
    jd.save(path, "old")
    with pytest.raises(ValueError, match="cannot save"):
        jd.save(path, [REFUSED[name]()])
    assert [jd.load(file) for file in path.parent.iterdir()] == ["old"]


def test_a_traced_array_is_refused(path):
    with pytest.raises(ValueError, match=r"cannot save.*jit"):
        jax.jit(lambda x: jd.save(path, x))(1.0)


def test_rare_values_that_the_first_release_saved():
    def draws(key):
        left, right = jax.random.split(key)
        keys = key, left, jax.random.fold_in(right, 3)
        return jnp.stack([jax.random.bits(key, (20,), jnp.uint32) for key in keys])

    saved = jd.load(RELEASED)
    assert_same(saved["stratified"], jd.stratified_keys(jax.random.key(0), 5))
    np.testing.assert_array_equal(jax.jit(draws)(saved["fast"]), saved["fast draws"])
    drawn = jax.jit(jax.vmap(draws))(saved["stratified"])
    np.testing.assert_array_equal(drawn, saved["stratified draws"])
    expected = [
        objects((1, 2), (3, 4)),
        ACCEPTED["ragged objects"](),
        np.array([["a", 1], [None, 2.5]], object),
        np.array([b"abcd"], "V4"),
        np.ones(2, jnp.float8_e4m3fn),
    ]
    assert_same(saved["arrays"], expected)


def assert_right_or_damaged(path, contents, value):
    for content in contents:
        path.write_bytes(content)
        try:
            loaded = jd.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            assert_same(loaded, value)


def flips(content, places, bits=range(8)):
    for place in places:
        for bit in bits:
            yield content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def test_a_flipped_bit_in_a_long_arrays_header(path):
    value = np.arange(9000.0)  # This is long, so that a reader can stop before the checksum.
    jd.save(path, value)
    content = path.read_bytes()
    start = content.rindex(b"\x93NUMPY")
    assert_right_or_damaged(path, flips(content, range(start, start + 80)), value)


@pytest.mark.slow
def test_any_flipped_bit_and_any_truncation(path):
    value = {"a": np.arange(3.0), "b": np.arange(3.0) + 1, "c": [jd.Dense(3), 17]}
    jd.save(path, value)
    content = path.read_bytes()
    assert_right_or_damaged(path, flips(content, range(len(content))), value)
    assert_right_or_damaged(path, (content[:end] for end in range(len(content))), value)


def test_a_truncated_file_is_not_taken_for_a_file_inside_it(path):
    jd.save(path, "inner")
    inner = path.read_bytes()
    jd.save(path, np.frombuffer(inner, np.uint8))
    outer = path.read_bytes()
    path.write_bytes(outer[: outer.index(inner) + len(inner)])
    with pytest.raises(ValueError, match="damaged"):
        jd.load(path)


@pytest.fixture
def define(request, monkeypatch):
    """Defines a layer `Block` in a module of a package that no other test shares."""

    def define(name, field="by: float"):
        module = types.ModuleType(f"{request.node.name}.{name}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        vars(module).update(dataclass=dataclass, Layer=jd.Layer)
        exec(f"@dataclass(frozen=True)\nclass Block(Layer):\n    {field}", vars(module))
        return module.Block

    return define


def write_class(path, name, fields, **more):
    value = {"class": name, "fields": fields, **more}
    text = json.dumps({"format": "jaxdrop", "version": 1, "value": value})
    np.savez(path, manifest=np.frombuffer(text.encode(), np.uint8))


def test_classes_of_one_name_in_one_package(define, path):
    layers = [define("a")(1.0), define("b")(2.0)]
    jd.save(path, layers)
    assert_same(jd.load(path), layers)


def test_a_namesake_does_not_stand_in_for_a_class_that_is_not_imported(define, path):
    package = define("b").__module__.removesuffix(".b")
    write_class(path, f"{package}.a.Block", {"by": 1.0}, module=f"{package}.a")
    with pytest.raises(ValueError, match=r"a\.Block, which must be defined"):
        jd.load(path)


def test_a_class_that_moved_is_found_by_its_old_name(define, path):
    old, new = define("a"), define("b")
    jd.save(path, old(1.0))
    sys.modules[old.__module__].Block = new
    assert_same(jd.load(path), new(1.0))


def test_a_class_that_was_defined_again(define, path):
    old = define("a")(1.0)
    jd.save(path, old)
    new = define("a")
    assert_same(jd.load(path), new(1.0))
    with pytest.raises(ValueError, match=r"cannot save.*defined again"):
        jd.save(path, old)
    define("a", "scale: float")
    with pytest.raises(ValueError, match="other fields"):
        jd.load(path)


def test_a_released_file_tells_namesakes_apart_by_their_fields_or_is_refused(define, path):
    package = define("other", "scale: float = 1.0").__module__.partition(".")[0]
    write_class(path, f"{package}.Block", {"by": 1.0})
    with pytest.raises(ValueError, match="other fields"):
        jd.load(path)
    right = define("a")
    define("wider", "by: float; scale: float = 1.0")
    assert_same(jd.load(path), right(1.0))
    define("b")
    with pytest.raises(ValueError, match=r"could be .*a\.Block or .*b\.Block"):
        jd.load(path)


def test_our_classes_and_those_of_optax_may_move_between_modules(path):
    write_class(path, "jaxdrop.Dense", {"units": 3}, module="jaxdrop.gone")
    assert_same(jd.load(path), jd.Dense(3))
    write_class(path, "optax.EmptyState", {}, module="optax.gone")
    assert_same(jd.load(path), optax.EmptyState())


def test_classes_made_by_one_function(path):
    def make(factor):
        @dataclass(frozen=True)
        class Times(jd.Layer):
            def __call__(self, weights, x):
                return factor * x

        return Times

    twice = make(2)
    write_class(path, f"{__name__}.{twice.__qualname__}", {}, module=__name__, mark="elsewhere")
    from_another_process = path.read_bytes()
    assert_same(jd.load(path), twice())
    jd.save(path, twice())
    thrice = make(3)
    assert_same(jd.load(path), twice())
    with pytest.raises(ValueError, match="cannot save"):
        jd.save(path, [twice(), thrice()])
    path.write_bytes(from_another_process)
    with pytest.raises(ValueError, match="could be"):
        jd.load(path)
