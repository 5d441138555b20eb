//! JSON objects read member by member, and edited in place so that all other text stays as it is.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserializer;
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::limits::{self, MAX_JSON_BYTES, MAX_PARSED_JSON_BYTES, MAX_TENSORS};
use crate::{Error, Result, file};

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

/// Refuses texts that would take too much memory as [`Value`]s.
pub fn check_parsed_size<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<()> {
    // About what is allocated for an object, for a list, and for each further item.
    let cost = |byte| match byte {
        b'{' => 640,
        b'[' => 128,
        b',' => 64,
        _ => 0,
    };
    let bytes = texts.into_iter().flat_map(str::bytes).map(cost).sum();
    limits::check(bytes, MAX_PARSED_JSON_BYTES, "bytes of memory for JSON's objects and lists")
}

pub fn malformed(cause: impl fmt::Display) -> Error {
    Error::malformed(format!("malformed JSON: {cause}; mend the file or download it again"))
}

/// A JSON file that holds one object.
#[derive(Clone, Debug)]
pub struct Document {
    pub path: PathBuf,
    text: String,
    /// The text with numbers of the same length for `NaN` and `Infinity`, which Python writes.
    /// `None` if it has neither.
    strict: Option<String>,
}

/// One key of an object and the place of its value. An edit outdates the members after it.
#[derive(Clone, Debug)]
pub struct JsonMember {
    pub key: String,
    pub value: Range<usize>,
    /// Just after the previous value, or the opening brace.
    start: usize,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut file, size) = file::open(path)?;
        limits::check(size, MAX_JSON_BYTES, "bytes").map_err(|error| error.in_file(path))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|cause| Error::reading(path, cause))?;
        Self::parse(path, bytes).map_err(|error| error.in_file(path))
    }

    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        file::refuse_impostor(&bytes)?;
        let mut text = String::from_utf8(bytes)
            .map_err(|cause| Error::malformed(format!("{cause}; save the file as UTF-8")))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        check_parsed_size([&*text])?;
        let strict = respell_python_numbers(&text, |word| "1".repeat(word.len()));
        let document = Self { path: path.to_owned(), strict, text };
        each_member(document.strict(), |_, _| Ok(()))?;
        Ok(document)
    }

    fn strict(&self) -> &str {
        self.strict.as_ref().unwrap_or(&self.text)
    }

    pub fn root(&self) -> Range<usize> {
        self.span(self.strict().trim())
    }

    fn span(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.strict().as_ptr().addr();
        start..start + part.len()
    }

    pub fn is_object(&self, value: &Range<usize>) -> bool {
        self.strict()[value.clone()].starts_with('{')
    }

    pub fn members(&self, object: &Range<usize>) -> Result<Vec<JsonMember>> {
        let mut members = Vec::<JsonMember>::new();
        each_member(&self.strict()[object.clone()], |key, value| {
            let start = members.last().map_or(object.start + 1, |last| last.value.end);
            members.push(JsonMember { key, value: self.span(value), start });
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
        serde_json::from_str(&self.strict()[value.clone()]).ok()
    }

    /// The whole object. `NaN` and `Infinity` become strings, which matter only where they are used.
    pub fn value(&self) -> Result<Value> {
        let quoted = respell_python_numbers(&self.text, |word| format!("{word:?}"));
        serde_json::from_str(quoted.as_ref().unwrap_or(&self.text))
            .map_err(|cause| malformed(cause).in_file(&self.path))
    }

    /// Replaces ranges, which are in order and do not overlap, in one pass over the text.
    pub fn replace(&mut self, edits: &[(Range<usize>, &str)]) {
        for text in [&mut self.text].into_iter().chain(&mut self.strict) {
            let (mut edited, mut done) = (String::new(), 0);
            for (range, json) in edits {
                edited.extend([&text[done..range.start], json]);
                done = range.end;
            }
            *text = edited + &text[done..];
        }
    }

    /// What precedes an object's first member: a line break and an indent, a space, or nothing.
    pub fn indent(&self, object: &Range<usize>) -> &str {
        let inside = &self.strict()[object.start + 1..];
        &inside[..inside.len() - inside.trim_start().len()]
    }

    /// Replaces the value of `key`, or appends it, indented like its neighbours.
    pub fn set(&mut self, object: &Range<usize>, key: &str, json: &str) -> Result<()> {
        let indent = self.indent(object).to_owned();
        let json = json.replace('\n', &indent);
        let members = self.members(object)?;
        if let Some(member) = members.iter().rfind(|member| member.key == key) {
            self.replace(&[(member.value.clone(), &json)]);
        } else {
            let (end, comma) =
                members.last().map_or((object.start + 1, ""), |last| (last.value.end, ","));
            self.replace(&[(end..end, &format!("{comma}{indent}\"{key}\": {json}"))]);
        }
        Ok(())
    }

    /// Removes members, which are in order, each with one of the commas beside it.
    pub fn remove(&mut self, members: &[JsonMember]) {
        let mut edits = Vec::<(Range<usize>, &str)>::new();
        for member in members {
            // The comma before a member is gone if all the members before it are.
            let removed = edits.last().map_or(0, |(range, _)| range.end);
            let is_first = removed > member.start || self.strict()[..member.start].ends_with('{');
            let end = match self.strict()[member.value.end..].trim_start().strip_prefix(',') {
                Some(after_comma) if is_first => self.span(after_comma).start,
                _ => member.value.end,
            };
            edits.push((member.start.max(removed)..end, ""));
        }
        self.replace(&edits);
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// The text with `spell` of each number that Python writes and JSON lacks, if it has any.
fn respell_python_numbers(text: &str, spell: fn(&str) -> String) -> Option<String> {
    let (mut respelled, mut done) = (String::new(), 0);
    let (mut in_string, mut escaped) = (false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'N' | b'I' | b'-' if !in_string && at >= done => {
                let words = ["NaN", "Infinity", "-Infinity"];
                if let Some(word) = words.iter().find(|&word| text[at..].starts_with(word)) {
                    respelled.extend([&text[done..at], &spell(word)]);
                    done = at + word.len();
                }
            }
            _ => {}
        }
    }
    (done > 0).then(|| respelled + &text[done..])
}
