"""NumPy's side of npy_test.go: npy.py write|check FOLDER."""
import os
import sys

import numpy as np

os.chdir(sys.argv[2])
CODES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()


def numbers(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


def extremes(code):
    t = np.dtype(code)
    if t.kind == "b":
        return np.array([0, 1, 2], "u1").view(t)
    if t.kind in "iu":
        # These are the ends of the range, as far as a float64 holds them.
        return np.array([np.iinfo(t).min, 0, 1, np.iinfo(t).max & ~(2047 if t.itemsize == 8 else 0)], t)
    if code == "f2":
        return np.arange(0, 1 << 16, 97).astype("u2").view(t)
    f = np.finfo(t)
    x = np.array([f.min, -0.0, f.tiny / 4, 1 / 3, f.max, -np.inf, np.nan], t)
    if t.kind == "c":
        x.imag = x.real[::-1].copy()
    return x


def particles(dtype):
    p = np.zeros((2, 3), dtype)
    names = {name.lower(): name for name in p.dtype.names}
    p[names["alive"]], p[names["at"]], p[names["größe"]] = numbers(2, 3) % 2, numbers(2, 3, 2, 2), numbers(2, 3)
    return p


def write():
    for version in 1, 2, 3:
        for order in "CF":
            for name, code in ("little", "<i4"), ("big", ">i4"):
                with open(f"layout-{version}-{order}-{name}.npy", "wb") as f:
                    np.lib.format.write_array(f, numbers(5, 4, 2, 3).astype(code, order=order), (version, 0))
    np.save("large-C.npy", numbers(3, 700, 510).astype("i4"))
    np.save("large-F.npy", numbers(510, 700, 3).astype("u4", order="F"))
    np.save("empty.npy", np.zeros((3, 0), "i4"))
    for code in CODES:
        np.save(f"from-{code}.npy", extremes(code).byteswap().view(np.dtype(code).newbyteorder()))
    np.save("records.npy", particles([(("a title", "größe"), ">f4"), ("alive", "?"), ("AT", "i2", (2, 2))]))
    np.save("inexact.npy", np.array([1, -(2**53) - 1], "i8"))
    np.save("str.npy", np.array(["one"]))
    np.save("object.npy", np.array([{}]))
    np.save("date.npy", np.array(["2020-02-02"], "M8[D]"))
    np.savez("archive.npz", numbers(2))


def check():
    for code in CODES:
        for to in set(CODES) - {"f2"}:
            name = f"{code}-to-{to}.npy"
            assert os.path.exists(name) == np.can_cast(code, to), name
            if os.path.exists(name):
                got, want = np.load(name), extremes(code).astype(to)
                assert got.dtype == want.dtype, name
                for part in np.real, np.imag:
                    np.testing.assert_array_equal(part(got), part(want), name)
                    assert np.array_equal(np.signbit(part(got)), np.signbit(part(want))), name
    np.save("numpy.npy", numbers(5, 4, 2, 3).astype("i4"))
    for name in "cells.npy", "blocks.npy":
        got = np.load(name, mmap_mode="r")
        assert got.dtype == "i4" and np.array_equal(got, np.load("numpy.npy")), name
    assert np.array_equal(np.load("large.npy"), numbers(510, 700, 3))
    assert np.load("nothing.npy").shape == (3, 0)
    got = np.load("structs.npy")
    assert got.dtype.names == ("Alive", "At", "Größe") and np.array_equal(got, particles(got.dtype)), got


{"write": write, "check": check}[sys.argv[1]]()
