//! The options, in a struct that later releases may lengthen.

use narrowcast::Rounding;

use crate::codes;
use crate::status::{Error, Result};

/// No struct will grow beyond this, so a larger size shows that the caller left it unset.
const MOST_BYTES: usize = 4096;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Options {
    pub size: usize,
    pub rounding: i32,
    pub overflow: i32,
    pub seed: u64,
    pub offset: u64,
    pub threads: u32,
    pub scale_rule: i32,
}

/// The size that a struct of type `T` states in its first field.
pub unsafe fn stated_size<T>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the struct starts with its size.
    let size = *unsafe { pointer.cast::<usize>().as_ref() }.ok_or_else(|| Error::null(name))?;
    if !(size_of::<T>()..=MOST_BYTES).contains(&size) {
        let initializer = name.to_ascii_uppercase();
        return Err(Error::argument(format!(
            "the size of {name} is {size}; start from {initializer}_INIT"
        )));
    }
    Ok(size)
}

impl Options {
    pub(crate) unsafe fn read(options: *const Self) -> Result<Self> {
        if options.is_null() {
            return Ok(Self::default());
        }
        // SAFETY: it is not null, and has as many bytes as it says.
        let (known, newer) = unsafe {
            let extra = stated_size(options, "narrowcast_options")? - size_of::<Self>();
            (*options, std::slice::from_raw_parts(options.add(1).cast::<u8>(), extra))
        };
        if newer.iter().any(|&byte| byte != 0) {
            return Err(Error::argument(
                "an option is set that this release of narrowcast lacks; link with a newer one",
            ));
        }
        if !known.is_stochastic() && (known.seed, known.offset) != (0, 0) {
            return Err(Error::argument(
                "a seed or an offset has no effect without stochastic rounding; set that rounding \
                 mode, or leave them at 0",
            ));
        }
        Ok(known)
    }

    fn is_stochastic(&self) -> bool {
        matches!(codes::rounding(self.rounding, 0), Ok(Rounding::Stochastic { .. }))
    }

    /// The options for the elements from `start` on.
    pub fn starting_at(self, start: u64) -> Self {
        let skipped = if self.is_stochastic() { start } else { 0 };
        Self { offset: self.offset.wrapping_add(skipped), ..self }
    }

    /// Fails if an option is still set, once those that a function takes have been cleared.
    pub(crate) fn refuse_rest(self) -> Result<()> {
        let rest = [
            ("a rounding mode", self.rounding),
            ("an overflow policy", self.overflow),
            ("a scale rule", self.scale_rule),
        ];
        rest.iter().find(|(_, code)| *code != 0).map_or(Ok(()), |(option, _)| {
            Err(Error::argument(format!("{option} has no effect on this function; leave it unset")))
        })
    }
}

/// Applies the named options to a builder, and refuses the others.
macro_rules! configured {
    ($builder:expr, $options:expr $(, $group:ident)*) => {{
        let options: $crate::Options = $options;
        $crate::Options { $($group: 0,)* ..options }.refuse_rest()?;
        let builder = $builder.threads(options.threads as usize);
        $(let builder = configured!(@$group builder, options);)*
        builder
    }};
    (@rounding $builder:ident, $options:ident) => {
        $builder.rounding($crate::codes::rounding($options.rounding, $options.seed)?).offset($options.offset)
    };
    (@scale_rule $builder:ident, $options:ident) => {
        match $options.scale_rule {
            0 => $builder,
            code => $builder.scale_rule($crate::codes::scale_rule(code)?),
        }
    };
    (@overflow $builder:ident, $options:ident) => {
        $builder.overflow($crate::codes::overflow($options.overflow)?)
    };
}
pub(crate) use configured;
