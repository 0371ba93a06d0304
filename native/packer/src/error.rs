//! Errors as users read them: one line with the cause and the remedy.

use std::ffi::OsStr;
use std::io::{
    ErrorKind, {self},
};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Debug)]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => { return Err($crate::error::Error(format!($($message)*))) };
}
pub use fail;

pub trait Context<T> {
    /// Words a failure to `verb` the file at `path`.
    fn cannot(self, verb: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let remedy = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    "Free some space, or choose another place."
                }
                ErrorKind::PermissionDenied => "Check its permissions.",
                ErrorKind::ReadOnlyFilesystem => "Choose a place that can be written.",
                ErrorKind::NotFound | ErrorKind::NotADirectory => "Check the path.",
                _ => "Check the file and its file system.",
            };
            let text = error.to_string();
            let cause = text.split(" (os error").next().unwrap_or_default();
            Error(format!("cannot {verb} {}: {cause}. {remedy}", show(path)))
        })
    }
}

/// A path for a message: quoted and escaped only if it would not print on one line.
pub fn show(path: impl AsRef<Path>) -> String {
    match path.as_ref().to_str() {
        Some(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => format!("{:?}", path.as_ref()),
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
