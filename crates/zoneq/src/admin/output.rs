use std::fmt::Display;
use std::io::{ErrorKind, Write, stdout};

use anyhow::Result;
use comfy_table::{Row, Table, presets};
use serde_json::Value;

pub fn print(text: impl Display) -> Result<()> {
    match writeln!(stdout(), "{text}") {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

pub fn print_json(value: &Value) -> Result<()> {
    print(format_args!("{value:#}"))
}

/// Columns with no rules, the first row included.
pub fn table(rows: impl IntoIterator<Item = impl Into<Row>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
