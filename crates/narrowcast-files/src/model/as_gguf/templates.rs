//! A model's chat templates, from wherever transformers would take them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value as Json;

use super::side_files::SideFiles;
use crate::container::gguf::{Fields, Packed, Value};
use crate::{Error, Result, file, limits};

const KEY: &str = "tokenizer.chat_template";
const DEFAULT: &str = "default";

/// `config` is the tokenizer's.
pub fn describe(files: &mut SideFiles, config: &Json, fields: &mut Fields) -> Result<()> {
    let mut templates = BTreeMap::new();
    if let Some(template) = read(files, "chat_template.jinja".as_ref())? {
        for path in files.within("additional_chat_templates") {
            let name =
                path.file_stem().filter(|_| path.extension().is_some_and(|it| it == "jinja"));
            if let Some(name) = name {
                templates.extend(read(files, &path)?.map(|it| (name.to_string_lossy().into(), it)));
            }
        }
        templates.insert(DEFAULT.to_owned(), template);
    } else {
        let own = files.json("chat_template.json")?;
        templates = listed(own.get("chat_template").unwrap_or(&config["chat_template"]))
            .ok_or_else(|| {
                Error::malformed(
                    "\"chat_template\" is neither a text nor a list of named ones; mend it",
                )
            })?;
    }
    if let Some(template) = templates.remove(DEFAULT) {
        fields.set(KEY, Value::text(&template));
    }
    limits::check(templates.len(), 1 << 10, "chat templates")?;
    let mut names = Packed::of_texts();
    for (name, template) in &templates {
        limits::check(name.len(), 255, "bytes of a chat template's name")?;
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let key = format!("{KEY}.{plain}");
        if fields.get(&key).is_some() {
            return Err(Error::unsupported(format!(
                "the chat template {name:?} and another would both be {plain:?} in GGUF; rename one"
            )));
        }
        fields.set(&key, Value::text(template));
        names.push_text(&plain);
    }
    if !templates.is_empty() {
        fields.set("tokenizer.chat_templates", names.into());
    }
    Ok(())
}

fn listed(templates: &Json) -> Option<BTreeMap<String, String>> {
    let named = |it: &Json| Some((it["name"].as_str()?.into(), it["template"].as_str()?.into()));
    match templates {
        Json::Null => Some(BTreeMap::new()),
        Json::String(template) => Some([(DEFAULT.into(), template.clone())].into()),
        _ => templates.as_array()?.iter().map(named).collect(),
    }
}

/// An editor's byte-order mark and line ends would otherwise end up in every prompt.
fn read(files: &mut SideFiles, name: &Path) -> Result<Option<String>> {
    let Some(bytes) = files.bytes(name)? else { return Ok(None) };
    let path = files.root.join(name);
    // A template may start with `<`, so it must not be refused as a web page.
    if !bytes.starts_with(b"<") {
        file::refuse_impostor(&bytes).map_err(|error| error.in_file(&path))?;
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| {
        Error::malformed("it is not UTF-8; save the file as UTF-8").in_file(&path)
    })?;
    Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")))
}
