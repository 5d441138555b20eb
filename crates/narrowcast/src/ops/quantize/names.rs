//! The names of schemes, also of those that have no row of their own.
//!
//! Such a name spells the definition: the codes, the groups, and perhaps a last word, as in
//! `int4-g256`, `int8-channel-zero`, `e5m2-b64x128` or `e2m1-g16-factor`. `int8-convrot` may
//! end with the length of its rotation.

use std::fmt;
use std::str::FromStr;

use super::Scheme;
use super::definition::{Codes, Definition, Groups, Offsets, Scales, may_end_short};
use crate::dtype::DType;
use crate::error::{Error, Result, error, list};

const CODES: [(&str, Codes); 5] = [
    ("int4", Codes::signed(4)),
    ("int8", Codes::Elements(DType::I8)),
    ("e4m3", Codes::Elements(DType::E4M3)),
    ("e5m2", Codes::Elements(DType::E5M2)),
    ("e2m1", Codes::Elements(DType::E2M1Packed)),
];

const ENDINGS: [(&str, (Scales, Offsets)); 4] = [
    ("", (Scales::Single, Offsets::None)),
    ("-zero", (Scales::Single, Offsets::ZeroPoints)),
    ("-mx", (Scales::PowersOfTwo, Offsets::None)),
    ("-factor", (Scales::TimesGlobal, Offsets::None)),
];

/// The longest side of a group that a name may state.
const LONGEST_SIDE: usize = 1 << 24;

fn spell(definition: Definition) -> Option<String> {
    let Definition { codes, groups, scales, offsets, rotation } = definition;
    if rotation != 1 {
        let is_sound = definition.rotated(1) == Scheme::Int8Channel.definition()
            && (1..=8).any(|power| rotation == 4usize.pow(power));
        let name = Scheme::INT8_CONVROT.name();
        let is_usual = definition == Scheme::INT8_CONVROT.definition();
        return is_sound.then(|| if is_usual { name.into() } else { format!("{name}{rotation}") });
    }
    let (first, _) = CODES.iter().find(|(_, known)| *known == codes)?;
    let (ending, _) = ENDINGS.iter().find(|(_, known)| *known == (scales, offsets))?;
    let (groups, sides) = match groups {
        Groups::Tensor => ("tensor".into(), [1, 2]),
        Groups::Rows => ("channel".into(), [1, 2]),
        Groups::Tiles([_, columns]) if !may_end_short(columns) => return None,
        Groups::Tiles(sides @ [rows, columns]) => (format!("b{rows}x{columns}"), sides),
        Groups::Runs(width) => (format!("g{width}"), [1, width]),
    };
    let is_sound = sides.iter().all(|side| (1..=LONGEST_SIDE).contains(side))
        && sides[1].is_multiple_of(codes.packing().0)
        && (offsets == Offsets::None || !codes.element().is_float());
    is_sound.then(|| format!("{first}-{groups}{ending}"))
}

fn read(name: &str) -> Option<Definition> {
    if let Some(length) = name.strip_prefix(Scheme::INT8_CONVROT.name()) {
        let usual = Scheme::INT8_CONVROT.definition();
        return if length.is_empty() {
            Some(usual)
        } else {
            length.parse().ok().map(|it| usual.rotated(it))
        };
    }
    let (first, rest) = name.split_once('-')?;
    let (groups, ending) = rest.split_at(rest.find('-').unwrap_or(rest.len()));
    let &(_, codes) = CODES.iter().find(|(known, _)| *known == first)?;
    let &(_, (scales, offsets)) = ENDINGS.iter().find(|(known, _)| *known == ending)?;
    let groups = match groups {
        "tensor" => Groups::Tensor,
        "channel" => Groups::Rows,
        _ => match groups.strip_prefix('b').and_then(|sides| sides.split_once('x')) {
            Some((rows, columns)) => Groups::Tiles([rows.parse().ok()?, columns.parse().ok()?]),
            None => Groups::Runs(groups.strip_prefix('g')?.parse().ok()?),
        },
    };
    Some(Definition::new(codes, groups, scales).with(offsets))
}

impl Scheme {
    /// The scheme with this definition, if it has a row or a name spells it.
    #[doc(hidden)]
    pub fn of(definition: Definition) -> Option<Self> {
        let row = Self::ALL.iter().find(|scheme| scheme.definition() == definition);
        row.copied().or_else(|| spell(definition).map(|_| Self::Other(definition)))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Other(definition) => f.pad(spell(definition).as_deref().unwrap_or(self.name())),
            _ => f.pad(self.name()),
        }
    }
}

impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let row = Self::ALL.iter().find(|scheme| scheme.name().eq_ignore_ascii_case(name));
        let spelled = || read(&name.to_ascii_lowercase()).and_then(Self::of);
        row.copied().or_else(spelled).ok_or_else(|| {
            error!(Option, "unknown scheme {name:?}; use one of {}", list(Self::ALL))
        })
    }
}
