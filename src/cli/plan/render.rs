//! Renders a plan as text for a terminal, or as Markdown for a pull request.

use serde::Serialize;

use crate::{
    api::annotation,
    cli::screen::{BOLD, DIM, GREEN, PLAIN, RED, Text, YELLOW},
    plan::preview::{Action, Preview, Statement},
    status::{text, text::escape_controls},
};

/// The preview of one Table or AlterJob.
#[derive(Serialize)]
pub struct Entry {
    pub kind: &'static str,
    pub name: String,
    pub table: String,
    #[serde(flatten)]
    pub preview: Preview,
    /// Whether the files already hold the digest.
    pub approved: bool,
}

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
        text.blank();
    }
    text.line(BOLD, summary(entries));
}

pub fn write_steps(steps: &[Statement], text: &mut Text) {
    for (number, step) in (1..).zip(steps) {
        text.line(PLAIN, format!("  {number}. {}", step.statement));
        let style = if step.loses_data {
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
            [format!("# {}", entry.table)].into_iter().chain(diff.clone()).chain(remarks),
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
    }
    parts.join("\n")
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
    format!("Plan: {}.", counts.join(", "))
}

impl Entry {
    fn has_news(&self) -> bool {
        self.preview.action != Action::None || self.remarks().next().is_some()
    }

    fn title(&self) -> String {
        format!("{} {} ({})", self.kind, self.name, self.table)
    }

    fn outcome(&self) -> &'static str {
        match self.preview.action {
            Action::None => "needs no change",
            Action::Create => "will be created",
            Action::Change if self.kind == "AlterJob" => "will run",
            Action::Change => "will change",
            Action::Refuse => "is refused",
        }
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let drift = self.preview.drift.iter().map(|drift| format!("left alone: {drift}"));
        self.preview.notes.iter().cloned().chain(drift)
    }

    fn approval(&self) -> Option<String> {
        let digest = self.preview.digest.as_ref()?;
        Some(match self.kind {
            _ if self.approved => {
                format!("This can lose data, and digest {digest} is already approved.")
            }
            "AlterJob" => format!("To approve, set spec.approve: {digest}"),
            _ => format!("To approve, add the annotation {}: {digest}", annotation::APPROVE),
        })
    }
}
