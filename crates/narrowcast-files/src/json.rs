//! JSON objects read member by member, and edited in place so that all other text stays as it is.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserializer;
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::limits::{self, MAX_JSON_BYTES, MAX_TENSORS};
use crate::{Error, Result, stored};

/// Calls `visit` with each key of an object and the text of its value, repeated keys included.
pub fn each_member<'a>(
    object: &'a str,
    visit: impl FnMut(String, &'a str) -> Result<()>,
) -> Result<()> {
    struct Members<'e, F>(F, &'e mut Option<Error>);

    impl<'a, F: FnMut(String, &'a str) -> Result<()>> Visitor<'a> for Members<'_, F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> std::result::Result<(), M::Error> {
            let mut count = 0;
            while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                count += 1;
                let visited = limits::check(count, MAX_TENSORS, "tensors or other entries")
                    .and_then(|()| (self.0)(key, value.get()));
                if let Err(error) = visited {
                    *self.1 = Some(error);
                    return Err(de::Error::custom("stopped"));
                }
            }
            Ok(())
        }
    }

    let mut stopped = None;
    let mut parser = serde_json::Deserializer::from_str(object);
    let parsed = parser.deserialize_map(Members(visit, &mut stopped)).and_then(|()| parser.end());
    parsed.map_err(|cause| stopped.unwrap_or_else(|| malformed(cause)))
}

fn malformed(cause: impl fmt::Display) -> Error {
    Error::malformed(format!("malformed JSON: {cause}; mend the file or download it again"))
}

/// A JSON file that holds one object.
#[derive(Clone, Debug)]
pub struct Document {
    pub path: PathBuf,
    text: String,
    /// The text with numbers of the same length for `NaN` and `Infinity`, which Python writes.
    strict: String,
}

/// One key of an object and the place of its value. An edit outdates the members after it.
#[derive(Clone, Debug)]
pub struct Member {
    pub key: String,
    pub value: Range<usize>,
    /// Just after the previous value, or the opening brace.
    start: usize,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut file, size) = stored::open(path)?;
        limits::check(size, MAX_JSON_BYTES, "bytes").map_err(|error| error.in_file(path))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
        Self::parse(path, bytes).map_err(|error| error.in_file(path))
    }

    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        stored::refuse_impostor(&bytes)?;
        let mut text = String::from_utf8(bytes)
            .map_err(|cause| Error::malformed(format!("{cause}; save the file as UTF-8")))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        let strict = without_python_numbers(&text);
        each_member(&strict, |_, _| Ok(()))?;
        Ok(Self { path: path.to_owned(), text, strict })
    }

    pub fn root(&self) -> Range<usize> {
        self.span(self.strict.trim())
    }

    fn span(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.strict.as_ptr().addr();
        start..start + part.len()
    }

    pub fn is_object(&self, value: &Range<usize>) -> bool {
        self.strict[value.clone()].starts_with('{')
    }

    pub fn members(&self, object: &Range<usize>) -> Result<Vec<Member>> {
        let mut members = Vec::<Member>::new();
        each_member(&self.strict[object.clone()], |key, value| {
            let start = members.last().map_or(object.start + 1, |last| last.value.end);
            members.push(Member { key, value: self.span(value), start });
            Ok(())
        })
        .map_err(|error| error.in_file(&self.path))?;
        Ok(members)
    }

    /// The value of `key`. As in Python, the last of several wins.
    pub fn find(&self, object: &Range<usize>, key: &str) -> Result<Option<Range<usize>>> {
        Ok(self
            .members(object)?
            .into_iter()
            .rfind(|member| member.key == key)
            .map(|member| member.value))
    }

    /// The value, if it is a `T`.
    pub fn get<T: DeserializeOwned>(&self, value: &Range<usize>) -> Option<T> {
        serde_json::from_str(&self.strict[value.clone()]).ok()
    }

    pub fn replace(&mut self, range: Range<usize>, json: &str) {
        self.text.replace_range(range.clone(), json);
        self.strict.replace_range(range, json);
    }

    /// Replaces the value of `key`, or appends it, indented like its neighbours.
    pub fn set(&mut self, object: &Range<usize>, key: &str, json: &str) -> Result<()> {
        let inside = &self.strict[object.start + 1..];
        let indent = inside[..inside.len() - inside.trim_start().len()].to_owned();
        let json = json.replace('\n', &indent);
        let members = self.members(object)?;
        if let Some(member) = members.iter().rfind(|member| member.key == key) {
            self.replace(member.value.clone(), &json);
        } else {
            let (end, comma) =
                members.last().map_or((object.start + 1, ""), |last| (last.value.end, ","));
            self.replace(end..end, &format!("{comma}{indent}\"{key}\": {json}"));
        }
        Ok(())
    }

    /// Removes a member with one of the commas beside it.
    pub fn remove(&mut self, member: &Member) {
        let is_first = self.strict[..member.start].ends_with('{');
        let rest = self.strict[member.value.end..].trim_start();
        let end = match rest.strip_prefix(',') {
            Some(after_comma) if is_first => self.span(after_comma).start,
            _ => member.value.end,
        };
        self.replace(member.start..end, "");
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

fn without_python_numbers(text: &str) -> String {
    let mut strict = text.to_owned();
    let (mut in_string, mut escaped) = (false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'N' | b'I' if !in_string => {
                if let Some(word) =
                    ["NaN", "Infinity"].iter().find(|&word| text[at..].starts_with(word))
                {
                    strict.replace_range(at..at + word.len(), &"1".repeat(word.len()));
                }
            }
            _ => {}
        }
    }
    strict
}
