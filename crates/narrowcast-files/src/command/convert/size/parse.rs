//! A size as people write it.

use crate::{Error, Result};

/// The bytes of a size such as `95MB`, `4.5GiB` or `1000000`, rounded down.
///
/// ```
/// assert_eq!(narrowcast_files::parse_size("4.5 GiB")?, 4_831_838_208);
/// assert_eq!(narrowcast_files::parse_size("4.35gb")?, 4_350_000_000);
/// assert!(narrowcast_files::parse_size("5G").is_err());
/// # Ok::<(), narrowcast_files::Error>(())
/// ```
///
/// # Errors
///
/// Fails for any other text. A unit such as `G` is refused, since programs disagree on it.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let units = [("b", 1000u128), ("ib", 1024)].into_iter().flat_map(|(ending, base)| {
        (1..)
            .zip(["k", "m", "g", "t"])
            .map(move |(power, prefix)| ([prefix, ending].concat(), base.pow(power)))
    });
    let bytes = || {
        let unit = &lower[number.len()..];
        let (_, factor) =
            units.chain([("".into(), 1), ("b".into(), 1)]).find(|(name, _)| name == unit)?;
        let (whole, fraction) =
            number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
        let digits = [whole, fraction]
            .concat()
            .parse::<u64>()
            .ok()
            .filter(|_| factor > 1 || fraction.is_empty())?;
        u64::try_from(u128::from(digits) * factor / 10u128.checked_pow(fraction.len() as u32)?).ok()
    };
    bytes().ok_or_else(|| {
        Error::option(format!(
            "{text:?} is not a size; write it as 95MB, 4.5GiB or a number of bytes"
        ))
    })
}
