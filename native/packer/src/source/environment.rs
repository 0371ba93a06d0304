//! Recognises a Python environment: conda's, a venv, or a whole installation such as uv's.

use std::path::{Path, PathBuf};

/// The file that makes a folder a venv.
pub const VENV_MARKER: &str = "pyvenv.cfg";
pub const BYTECODE_FOLDER: &str = "__pycache__";

pub fn is_environment(root: &Path) -> bool {
    root.join(VENV_MARKER).is_file()
        || root.join("conda-meta").is_dir()
        || (interpreter(root).is_some() && has_standard_library(root))
}

/// `None` if there is none, or if it is a link to a base interpreter that is gone.
pub fn interpreter(root: &Path) -> Option<PathBuf> {
    ["bin/python", "bin/python3"].iter().map(|name| root.join(name)).find(|path| path.is_file())
}

/// A conda environment may be for another language.
pub fn expects_python(root: &Path) -> bool {
    root.join("bin/python").symlink_metadata().is_ok()
}

/// Whether this path, relative to the root, is a folder of bytecode or lies in one. A pack makes
/// its own, so bytecode never counts as a difference from the source.
pub fn is_bytecode(path: &Path) -> bool {
    path.iter().any(|name| name == BYTECODE_FOLDER)
}

fn has_standard_library(root: &Path) -> bool {
    let mut folders = root.join("lib").read_dir().into_iter().flatten().flatten();
    folders.any(|folder| folder.path().join("os.py").is_file())
}
