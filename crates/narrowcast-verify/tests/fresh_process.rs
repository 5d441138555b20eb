//! What can be seen only in a process that has not used the thread pool yet.
#![allow(unsafe_code, reason = "counting allocations takes an allocator")]

#[path = "suite/support/flush.rs"]
mod flush;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use narrowcast::{Bf16, Cast, E4M3, Isa, Multiply, Rounding, View, ViewMut};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Starting a thread allocates, so no allocation also means no pool.
fn small_calls_do_not_allocate(isa: Isa) -> narrowcast::Result<()> {
    let (singles, mut halves, mut bytes) =
        ([0.3f32; 4096], [Bf16::default(); 4096], [E4M3::default(); 4096]);
    let stochastic = Cast::new().rounding(Rounding::Stochastic { seed: 1 }).isa(isa);
    let before = ALLOCATIONS.load(Relaxed);
    let done = |call| assert_eq!(ALLOCATIONS.load(Relaxed), before, "{isa}: {call} allocated");
    narrowcast::cast(&singles, &mut halves)?;
    done("a cast");
    stochastic.run(&halves, &mut bytes)?;
    done("a stochastic cast");
    stochastic.measure(&singles, &mut halves)?;
    done("a loss report");
    Multiply::new().scale(0.5).isa(isa).run(&singles, &bytes, &mut halves)?;
    done("a product");
    let mut cube = ViewMut::new(&mut halves, [16, 16, 16])?;
    stochastic.run(&View::new(&singles, [16, 16, 16])?.transpose(0, 2)?, &mut cube)?;
    done("a strided cast");
    cube.set([1, 2, 3], 1.0)?.get([3, 2, 1])?;
    done("an element's access");
    Ok(())
}

/// Threads inherit the flags of the one that starts them, and keep them after it has cleared its own.
fn a_pool_started_under_flush_to_zero_keeps_subnormals(isa: Isa) -> narrowcast::Result<()> {
    let tiny = vec![f32::from_bits(0x0003_0000); 1 << 21];
    let double = || Multiply::new().isa(isa).to_tensor(&tiny, &2f32, narrowcast::DType::Bf16);
    for product in [flush::flushing(double)?, double()?] {
        assert!(product.as_slice::<Bf16>()?.iter().all(|x| x.to_bits() == 6), "{isa}");
    }
    assert!(!flush::is_flushing());
    Ok(())
}

fn main() -> narrowcast::Result<()> {
    Isa::available().into_iter().try_for_each(small_calls_do_not_allocate)?;
    Isa::available().into_iter().try_for_each(a_pool_started_under_flush_to_zero_keeps_subnormals)
}
