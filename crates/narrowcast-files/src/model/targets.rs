//! How a quantization config points at layers: by name, or by `re:` and a regular expression.

use std::collections::{BTreeSet, HashSet};

use super::architectures::{HEADS, WRAPPERS};

/// Any numbered expert's layers. transformers recognises the experts' group by the word "experts".
pub const EXPERTS: &str = r"re:(.*\.)?experts\.\d+\.[^.]+$";

/// The layers that hold experts, and all within them.
pub const ALL_OF_THE_EXPERTS: &str = r"re:(.*\.)?experts(\..*)?$";

/// A target that transformers takes for the experts', and that matches nothing.
pub const NO_EXPERTS: &str = "re:(?!)experts";

/// Matches one module. A name as it is might be read as a regular expression, or as a class.
pub fn exactly(module: &str) -> String {
    let is_class = module.starts_with(char::is_uppercase) && !module.contains('.');
    if module.starts_with("re:") || is_class { anchored(module) } else { module.into() }
}

/// Matches one module, even in SGLang, which takes a plain name for an ending.
pub fn anchored(module: &str) -> String {
    format!("re:{}$", escaped(module))
}

/// Matches a module and all within it.
pub fn within(module: &str) -> String {
    format!(r"re:{}(\..*)?$", escaped(module))
}

/// Matches output heads, which need not be in the files, except those with a part in `quantized`.
pub fn heads(quantized: &HashSet<&str>) -> String {
    let mut names: Vec<&str> =
        HEADS.iter().copied().filter(|name| !quantized.contains(name)).collect();
    names.extend(quantized.iter().all(|name| !name.ends_with("_head")).then_some(r"\w+_head"));
    format!(r"re:(.*\.)?({})(\..*)?$", names.join("|"))
}

/// Matches the modules that have one of these endings, with or without their wrappers.
pub fn ending_in<'a>(endings: impl Iterator<Item = &'a str>) -> Option<String> {
    let pattern = |ending: &str| {
        let parts = ending.split_inclusive('.').map(|part| match part.strip_suffix('.') {
            Some(name) if WRAPPERS.contains(&name) => format!("({})?", escaped(part)),
            _ => escaped(part),
        });
        // Spelled out, this word would make transformers take the group for the experts'.
        parts.collect::<String>().replace("experts", "expert[s]")
    };
    let choices: BTreeSet<String> =
        HashSet::<&str>::from_iter(endings).into_iter().map(pattern).collect();
    (!choices.is_empty()).then(|| format!(r"re:(.*\.)?({})$", Vec::from_iter(choices).join("|")))
}

fn escaped(text: &str) -> String {
    let escape =
        |c: char| (c.is_ascii_punctuation() && c != '_').then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}

/// For each module, its shortest ending that no module of another class has, if there is one.
///
/// Endings outlast the renaming that transformers does while it loads, as from
/// `language_model.model.X` to `model.language_model.X`. Wrappers are not counted on.
pub fn own_endings<'a, C: PartialEq>(modules: &[(&'a str, C)]) -> Vec<Option<&'a str>> {
    // Sorted by their parts from the last, the modules that share most of an ending are nearest.
    let key = |module| parts_from_last(module).flat_map(|(_, part)| [part, "."]).collect();
    let mut sorted: Vec<(String, usize)> =
        modules.iter().enumerate().map(|(index, (module, _))| (key(module), index)).collect();
    sorted.sort_unstable();

    let mut shared_parts = vec![0; modules.len()];
    for _direction in 0..2 {
        // What a module shares with the nearest of another class before it.
        let mut shared = 0;
        for [(before, previous), (key, index)] in sorted.array_windows() {
            let common = before.bytes().zip(key.bytes()).take_while(|(a, b)| a == b);
            let common = common.filter(|&(byte, _)| byte == b'.').count();
            let is_alike = modules[*previous].1 == modules[*index].1;
            shared = if is_alike { common.min(shared) } else { common };
            shared_parts[*index] = shared.max(shared_parts[*index]);
        }
        sorted.reverse();
    }
    let ending = |(&(module, _), shared): (&(&'a str, C), usize)| {
        parts_from_last(module).nth(shared).map(|(start, _)| &module[start..])
    };
    modules.iter().zip(shared_parts).map(ending).collect()
}

/// A name's parts, each with where it starts, less the wrappers before the last.
fn parts_from_last(module: &str) -> impl Iterator<Item = (usize, &str)> {
    let starts = module.rmatch_indices('.').map(|(dot, _)| dot + 1).chain([0]);
    let parts = starts.zip(module.rsplit('.')).enumerate();
    parts.filter(|(index, (_, part))| *index == 0 || !WRAPPERS.contains(part)).map(|(_, part)| part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ending_is_the_shortest_that_no_other_class_has() {
        let mut state = 1u32;
        let mut below = |bound: u32| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 16) % bound
        };
        for _ in 0..300 {
            let mut name = || {
                let parts = (0..=below(4)).map(|_| ["a", "ab", "a-", "b"][below(4) as usize]);
                (parts.collect::<Vec<_>>().join("."), below(3))
            };
            let names: Vec<(String, u32)> = (0..12).map(|_| name()).collect();
            let modules: Vec<(&str, u32)> =
                names.iter().map(|(name, class)| (&**name, *class)).collect();
            for (&(module, class), found) in modules.iter().zip(own_endings(&modules)) {
                let is_own = |ending: &&str| {
                    let has_it = |other: &str| format!(".{other}").ends_with(&format!(".{ending}"));
                    !modules.iter().any(|&(other, its)| its != class && has_it(other))
                };
                let endings = module.rmatch_indices('.').map(|(dot, _)| &module[dot + 1..]);
                assert_eq!(found, endings.chain([module]).find(is_own), "{module} in {modules:?}");
            }
        }
    }
}
