//! The processor that the suite runs on, and arrays that need 64-bit indices.

use narrowcast::{Cast, DType, Isa, View, ViewMut};

use crate::support::{Backend, flushing, ok, thinning};

/// The scripts for other processors set `NARROWCAST_VERIFY_ISA`, so that a run which quietly fell
/// back to another instruction set fails.
#[test]
fn the_expected_instruction_set_is_in_use() {
    let names: Vec<&str> = Isa::available().iter().map(|isa| isa.name()).collect();
    assert_eq!((names[0], names[names.len() - 1]), ("scalar", Isa::detect().name()));
    if let Ok(expected) = std::env::var("NARROWCAST_VERIFY_ISA") {
        assert_eq!(Isa::detect().name(), expected);
        assert!(
            Backend::all().iter().any(|backend| backend.flush),
            "flush-to-zero has no effect here"
        );
    }
}

#[test]
fn more_than_four_billion_elements() {
    let row: Vec<f32> = (0..1 << 12).map(|i| if i == 0 { 1.0 } else { 1e-30 }).collect();
    let rows = (1 << 20) + 1000;
    let wide = ok(View::from_slice(&row).broadcast([rows, row.len()]));
    assert_eq!((wide.len(), ok(wide.get([rows - 1, 0]))), (rows << 12, 1.0));
    if thinning() > 1 {
        return;
    }
    let loss = ok(Cast::new().loss(&wide, DType::F16));
    assert_eq!((loss.count(), loss.underflowed()), (rows as u64 * 4096, rows as u64 * 4095));

    // The system maps only the pages that are touched.
    let far = (1 << 32) + 5;
    let mut bytes = vec![0u8; far + 100];
    ok(ViewMut::from_slice(&mut bytes).set([far + 99], 9.0));
    let mut ends = ok(ViewMut::with_strides(&mut bytes, [2, 3], [-(far as isize), 1], far));
    ok(narrowcast::cast(&ok(View::new(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])), &mut ends));
    assert_eq!(
        (&bytes[far..far + 4], &bytes[..8]),
        (&[1, 2, 3, 0][..], &[4, 5, 6, 0, 0, 0, 0, 0][..])
    );
    let mut run = [0u16; 100];
    ok(View::from_slice(&bytes).read([far], &mut run));
    assert_eq!((run[2], run[99]), (3, 9));
}

#[test]
fn a_broadcast_view_with_a_huge_period_can_be_read() {
    let view = ok(View::with_strides(&[1f64, 2.0], [2, 2, 1 << 60], [0, 1, 0], 0));
    assert_eq!(view.iter().next(), Some(1.0));
}

#[test]
fn a_subnormal_error_is_reported_while_the_caller_flushes() {
    let tiny = f64::from_bits(1 << 40);
    let loss = ok(flushing(|| Cast::new().loss(&[tiny], DType::F32)));
    assert_eq!((loss.max_abs_error(), loss.underflowed()), (tiny, 1));
    assert_ne!(loss.sqnr_db(), f64::INFINITY, "infinity means that nothing was lost");
}
