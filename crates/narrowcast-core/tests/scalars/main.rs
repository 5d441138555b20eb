//! The scalar types against references that share no code with them.

/// Runs a block for each type, with `$t` naming the type and `$reference` its [`Reference`].
macro_rules! for_types {
    (all, $($rest:tt)*) => {
        for_types!(signed, $($rest)*);
        for_types!([E8M0], $($rest)*);
    };
    (signed, $($rest:tt)*) => {
        for_types!([Bf16, F16, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E2M3, E3M2, E2M1], $($rest)*);
    };
    ([$($name:ident),*], |$t:ident, $reference:pat_param| $body:block) => {$({
        type $t = narrowcast_core::$name;
        let $reference = &$crate::reference::Reference::new(stringify!($name));
        $body
    })*};
}

/// Every value of a type, with its exact value from the reference.
macro_rules! values {
    ($t:ty, $reference:expr) => {
        $reference.codes().map(|code| (<$t>::from_bits(code as _), $reference.value(code)))
    };
}

/// Asserts that a scalar has the expected code.
macro_rules! assert_code {
    ($got:expr, $expected:expr, $($context:tt)*) => {
        assert_eq!(Into::<u32>::into($got.to_bits()), $expected, $($context)*)
    };
}

mod arithmetic;
mod convert;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod flush_to_zero;
mod interop;
mod limits;
mod methods;
mod reference;
mod text;
