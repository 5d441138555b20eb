use narrowcast::DType::*;

use super::*;

fn check(device: &Device, src: &Tensor, to: DType, rounding: Rounding, overflow: Overflow) {
    let cast = Cast::new().rounding(rounding).overflow(overflow).threads(1);
    Call::Cast(cast).check(device, &[src], to, (rounding, overflow));
}

/// The general kernel runs the same functions as the specialised ones, with one compilation.
#[test]
fn every_pair_in_every_mode() {
    let Some(device) = device() else { return };
    let mut random = Random(1);
    for &from in DType::ALL {
        let len = match from.bits() {
            ..=8 => 1024,
            16 if from.is_float() || exhaustive() => 1 << 16,
            _ if exhaustive() => SPECIALISE_FROM - 2,
            16 => 1 << 12,
            _ => 1 << 15,
        };
        let src =
            if len == 1 << 12 { random.tensor(from, len) } else { random.covering(from, len) };
        for &to in DType::ALL {
            for rounding in modes() {
                for overflow in policies(to) {
                    check(&device, &src, to, rounding, overflow);
                }
            }
        }
    }
}

/// Every width as source and as target, and every mode.
pub(super) const SPECIALISED: [(DType, DType, Rounding, Overflow); 14] = [
    (F32, Bf16, Rounding::NearestEven, Overflow::Standard),
    (F32, Bf16, STOCHASTIC, Overflow::Standard),
    (F32, F16, Rounding::NearestEven, Overflow::Standard),
    (F32, F16, STOCHASTIC, Overflow::Saturate),
    (F32, E4M3, Rounding::NearestEven, Overflow::Saturate),
    (F32, E2M1Packed, Rounding::NearestAway, Overflow::Standard),
    (Bf16, E5M2, Rounding::Up, Overflow::Standard),
    (Bf16, F32, Rounding::NearestEven, Overflow::Standard),
    (F16, U8, Rounding::Down, Overflow::Standard),
    (E4M3, Bf16, Rounding::NearestEven, Overflow::Standard),
    (E2M1Packed, E4M3Fnuz, Rounding::TowardZero, Overflow::Standard),
    (F64, E2M1Packed, Rounding::Odd, Overflow::Standard),
    (I64, F64, STOCHASTIC, Overflow::Standard),
    (F32, I32, Rounding::NearestEven, Overflow::Wrap),
];

#[test]
fn specialised_kernels() {
    let Some(device) = device() else { return };
    let mut random = Random(2);
    for (from, to, rounding, overflow) in SPECIALISED {
        check(&device, &random.covering(from, LARGE), to, rounding, overflow);
    }
}

/// A vector with NaN in it takes another way, so the codes also come sorted by their magnitudes.
fn check_specialised(from: DType) {
    let Some(device) = own_device() else { return };
    let mut random = Random(5);
    let mut codes = Vec::from_iter((0..LARGE).map(|_| random.hard_code(from)));
    let magnitude = from.format().map_or(0, |format| format.magnitude_mask());
    codes.sort_by_key(|code| code & magnitude);
    let sources = [random.covering(from, LARGE), from_codes(from, LARGE, |index| codes[index])];
    for &to in DType::ALL {
        let is_usual = [F32, Bf16].contains(&from) && to.bits() <= 16;
        let others = if is_usual { modes() } else { vec![random.pick(&modes())] };
        let others = others.into_iter().map(|mode| (mode, random.pick(&policies(to))));
        let nearest = policies(to).map(|policy| (Rounding::NearestEven, policy));
        for (rounding, overflow) in others.chain(nearest) {
            sources.iter().for_each(|src| check(&device, src, to, rounding, overflow));
        }
    }
}

#[test]
fn a_specialised_kernel_for_every_pair() {
    if exhaustive() {
        in_parallel(DType::ALL, |&from| check_specialised(from));
    }
}

#[test]
fn stochastic_bits_follow_the_offset_and_the_tile() {
    let Some(device) = device() else { return };
    let mut random = Random(3);
    let stochastic = Cast::new().rounding(STOCHASTIC);
    for len in [1000, LARGE] {
        let src = random.tensor(F32, len);
        // The generator changes its keys at every multiple of 2^33.
        for offset in [1, 64, (1 << 33) - 512, (5 << 33) - 333, 1 << 62] {
            Call::Cast(stochastic.clone().offset(offset)).check(&device, &[&src], Bf16, offset);
        }
    }
    for (shape, origin) in [([20, 30], [3, 5]), ([512, 520], [7, 8]), ([512, 520], [7, 9])] {
        let values = random.tensor(F32, shape[0] * shape[1]);
        let src = values.view().reshape(shape).unwrap();
        let tile = stochastic.clone().tile(origin, [1000, 2000]);
        let dst = device.zeros(Bf16, shape).unwrap();
        device.cast(&tile, &device.upload(&src).unwrap(), &dst).unwrap();
        let expected = tile.to_tensor(&src, Bf16).unwrap();
        assert_same(&dst.to_tensor().unwrap(), &expected, &[&values], origin);
    }
}

#[test]
#[ignore = "takes 2 GiB of device memory"]
fn more_than_2_to_the_32_elements() {
    let Some(device) = device() else { return };
    const ROW: usize = 1 << 16;
    let rows = (1 << 16) + 1;
    let row = Random(4).tensor(F32, ROW);
    let src = device.upload(&row).unwrap().broadcast([rows, ROW]).unwrap();
    let dst = device.zeros(E2M1Packed, [rows, ROW]).unwrap();
    let stochastic = Cast::new().rounding(STOCHASTIC);
    device.cast(&stochastic, &src, &dst).unwrap();
    for index in [0, rows / 2, rows - 2, rows - 1] {
        let piece = stochastic.clone().offset((index * ROW) as u64);
        let got = dst.select(0, index).unwrap().to_tensor().unwrap();
        assert_same(&got, &piece.to_tensor(&row, E2M1Packed).unwrap(), &[&row], index);
    }
}
