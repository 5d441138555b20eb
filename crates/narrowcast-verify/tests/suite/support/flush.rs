//! The processor's flush-to-zero and denormals-are-zero flags, which PyTorch can set.
#![allow(unsafe_code, reason = "Rust has no safe way to reach the floating-point control register")]

use std::hint::black_box;

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub const FLUSH: u64 = 0x8040;
    pub const CONTROLS: u64 = 0xffc0;

    pub fn read() -> u64 {
        let mut value = 0u32;
        // SAFETY: this stores four bytes in `value`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut value) };
        value.into()
    }

    pub fn write(value: u64) {
        // SAFETY: callers change only the flush flags, as a host program might.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(value as u32)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub const FLUSH: u64 = 1 << 24;
    pub const CONTROLS: u64 = u64::MAX;

    pub fn read() -> u64 {
        let value;
        // SAFETY: this only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) value) };
        value
    }

    pub fn write(value: u64) {
        // SAFETY: callers change only the flush flag, as a host program might.
        unsafe { asm!("msr fpcr, {}", in(reg) value) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const FLUSH: u64 = 0;
    pub const CONTROLS: u64 = 0;

    pub fn read() -> u64 {
        0
    }

    pub fn write(_: u64) {}
}

/// Whether this thread flushes subnormal numbers.
pub fn is_flushing() -> bool {
    black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0
}

/// Runs `call` with the flags set, and checks that it leaves them so.
pub fn flushing<T>(call: impl FnOnce() -> T) -> T {
    let before = register::read();
    register::write(before | register::FLUSH);
    let set = register::read();
    let result = black_box(black_box(call)());
    let after = register::read();
    register::write(before);
    assert_eq!(after & register::CONTROLS, set & register::CONTROLS, "the caller's flags changed");
    result
}
