//! Block scales and the elements that go with them.

use narrowcast::{DType, Overflow, Rounding, ScaleRule};

use super::{Place, Value, decode, float, nearest};

fn saturated(value: &Value, dtype: DType) -> u64 {
    Place::new(value, dtype).round(Rounding::NearestEven, Overflow::Saturate, 0).code
}

/// The scale of e4m3 or i8 elements that is rounded to `dtype`, as the bits of an f32.
pub fn quotient_scale(amax: &Value, element: DType, dtype: DType) -> u64 {
    let largest = if element == DType::I8 { 127 } else { 448 };
    let code = saturated(&amax.over(&Value::integer(largest)), dtype).max(1);
    nearest(&decode(dtype, code), DType::F32)
}

/// NVFP4's scale for the whole tensor, as the bits of an f32.
pub fn global_scale(amax: &Value) -> u64 {
    let one = Value::integer(1);
    saturated(&if amax.is_zero() { one } else { Value::integer(2688).over(amax) }, DType::F32)
}

/// The e4m3 code of an NVFP4 block's scale under the `amax` rule.
pub fn nvfp4_scale(block_amax: &Value, global: &Value) -> u64 {
    saturated(&global.times(block_amax).over(&Value::integer(6)), DType::E4M3).max(1)
}

/// The f16 code of a `q8_0` block's scale under the `amax` rule.
pub fn q8_scale(block_amax: &Value) -> u64 {
    saturated(&block_amax.over(&Value::integer(127)), DType::F16).max(1)
}

/// The exponent of an MX block's scale plus 127, before it is clamped to a byte. `amax` is not zero.
pub fn mx_scale(amax: &Value, element: DType, rule: ScaleRule) -> i32 {
    let format = float(element).expect("a float");
    let largest = decode(element, format.largest);
    let power = |exponent| Value::new(false, 1u8, exponent);
    let log2 = amax.floor_log2();
    let floor = log2 - largest.floor_log2();
    let exponent = match rule {
        ScaleRule::Floor => floor,
        ScaleRule::Even => {
            let half_unit = power(log2 - format.fraction_bits as i32 - 1);
            amax.plus(&half_unit).floor_log2() - largest.floor_log2()
        }
        ScaleRule::Rceil => (floor - 1..)
            .find(|&exponent| largest.times(&power(exponent)).compare_magnitude(amax).is_ge())
            .expect("some power is large enough"),
        ScaleRule::Ceil => floor + i32::from(amax.compare_magnitude(&power(log2)).is_gt()),
        _ => panic!("{rule} is not a fixed MX rule"),
    };
    exponent + 127
}

/// What turns the values of one block into codes, and back.
#[derive(Clone, Debug)]
pub struct BlockCodec {
    /// The type of the codes.
    pub element: DType,
    /// The block's scale, as stored.
    pub scale: Value,
    /// NVFP4's global scale, or 1.
    pub global: Value,
}

impl BlockCodec {
    /// The code for `value`, which came from a tensor of type `source`.
    pub fn encode(&self, value: &Value, source: DType, rounding: Rounding, index: u64) -> u64 {
        if !self.scale.is_finite() {
            return 0;
        }
        if !value.is_finite() {
            let nan = if value.negative { Value::NAN.negated() } else { Value::NAN };
            return nearest(&nan, self.element);
        }
        let place = Place::new(&value.times(&self.global).over(&self.scale), self.element);
        let mut code = place.round(rounding, Overflow::Saturate, index).code;
        let is_negative_integer = self.element == DType::I8 && value.negative;
        while is_negative_integer && code == 0x80
            || !decode(source, nearest(&self.decode(code), source)).is_finite()
        {
            code = if is_negative_integer { code + 1 } else { code - 1 };
        }
        code
    }

    /// The value that `code` stands for, before it is rounded to the output's type.
    pub fn decode(&self, code: u64) -> Value {
        decode(self.element, code).times(&self.scale).over(&self.global)
    }
}
