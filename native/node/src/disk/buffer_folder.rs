//! The folder of a run's buffered files. It lies beside the run's own, so that no clean-up removes a
//! file that is not drained.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use stoker_protocol::outputs::page::FILE_NAME;
use stoker_protocol::routes::{HEALTH_NAME, PEERS_NAME};

use super::run_folder::{RunFolder, is_own_folder};

pub fn path(run: &RunFolder, host: &str) -> PathBuf {
    let mut folder = run.prefix.clone().into_os_string();
    folder.push(format!("buffer-{host}"));
    folder.into()
}

/// Files that were not drained stay.
pub fn remove_if_drained(folder: &Path) {
    let is_needless = |entry: fs::DirEntry| {
        [FILE_NAME, PEERS_NAME, HEALTH_NAME].iter().any(|name| entry.file_name() == *name)
            || entry.metadata().is_ok_and(|it| it.len() == 0)
    };
    if fs::read_dir(folder).is_ok_and(|entries| entries.flatten().all(is_needless)) {
        let _ = fs::remove_dir_all(folder);
    }
}

/// Removes the folders of killed runs that had nothing left to drain.
pub fn reclaim(local: &Path, host: &str) {
    let suffix = format!("-buffer-{host}");
    for entry in fs::read_dir(local).into_iter().flatten().flatten() {
        let (name, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_ours =
            name.starts_with("stoker-") && name.ends_with(&suffix) && is_own_folder(&folder);
        // An agent locks the file before it writes to it.
        let is_dead =
            |file: File| file.metadata().is_ok_and(|it| it.len() > 0) && file.try_lock().is_ok();
        if is_ours && File::open(folder.join(FILE_NAME)).is_ok_and(is_dead) {
            remove_if_drained(&folder);
        }
    }
}
