//! What the tool prints: results to stdout; notices, and progress on a terminal, to stderr.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A reader that has gone away is no reason to skip cleaning up, so failures are ignored.
pub fn emit(result: &serde_json::Value) {
    let _ = std::io::stdout().write_all(format!("{result}\n").as_bytes());
}

pub fn notice(message: &str) {
    let _ = writeln!(std::io::stderr(), "stoker: {message}");
}

pub fn bytes_bar(verb: &str, total: u64) -> ProgressBar {
    styled(verb, total, "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left")
}

pub fn byte_counter(verb: &str) -> ProgressBar {
    styled(verb, 0, "{decimal_bytes}, {decimal_bytes_per_sec}")
}

pub fn counter(verb: &str) -> ProgressBar {
    styled(verb, 0, "{human_pos} files")
}

fn styled(verb: &str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{verb} {template}"));
    let bar = ProgressBar::new(total).with_style(style.expect("the templates are constant"));
    bar.with_finish(ProgressFinish::AndClear)
}
