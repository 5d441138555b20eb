//! JSON forms of narrowcast's types.

use narrowcast::{DType, Loss};
use serde::{Serialize, Serializer};

/// A value as its name.
pub mod name {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
    where
        T: FromStr<Err: Display>,
        D: Deserializer<'de>,
    {
        String::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}

pub fn names<S: Serializer>(dtypes: &[DType], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(dtypes.iter().map(|dtype| dtype.name()))
}

/// The figures of the loss report. serde_json writes `null` for one that is not finite.
pub fn loss<S: Serializer>(loss: &Loss, to: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Figures {
        count: u64,
        overflowed: u64,
        underflowed: u64,
        nan: u64,
        infinite: u64,
        max_abs_error: f64,
        sqnr_db: f64,
    }
    let figures = Figures {
        count: loss.count(),
        overflowed: loss.overflowed(),
        underflowed: loss.underflowed(),
        nan: loss.nan(),
        infinite: loss.infinite(),
        max_abs_error: loss.max_abs_error(),
        sqnr_db: loss.sqnr_db(),
    };
    figures.serialize(to)
}

/// The JSON of a value that holds no paths and whose maps have plain keys.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings, numbers and lists always serialise")
}
