"""Agreement with ml_dtypes and gfloat, which share no code with narrowcast."""

import gfloat
import gfloat.formats
import numpy as np
import pytest
from arrays import NARROW, assert_same_values, every_code, normal

import narrowcast as nc

GFLOAT_MODES = {
    "nearest-even": gfloat.RoundMode.TiesToEven,
    "nearest-away": gfloat.RoundMode.TiesToAway,
    "toward-zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
MX = {
    "mxfp8": gfloat.formats.format_info_mxfp8_e4m3,
    "mxfp6-e2m3": gfloat.formats.format_info_mxfp6_e2m3,
    "mxfp6-e3m2": gfloat.formats.format_info_mxfp6_e3m2,
    "mxfp4": gfloat.formats.format_info_mxfp4_e2m1,
}

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in cast")


def values_and_ties(name, dtype):
    """Every finite value of a format, the midpoints, and the neighbours of both in `dtype`."""
    values = every_code(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(dtype)
    return np.concatenate([points, *(np.nextafter(points, dtype(to)) for to in (-np.inf, np.inf))])


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("name", NARROW)
def test_every_code_decodes_as_in_ml_dtypes(name, wide):
    codes = every_code(name)
    assert_same_values(nc.cast(codes, wide), codes.astype(wide))


@pytest.mark.parametrize("name", [name for name in NARROW if name != "e8m0"])
def test_f32_rounds_as_in_ml_dtypes(name):
    everywhere = every_code("bf16").astype(np.float32)
    x = np.concatenate([values_and_ties(name, np.float32), everywhere[~np.isnan(everywhere)]])
    assert_same_values(nc.cast(x, name), x.astype(NARROW[name]))


@pytest.mark.parametrize("rounding", GFLOAT_MODES)
@pytest.mark.parametrize(
    ("name", "info"),
    [
        ("bf16", gfloat.formats.format_info_bfloat16),
        ("f16", gfloat.formats.format_info_binary16),
        ("e4m3", gfloat.formats.format_info_ocp_e4m3),
        ("e5m2", gfloat.formats.format_info_ocp_e5m2),
        ("e2m3", gfloat.formats.format_info_ocp_e2m3),
        ("e3m2", gfloat.formats.format_info_ocp_e3m2),
        ("e2m1", gfloat.formats.format_info_ocp_e2m1),
    ],
)
def test_f64_rounds_as_in_gfloat(name, info, rounding):
    x = values_and_ties(name, np.float64)
    # gfloat scales by powers of two in f64, where the neighbours of zero would vanish.
    x = x[(x == 0) | (np.abs(x) > 1e-300)]
    expected = gfloat.round_ndarray(info, x, GFLOAT_MODES[rounding], sat=True)
    got = nc.cast(x, name, rounding, "saturate").astype(np.float64)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("scheme", MX)
def test_mx_floor_agrees_with_gfloat(scheme):
    info = MX[scheme]
    exponents = np.arange(-140, 125, 3)
    x = np.ldexp(normal(len(exponents), 32), exponents[:, None])
    special = np.zeros((4, 32), np.float32)
    special[1, 0], special[2, :2] = 957, (-2.375, -0.625)
    special[3] = np.arange(32) / 4  # Ties, and values above the largest element.
    x = np.concatenate([x, special])

    q = nc.quantize(x, scheme, "floor")
    blocks = x.astype(np.float64)
    scales = [gfloat.compute_scale_amax(info.etype.emax, block) for block in blocks]
    values = [gfloat.quantize_block(info, block, gfloat.compute_scale_amax) for block in blocks]
    np.testing.assert_array_equal(2.0 ** (q.scales[:, 0].astype(int) - 127), scales)
    np.testing.assert_array_equal(nc.dequantize(q, "f64"), values)
