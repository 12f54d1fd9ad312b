//! Renders a plan as text for a terminal, or as Markdown for a pull request.

use super::entry::Entry;
use crate::{
    cli::screen::{BOLD, DIM, GREEN, PLAIN, RED, Text, YELLOW},
    plan::preview::{Action, Preview, Statement},
    schema::Instruction,
    status::{text, text::escape_controls},
};

const SUCCESSOR: &str = "To make this change, move to a new table:";

pub fn as_text(entries: &[Entry], text: &mut Text) {
    for entry in entries.iter().filter(|entry| entry.has_news()) {
        let Preview { action, diff, steps, .. } = &entry.preview;
        let style = if *action == Action::Refuse { RED } else { PLAIN };
        text.spans([(BOLD, entry.title()), (style, format!(" {}", entry.outcome()))]);
        for line in diff {
            let style = match line.chars().next() {
                Some('+') => GREEN,
                Some('-') => RED,
                _ => YELLOW,
            };
            text.line(style, format!("  {line}"));
        }
        if !steps.is_empty() {
            write_steps(steps, text.blank());
        }
        let style = if *action == Action::Refuse { RED } else { DIM };
        for remark in entry.remarks() {
            text.line(style, format!("  {remark}"));
        }
        if let Some(how) = entry.approval() {
            text.blank().line(YELLOW, format!("  {how}"));
        }
        if !entry.successor.is_empty() {
            write_route(&entry.successor, text.blank().line(PLAIN, format!("  {SUCCESSOR}")));
        }
        text.blank();
    }
    text.line(BOLD, summary(entries));
}

fn write_route(route: &[Instruction], text: &mut Text) {
    for (number, Instruction { text: sentence, sql, manifest }) in (1..).zip(route) {
        text.line(PLAIN, format!("  {number}. {sentence}"));
        for line in manifest
            .iter()
            .flat_map(|it| it.lines())
            .map(String::from)
            .chain(sql.iter().map(|it| format!("{it};")))
        {
            text.line(DIM, format!("       {line}"));
        }
    }
}

pub fn write_steps(steps: &[Statement], text: &mut Text) {
    for (number, step) in (1..).zip(steps) {
        text.line(PLAIN, format!("  {number}. {}", step.statement));
        let style = if step.loses_data || step.breaks_views {
            RED
        } else if step.rewrites {
            YELLOW
        } else {
            DIM
        };
        if let Some(warning) = warning(step) {
            text.line(style, format!("     {warning}"));
        }
    }
}

/// Text from a table or an engine goes into fenced blocks, where it cannot mention a person or make
/// a link.
pub fn as_markdown(entries: &[Entry]) -> String {
    let mut parts = vec![format!("### {}\n", summary(entries))];
    for entry in entries.iter().filter(|entry| entry.has_news()) {
        let Preview { diff, steps, .. } = &entry.preview;
        parts.push(format!("#### {} `{}` {}\n", entry.kind, entry.name, entry.outcome()));
        let remarks = entry.remarks().map(|remark| format!("# {remark}"));
        parts.push(fenced(
            "diff",
            entry.table.iter().map(|table| format!("# {table}")).chain(diff.clone()).chain(remarks),
        ));
        let lines = steps.iter().flat_map(|step| {
            warning(step)
                .map(|warning| format!("-- {warning}"))
                .into_iter()
                .chain([format!("{};", step.statement)])
        });
        if !steps.is_empty() {
            parts.push(fenced("sql", lines));
        }
        parts.extend(entry.approval().map(|how| format!("> [!WARNING]\n> {how}\n")));
        if !entry.successor.is_empty() {
            parts.push(format!("{SUCCESSOR}\n"));
            parts.extend(
                (1..).zip(&entry.successor).map(|(number, step)| instruction(number, step)),
            );
        }
    }
    parts.join("\n")
}

/// The sentence names tables and columns, so it goes into the block as a comment.
fn instruction(number: usize, Instruction { text, sql, manifest }: &Instruction) -> String {
    let (language, comment) = if manifest.is_some() { ("yaml", "#") } else { ("sql", "--") };
    let sentences = format!("{number}: {text}");
    let comments = sentences.split_inclusive(". ").map(|it| format!("{comment} {}", it.trim_end()));
    let code = manifest.iter().flat_map(|it| it.lines()).map(String::from);
    fenced(language, comments.chain(code).chain(sql.iter().map(|it| format!("{it};"))))
}

/// The fence is longer than any run of backticks in the lines, so that no line can close it.
fn fenced(language: &str, lines: impl Iterator<Item = String>) -> String {
    let body: String = lines.map(|line| escape_controls(&line) + "\n").collect();
    let longest = body.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{body}{fence}\n")
}

fn warning(Statement { rewrites, loses_data, note, .. }: &Statement) -> Option<String> {
    let effect = match (rewrites, loses_data) {
        (true, true) => Some("rewrites the table and can lose data"),
        (true, false) => Some("rewrites the table"),
        (false, true) => Some("loses data"),
        (false, false) => None,
    };
    let parts = Vec::from_iter(effect.into_iter().chain(note.as_deref()));
    (!parts.is_empty()).then(|| parts.join(": "))
}

fn summary(entries: &[Entry]) -> String {
    let count = |action| entries.iter().filter(|entry| entry.preview.action == action).count();
    let words = [
        (Action::Create, "to create"),
        (Action::Change, "to change"),
        (Action::Delete, "to delete"),
        (Action::Refuse, "refused"),
        (Action::None, "unchanged"),
    ];
    if count(Action::None) == entries.len() {
        return format!("No changes to {}.", text::count(entries.len(), "table"));
    }
    let mut counts = Vec::new();
    for (action, label) in words {
        if count(action) > 0 {
            counts.push(format!("{} {label}", count(action)));
        }
    }
    let dropped = entries.iter().filter(|entry| entry.drops_table()).count();
    let drops = (dropped > 0).then(|| format!(" It drops {}.", text::count(dropped, "table")));
    format!("Plan: {}.{}", counts.join(", "), drops.unwrap_or_default())
}
