//! Follows a resource until it has got somewhere, with a progress bar on a terminal and a line for
//! each change elsewhere.

use std::time::Duration;

use anyhow::bail;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};

use super::{
    exit::Exit,
    screen::{GREEN, PLAIN, RED, Text},
};
use crate::{controller::runtime::Key, status::text::escape_controls};

const POLL: Duration = Duration::from_millis(250);
const QUIET_START: Duration = Duration::from_secs(1);
/// An Engine answers a check after its next scan, which takes less than this by default.
const USUAL_CHECK: Duration = Duration::from_secs(15);
/// Failed reads are tolerated for this long, because the API server may be restarted during a long
/// wait.
const OUTAGE: Duration = Duration::from_secs(60);

#[derive(PartialEq, Eq)]
pub struct Progress {
    /// This is `None` while the wait goes on, and then says whether it ended in success.
    pub end: Option<bool>,
    /// These are the buckets or the steps that are done, and their total.
    pub count: Option<(usize, usize)>,
    pub message: String,
}

/// Calls `read` until it shows an end, and prints that. `read` gives `None` if the resource is gone.
pub async fn follow(
    kind: &str,
    key: &Key,
    timeout: Duration,
    read: impl AsyncFn() -> anyhow::Result<Option<Progress>>,
) -> anyhow::Result<Exit> {
    let bar = ProgressBar::new_spinner();
    let began = Instant::now();
    let mut has_shown = false;
    let mut last: Option<(Progress, Instant)> = None;
    loop {
        let progress = match read().await {
            Ok(Some(progress)) => Some(progress),
            Ok(None) => bail!("{kind} {key} does not exist"),
            Err(_) if last.as_ref().is_some_and(|(_, at)| at.elapsed() < OUTAGE) => None,
            Err(why) => return Err(why),
        };
        if let Some(progress) = progress {
            if let Some(has_succeeded) = progress.end {
                bar.finish_and_clear();
                let style = if has_succeeded { GREEN } else { RED };
                Text::default()
                    .line(style, format!("{kind} {}: {}", key.name, progress.message))
                    .print()?;
                return Ok(Exit::finding(!has_succeeded));
            }
            // A check usually takes a moment, which is not worth a line.
            let quiet = if progress == Progress::unanswered() { USUAL_CHECK } else { QUIET_START };
            let is_worth_showing = began.elapsed() >= quiet;
            if is_worth_showing
                && (!has_shown || last.as_ref().is_none_or(|(known, _)| *known != progress))
            {
                progress.show(&bar)?;
                has_shown = true;
            }
            last = Some((progress, Instant::now()));
        }
        if began.elapsed() >= timeout.max(QUIET_START) {
            bar.finish_and_clear();
            let why = last.map(|(last, _)| last.message).unwrap_or_default();
            bail!("gave up on {kind} {key} after {}: {why}", humantime::format_duration(timeout));
        }
        bar.tick();
        sleep(POLL).await;
    }
}

impl Progress {
    /// The status does not show the check that was asked for yet.
    pub fn unanswered() -> Self {
        let message = "the operator has not answered the request for a new check, so the status \
                       may be old; if that lasts, the operator is not running";
        Self { end: None, count: None, message: message.into() }
    }

    fn show(&self, bar: &ProgressBar) -> anyhow::Result<()> {
        if bar.is_hidden() {
            let count =
                self.count.map(|(done, total)| format!("[{done}/{total}] ")).unwrap_or_default();
            return Text::default().line(PLAIN, count + &self.message).print();
        }
        let gauge = if self.count.is_some() { "[{bar:20}] {pos}/{len} " } else { "" };
        let style =
            ProgressStyle::with_template(&format!("{{spinner}} {{elapsed}} {gauge}{{wide_msg}}"))?;
        bar.set_style(style.progress_chars("=> "));
        let (done, total) = self.count.unwrap_or_default();
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(escape_controls(&self.message));
        Ok(())
    }
}
