//! Weights for the columns, in every scheme that has a choice of scales.

use narrowcast::{DType, ErrorKind, Quantize, Rounding, ScaleRule, Scheme, View};

use crate::levels::{agreed, bell};
use crate::support::{Rng, ok};

fn choosing() -> impl Iterator<Item = Scheme> {
    Scheme::ALL.iter().copied().filter(|scheme| scheme.scale_rules().contains(&ScaleRule::Best))
}

/// The weighted squared error of each `width` columns of each row.
fn errors(quantize: &Quantize, values: &[f32], importance: &[f32], width: usize) -> Vec<f64> {
    let matrix = ok(View::new(values, [values.len() / importance.len(), importance.len()]));
    let decoded = ok(agreed(quantize, &matrix).dequantize(DType::F64));
    let terms = ok(decoded.as_slice::<f64>()).iter().zip(values).zip(importance.iter().cycle());
    let terms: Vec<f64> =
        terms.map(|((y, &x), &w)| f64::from(w) * (y - f64::from(x)).powi(2)).collect();
    let parts = terms.chunks(importance.len()).flat_map(|row| row.chunks(width));
    parts.map(|part| part.iter().sum()).collect()
}

fn uneven(rng: &mut Rng, columns: usize) -> Vec<f32> {
    (0..columns).map(|_| if rng.one_in(12) { 3e3 } else { 10.0 + rng.below(20) as f32 }).collect()
}

#[test]
fn importance_lowers_the_weighted_error() {
    let mut rng = Rng::new(1);
    let (values, importance) = (bell(&mut rng, 24 * 768), uneven(&mut rng, 768));
    // Of three powers of two, the same is nearly always best for elements with a wide range.
    for scheme in rng
        .thinned(choosing().filter(|&scheme| !matches!(scheme, Scheme::Mxfp8 | Scheme::Mxfp6E3M2)))
    {
        let best = Quantize::new(scheme).scale_rule(ScaleRule::Best);
        let weighted = Quantize::new(scheme).importance(&importance[..]);
        let [plain, weighted] =
            [best, weighted].map(|it| errors(&it, &values, &importance, 768).iter().sum::<f64>());
        let gain = if scheme.to_string().starts_with("mx") { 1.0 } else { 0.9 };
        assert!(weighted < gain * plain, "{scheme}: {weighted} beside {plain}");
    }
}

/// Where the candidates are fixed, each group gets the best of them, also a short one.
#[test]
fn no_other_rule_is_better_for_any_group() {
    let mut rng = Rng::new(2);
    for scheme in [Scheme::Mxfp8, Scheme::Mxfp4, Scheme::Nvfp4, Scheme::Q8_0] {
        for (columns, rounding) in
            [(6, Rounding::NearestEven), (70, Rounding::Up), (4200, Rounding::NearestEven)]
        {
            let (values, importance) =
                (bell(&mut rng, 9000 / columns * columns), uneven(&mut rng, columns));
            let (quantize, width) =
                (Quantize::new(scheme).rounding(rounding), scheme.group().unwrap());
            let weighted =
                errors(&quantize.clone().importance(&importance[..]), &values, &importance, width);
            for &rule in scheme.scale_rules() {
                let other = errors(&quantize.clone().scale_rule(rule), &values, &importance, width);
                assert!(
                    weighted.iter().zip(other).all(|(own, other)| *own <= other * 1.0001),
                    "{scheme}, {rule}"
                );
            }
        }
    }
}

#[test]
fn zeros_leave_no_value_arbitrary() {
    let mut rng = Rng::new(3);
    let (values, ones) = (bell(&mut rng, 16 * 256), [1.0; 256]);
    for scheme in rng.thinned(choosing()) {
        let best = Quantize::new(scheme).scale_rule(ScaleRule::Best);
        let plain = errors(&best, &values, &ones, 256);
        for same in [0.0, 1e-44, 3.0, f32::MAX] {
            assert_eq!(
                errors(&best.clone().importance([same; 256]), &values, &ones, 256),
                plain,
                "{scheme}"
            );
        }
        let lone: [f32; 256] = std::array::from_fn(|column| f32::from(column % 64 == 9));
        let error: f64 = errors(&best.importance(lone), &values, &ones, 256).iter().sum();
        // An MX scale may halve for one column's sake, which clips the largest of the others.
        let energy: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
        let clipped = if scheme.to_string().starts_with("mx") { 0.04 * energy } else { 0.0 };
        assert!(error < 2.5 * plain.iter().sum::<f64>() + clipped, "{scheme}");
    }
}

#[test]
fn wrong_importance_is_refused() {
    let refusal = |quantize: Quantize| {
        let error = quantize.to_quantized(&[1f32; 32]).unwrap_err();
        assert!(error.to_string().contains("importance"), "{error}");
        error.kind()
    };
    let q4 = Quantize::new(Scheme::Q4_0);
    for wrong in [-1.0, -1e-45, f32::NAN, f32::INFINITY] {
        let importance: [f32; 32] =
            std::array::from_fn(|column| if column == 5 { wrong } else { 1.0 });
        assert_eq!(refusal(q4.clone().importance(importance)), ErrorKind::Option);
    }
    assert_eq!(refusal(q4.clone().importance([1.0; 31])), ErrorKind::Shape);
    assert_eq!(refusal(q4.scale_rule(ScaleRule::Amax).importance([1.0; 32])), ErrorKind::Option);
    assert_eq!(refusal(Quantize::new(Scheme::Fp8Channel).importance([1.0; 32])), ErrorKind::Option);
}
