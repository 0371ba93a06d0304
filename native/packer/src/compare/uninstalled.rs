//! Tells the files that pip, uv or conda removed from an environment from those that a purge did.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use stoker_format::{EntryId, Index, Kind, ROOT};

use crate::pack::Pack;

const CONDA_HISTORY: &str = "conda-meta/history";

/// The files of the packages that `old` has and that were uninstalled from `root` since, by their
/// own lists. `gone` are the entries of `old` that the folder lacks.
pub fn files(old: &Pack, root: &Path, gone: &[EntryId]) -> HashSet<PathBuf> {
    let (mut files, has_conda_run) = (HashSet::new(), has_conda_run(old, root));
    for &id in gone {
        let (path, is_folder) = (old.entry_path(id), old.index.entry(id).kind() == Kind::Directory);
        let (folder, extension) = (path.parent().unwrap_or(&path), path.extension());
        // A purge takes files, and leaves their folders.
        if is_folder && extension.is_some_and(|it| it == "dist-info") {
            let record = old.index.child(id, b"RECORD").and_then(|record| read(old, record));
            let record = String::from_utf8_lossy(record.as_deref().unwrap_or_default());
            files.extend(record.lines().filter_map(first_field).map(|it| join(folder, &it)));
            files.extend(old.index.children(old.index.entry(id)).map(|id| old.entry_path(id)));
        } else if has_conda_run && folder == Path::new("conda-meta") {
            let record = read(old, id).and_then(|text| serde_json::from_slice(&text).ok());
            let record: serde_json::Value = record.unwrap_or_default();
            let listed = record["files"].as_array().into_iter().flatten();
            files.extend(listed.filter_map(|it| it.as_str()).map(PathBuf::from));
            files.insert(path);
        }
    }
    files
}

/// The entries that may list a package's files.
pub fn records(index: &Index) -> impl Iterator<Item = EntryId> {
    let conda = index.child(ROOT, b"conda-meta");
    let is_record = move |&id: &EntryId| {
        let entry = index.entry(id);
        index.name(entry).ends_with(b".dist-info") || Some(entry.parent) == conda
    };
    (1..index.entries.len() as EntryId).filter(is_record)
}

fn has_conda_run(old: &Pack, root: &Path) -> bool {
    let child = |parent, name: &str| old.index.child(parent, name.as_bytes());
    let packed = CONDA_HISTORY.split('/').try_fold(ROOT, child);
    let now = root.join(CONDA_HISTORY).metadata().ok();
    packed.zip(now).is_some_and(|(id, now)| now.len() > old.index.entry(id).size)
}

fn read(pack: &Pack, id: EntryId) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let keep = |block: &[u8]| {
        bytes.extend_from_slice(block);
        Ok(())
    };
    let is_file = pack.index.entry(id).kind() == Kind::File;
    (is_file && pack.contents().stream(id, keep).is_ok()).then_some(bytes)
}

/// A row of RECORD has a path, which may be quoted, and then a hash and a size, which never are.
fn first_field(row: &str) -> Option<String> {
    let field = row.rsplitn(3, ',').nth(2)?;
    let quoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    Some(quoted.map_or_else(|| field.into(), |text| text.replace("\"\"", "\"")))
}

fn join(folder: &Path, relative: &str) -> PathBuf {
    let mut path = folder.to_path_buf();
    for part in Path::new(relative).components() {
        if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_of_a_record_gives_a_path_from_the_root() {
        let path = |row| join("lib/python3/site-packages".as_ref(), &first_field(row).unwrap());
        assert_eq!(path("../../../bin/tool,sha256=x,12"), Path::new("bin/tool"));
        assert_eq!(path(r#""a,""b"".py",,"#), Path::new(r#"lib/python3/site-packages/a,"b".py"#));
    }
}
