//! Tables and JSON on standard output.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

const GAP: usize = 3;

/// The value of `-o`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
    Csv,
    Yaml,
}

/// The formats that every command has.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
}

impl Output {
    pub fn table_or_json(self) -> anyhow::Result<Format> {
        match self {
            Self::Table => Ok(Format::Table),
            Self::Json => Ok(Format::Json),
            Self::Csv | Self::Yaml => anyhow::bail!("this command prints only table or json"),
        }
    }
}

/// Unlike `println!`, it does not panic when the pipe is closed.
pub fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(print(&serde_json::to_string_pretty(value)?)?)
}

/// Prints a command's answer, or the summary of it for people.
pub fn print_answer(
    answer: &Value,
    summary: &str,
    format: Format,
) -> anyhow::Result<crate::Outcome> {
    match format {
        Format::Json => print_json(answer)?,
        Format::Table => print(summary)?,
    }
    Ok(crate::Outcome::Success)
}

/// Replaces control characters, since tenants write much of the output and must not control the
/// reader's terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Like [`printable`], but keeps line breaks and tabs.
pub fn printable_lines(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), " ")
}

/// A string, or "" for any other JSON.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn cell(value: &Value) -> String {
    if value.is_number() { value.to_string() } else { text(value).to_owned() }
}

/// Columns that only ever grow, so that rows printed later still line up.
#[derive(Default)]
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// For rows that come one by one.
    pub fn with_widths(widths: &[usize]) -> Self {
        Self { widths: widths.to_vec() }
    }

    pub fn print<const N: usize>(
        &mut self,
        heading: Option<[&str; N]>,
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let rows = heading.map(|names| names.map(str::to_owned)).into_iter().chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
        self.widths.resize(N, 0);
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        rows.iter().try_for_each(|row| print(self.line(row).trim_end()))
    }

    fn line(&self, row: &[String]) -> String {
        let padded = row
            .iter()
            .zip(&self.widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + GAP - cell.chars().count()));
        padded.collect()
    }
}
