//! Spreads a new pack's files over several of Lustre's servers, since all nodes read them at once.

use std::path::Path;
use std::process::Command;

use stoker_protocol::tuning::{LUSTRE_REQUEST_BYTES, PACK_STRIPES};

/// Gives the files that are made in `folder` several stripes, unless the user or the site has chosen
/// a layout. Nothing happens without `lfs`, which also refuses any other file system.
pub fn spread(folder: &Path) {
    if lfs(&["getstripe", "-d", "--raw"], folder).is_some_and(|layout| is_unchosen(&layout)) {
        let (count, bytes) = (PACK_STRIPES.to_string(), LUSTRE_REQUEST_BYTES.end.to_string());
        lfs(&["setstripe", "-c", &count, "-S", &bytes], folder);
    }
}

fn is_unchosen(layout: &str) -> bool {
    let words = Vec::from_iter(layout.split_whitespace());
    words.starts_with(&["stripe_count:", "0"]) && !words.contains(&"pool:")
}

fn lfs(arguments: &[&str], folder: &Path) -> Option<String> {
    let done = Command::new("lfs").args(arguments).arg(std::path::absolute(folder).ok()?).output();
    String::from_utf8(done.ok().filter(|it| it.status.success())?.stdout).ok()
}
