//! What a GGUF file tells people of its model: the name, the licence and how to sample.

use std::path::Path;

use serde_json::Value as Json;

use super::settings::Keys;
use super::side_files::SideFiles;
use crate::Result;
use crate::container::gguf::{Fields, Value};

const CARD: &str = "README.md";
const GENERATION: &str = "generation_config.json";
/// Keys of the card's front matter, and GGUF's.
const LICENCE: [(&str, &str); 3] = [
    ("license", "general.license"),
    ("license_name", "general.license.name"),
    ("license_link", "general.license.link"),
];
/// Keys of generation_config.json, and GGUF's.
const SAMPLING: [(&str, &str); 3] = [
    ("temperature", "general.sampling.temp"),
    ("top_p", "general.sampling.top_p"),
    ("min_p", "general.sampling.min_p"),
];

pub fn describe(files: &mut SideFiles, fields: &mut Fields) -> Result<()> {
    fields.set("general.type", Value::text("model"));
    if let Some(name) = name_of(files.root) {
        fields.set("general.name", Value::text(&name));
    }
    let card = if files.has(CARD) { files.bytes(CARD.as_ref())? } else { None };
    let card = String::from_utf8_lossy(card.as_deref().unwrap_or_default());
    for (theirs, ours) in LICENCE {
        if let Some(text) = front_matter(&card, theirs) {
            fields.set(ours, Value::text(&text));
        }
    }
    let Json::Object(sampling) = files.json(GENERATION)? else { return Ok(()) };
    describe_sampling(Keys(sampling), fields)
        .map_err(|error| error.in_file(&files.root.join(GENERATION)))
}

fn describe_sampling(mut keys: Keys, fields: &mut Fields) -> Result<()> {
    if let Some(count) = keys.typed("top_k", "a number", Json::as_f64)? {
        fields.set("general.sampling.top_k", Value::I32(count as i32));
    }
    for (theirs, ours) in SAMPLING {
        if let Some(number) = keys.typed(theirs, "a number", Json::as_f64)? {
            fields.set(ours, Value::F32(number as f32));
        }
    }
    Ok(())
}

/// The folder's own name, or in the hub's cache NAME of `models--OWNER--NAME/snapshots/COMMIT`.
fn name_of(folder: &Path) -> Option<String> {
    let folder = folder.canonicalize().ok()?;
    let parts = Vec::from_iter(folder.iter().map(|part| part.to_string_lossy()));
    let name = match &parts[..] {
        [.., repository, snapshots, _]
            if snapshots == "snapshots" && repository.starts_with("models--") =>
        {
            repository.rsplit("--").next()?
        }
        _ => parts.last()?,
    };
    Some(name.into())
}

/// A key's text in the YAML that starts a model card. The items of a list are joined by commas.
fn front_matter(card: &str, key: &str) -> Option<String> {
    let mut lines = card.trim_start_matches('\u{feff}').trim_start().split(['\n', '\r']);
    lines.next().filter(|first| first.trim_end() == "---")?;
    let mut lines = lines.take_while(|line| line.trim_end() != "---").filter(|it| !it.is_empty());
    let first = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let rest = lines.take_while(|line| line.starts_with([' ', '-']));
    let items = [first].into_iter().chain(rest).map(|item| {
        let item = item.split(" #").next().unwrap_or(item);
        item.trim_matches(|c: char| c.is_whitespace() || "-\"'[]>|".contains(c))
    });
    Some(Vec::from_iter(items.filter(|item| !item.is_empty())).join(","))
        .filter(|it| !it.is_empty())
}
