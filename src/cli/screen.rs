//! Prints the commands' output. Control characters are escaped here, so that text from a resource
//! or an engine cannot control the terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};
use anyhow::bail;
use clap::ValueEnum;
use serde::Serialize;

use crate::{manifest::write, status::text::escape_controls};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();

pub type Span = (Style, String);

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

/// Styled lines that are collected and then printed together. Colour is left out unless they go to
/// a terminal and NO_COLOR is unset.
#[derive(Default)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, style: Style, text: impl Display) -> &mut Self {
        self.spans([(style, text.to_string())])
    }

    pub fn blank(&mut self) -> &mut Self {
        self.spans([])
    }

    pub fn spans(&mut self, spans: impl IntoIterator<Item = Span>) -> &mut Self {
        for (style, text) in spans {
            self.0 += &format!("{style}{}{style:#}", escape_controls(&text));
        }
        self.0.push('\n');
        self
    }

    /// Adds rows in aligned columns, as kubectl prints them.
    pub fn table(&mut self, heading: &[&str], rows: Vec<Vec<Span>>) -> &mut Self {
        let heading = heading.iter().map(|title| (BOLD, title.to_string())).collect();
        let rows: Vec<Vec<Span>> = [heading].into_iter().chain(rows).collect();
        let width = |column: usize| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            cells.map(|(_, text)| text.chars().count()).max().unwrap_or_default()
        };
        let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        for mut row in rows {
            while row.pop_if(|(_, text)| text.is_empty()).is_some() {}
            let last = row.pop();
            let pad = |((style, text), width): (Span, &usize)| (style, format!("{text:width$}   "));
            self.spans(row.into_iter().zip(&widths).map(pad).chain(last));
        }
        self
    }

    pub fn print(&self) -> anyhow::Result<()> {
        forgive_closed_pipe(anstream::stdout().write_all(self.0.as_bytes()))
    }

    /// Prints to standard error.
    pub fn print_aside(&self) {
        anstream::stderr().write_all(self.0.as_bytes()).ok();
    }
}

/// Prints one line to standard error.
pub fn aside(style: Style, text: impl Display) {
    Text::default().line(style, text).print_aside();
}

pub fn warn(text: impl Display) {
    Text::default().spans([(YELLOW, "warning: ".into()), (PLAIN, text.to_string())]).print_aside();
}

/// Prints `text` without escaping it, so the caller must have done that.
pub fn print(text: &str) -> anyhow::Result<()> {
    forgive_closed_pipe(io::stdout().write_all(text.as_bytes()))
}

/// Prints `data` as JSON or YAML. For [`Format::Text`], it prints what `as_text` writes instead.
pub fn show(
    format: Format,
    data: &impl Serialize,
    as_text: impl FnOnce(&mut Text),
) -> anyhow::Result<()> {
    match format {
        Format::Text => {
            let mut text = Text::default();
            as_text(&mut text);
            text.print()
        }
        Format::Json => {
            let json = serde_json::to_string_pretty(data)?;
            let escaped: String =
                json.split('\n').map(|line| escape_controls(line) + "\n").collect();
            print(&escaped)
        }
        Format::Yaml => print(&write::by_hand(&serde_json::to_value(data)?)),
    }
}

/// Asks the user to confirm, unless `yes` is set. It fails if the user declines, or if there is no
/// terminal to ask on.
pub fn confirm(question: &str, yes: bool) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    } else if !io::stdin().is_terminal() {
        bail!("nothing was changed, since there is no terminal to ask on; pass --yes");
    }
    write!(io::stderr(), "{} [y/N] ", escape_controls(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        bail!("nothing was changed");
    }
    Ok(())
}

/// A closed pipe is no error, because a reader such as `head` closes it once it has seen enough.
fn forgive_closed_pipe(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
