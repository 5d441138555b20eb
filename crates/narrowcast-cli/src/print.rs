//! Text, tables and JSON on standard output, and remarks on standard error.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::io::{self, BufWriter, Write};

use comfy_table::{CellAlignment, presets};
use narrowcast::Loss;
use narrowcast_files::{is_active, without_numbers};
use serde::Serialize;

use crate::Result;

/// A table with more rows is shortened, unless `--all` is given.
pub const SHORT_TABLE: usize = 40;

/// A reader that has seen enough and closed the pipe is not an error.
fn write(body: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match body(&mut out).and_then(|()| writeln!(out)).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {cause}").into())
        }
        _ => Ok(()),
    }
}

/// Prints a line or more. Text from files must have been through [`escape`] or a [`Table`].
pub fn text(text: impl Display) -> Result<()> {
    write(|out| write!(out, "{text}"))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    write(|out| Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, InertJson))?))
}

/// Prints `label: message` on standard error.
pub fn remark(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {}", escape(&message.to_string()));
}

pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// JSON itself escapes only the controls below the space. On Windows, PowerShell and Python read a
/// pipe in the local code page, which only ASCII survives.
struct InertJson;

impl serde_json::ser::Formatter for InertJson {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.chars().try_for_each(|c| match is_active(c) || cfg!(windows) && !c.is_ascii() {
            true => {
                c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))
            }
            false => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }
}

/// Columns without borders.
pub struct Table(comfy_table::Table);

impl Table {
    /// A header that starts with `>` aligns its column to the right.
    pub fn new(headers: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table
            .load_preset(presets::NOTHING)
            .set_header(headers.iter().map(|header| header.trim_start_matches('>')));
        for (column, header) in table.column_iter_mut().zip(headers) {
            column.set_padding((0, 2));
            if header.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.add_row(cells.into_iter().map(|cell| escape(&cell)));
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.trim_fmt())
    }
}

/// A figure with four significant digits.
pub fn number(value: f64) -> String {
    let scientific = format!("{value:.3e}");
    if value == 0.0 || (1e-3..1e4).contains(&value.abs()) {
        scientific.parse::<f64>().unwrap_or(value).to_string()
    } else {
        scientific
    }
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn sqnr(loss: &Loss) -> String {
    if loss.max_abs_error() == 0.0 { "exact".into() } else { format!("{:.1} dB", loss.sqnr_db()) }
}

/// The rows of a table of tensors, each with its label. In a long table, tensors of one `kind`
/// whose names differ only in their numbers share a row, as in `layers.*.mlp.weight (x32)`.
pub fn rows<'a, T, K: Hash + Eq>(
    tensors: &'a [T],
    all: bool,
    describe: impl Fn(&'a T) -> (&'a str, K),
) -> Vec<(String, Vec<&'a T>)> {
    let mut rows = Vec::<(String, Vec<&T>)>::new();
    let mut positions = HashMap::new();
    for tensor in tensors {
        let (name, kind) = describe(tensor);
        let pattern = if all || tensors.len() <= SHORT_TABLE {
            name.to_owned()
        } else {
            without_numbers(name)
        };
        let position = *positions.entry((pattern.clone(), kind)).or_insert(rows.len());
        if position == rows.len() {
            rows.push((pattern, Vec::new()));
        }
        rows[position].1.push(tensor);
    }
    for (label, members) in &mut rows {
        *label = match members[..] {
            [only] => describe(only).0.to_owned(),
            _ => format!("{label} (x{})", members.len()),
        };
    }
    rows
}
