//! What commands print. Text from the cluster stays text, and a closed pipe is no error.

use std::io::{Write, stderr, stdout};

use comfy_table::Table;
use serde::Serialize;

use crate::report::log::{is_command, printable};

pub fn line(text: impl AsRef<str>) {
    let _ = writeln!(stdout(), "{}", printable(text.as_ref()));
}

/// For text that the program wrote itself, or has escaped.
pub fn document(text: &str) {
    let _ = writeln!(stdout(), "{}", text.trim_end());
}

pub fn aside(text: &str) {
    let _ = writeln!(stderr(), "{}", printable(text));
}

pub fn error(text: &str) {
    aside(&format!("error: {text}"));
}

pub fn json(value: &impl Serialize) -> serde_json::Result<()> {
    // serde escapes only the controls of ASCII, and terminals obey others too.
    let escape = |c| if c != '\n' && is_command(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    serde_json::to_string_pretty(value).map(|text| document(&text.chars().map(escape).collect::<String>()))
}

/// Prints nothing where there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if !table.is_empty() {
        document(&table.trim_fmt());
    }
}
