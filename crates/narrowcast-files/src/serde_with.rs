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

/// As [`name`], for a value that may be absent.
pub mod optional_name {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(
        value: &Option<impl Display>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        value.as_ref().map(ToString::to_string).serialize(to)
    }

    pub fn deserialize<'de, T, D>(from: D) -> Result<Option<T>, D::Error>
    where
        T: FromStr<Err: Display>,
        D: Deserializer<'de>,
    {
        let name = Option::<String>::deserialize(from)?;
        name.map(|name| name.parse().map_err(de::Error::custom)).transpose()
    }
}

/// A rounding mode as its name and its seed.
pub mod rounding {
    use narrowcast::Rounding;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(rounding: &Rounding, to: S) -> Result<S::Ok, S::Error> {
        let seed = if let Rounding::Stochastic { seed } = *rounding { seed } else { 0 };
        (rounding.name(), seed).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Rounding, D::Error> {
        let (name, seed) = <(String, u64)>::deserialize(from)?;
        Rounding::from_name(&name, seed).ok_or_else(|| de::Error::custom("unknown rounding"))
    }
}

/// An overflow policy, if there is one, as its name.
pub mod overflow {
    use narrowcast::Overflow;
    use serde::{Deserialize, Deserializer, de};

    pub use super::optional_name::serialize;

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Overflow>, D::Error> {
        let parse = |name: String| {
            Overflow::from_name(&name).ok_or_else(|| de::Error::custom("unknown policy"))
        };
        Option::deserialize(from)?.map(parse).transpose()
    }
}

pub fn names<S: Serializer>(dtypes: &[DType], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(dtypes.iter().map(|dtype| dtype.name()))
}

/// The figures of the loss report. JSON has no infinity. The SQNR of an exact result becomes `null`,
/// and the figures of an infinite error become the largest numbers of their signs.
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
        max_abs_error: loss.max_abs_error().min(f64::MAX),
        sqnr_db: loss.sqnr_db().max(f64::MIN),
    };
    figures.serialize(to)
}

/// The JSON of a value that holds no paths and whose maps have plain keys.
pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings, numbers and lists always serialise")
}
