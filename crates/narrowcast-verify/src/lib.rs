//! Independent checks of narrowcast. docs/verification.md describes the method.

pub mod oracle;
pub mod sweep;

#[cfg(doctest)]
mod manual {
    include!(concat!(env!("OUT_DIR"), "/manual.rs"));
}
