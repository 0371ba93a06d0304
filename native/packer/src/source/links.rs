//! Decides how a symbolic link in a folder is packed.

use std::path::{Component, Path, PathBuf};

#[derive(Debug, PartialEq)]
pub enum Link {
    /// Stays a link, with this target.
    Keep(PathBuf),
    /// Leads out of the tree, so its target is packed in its place.
    Follow,
}

/// `folder` holds the link and is relative to the root. `destination` is where the link ends up,
/// or `None` if it dangles. A link that reaches the tree by way of the outside is rewritten, so
/// that it works wherever the pack is mounted.
pub fn decide(root: &Path, folder: &Path, target: &Path, destination: Option<&Path>) -> Link {
    let Some(destination) = destination else { return Link::Keep(target.into()) };
    let Ok(inside) = destination.strip_prefix(root) else { return Link::Follow };
    if stays_inside(folder, target) {
        return Link::Keep(target.into());
    }
    let common = folder.iter().zip(inside).take_while(|(a, b)| a == b).count();
    let up = folder.iter().skip(common).map(|_| "..".as_ref());
    let relative: PathBuf = up.chain(inside.iter().skip(common)).collect();
    Link::Keep(if relative.as_os_str().is_empty() { ".".into() } else { relative })
}

pub fn stays_inside(folder: &Path, target: &Path) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    };
    target.components().try_fold(folder.iter().count(), step).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decided(target: &str, destination: Option<&str>) -> Link {
        decide("/data".as_ref(), "a/b".as_ref(), target.as_ref(), destination.map(Path::new))
    }

    #[test]
    fn links_inside_the_tree_and_dangling_links_are_kept() {
        assert_eq!(decided("../x", Some("/data/a/x")), Link::Keep("../x".into()));
        assert_eq!(decided("/gone", None), Link::Keep("/gone".into()));
    }

    #[test]
    fn links_by_way_of_the_outside_become_relative() {
        assert_eq!(decided("/data/a/x", Some("/data/a/x")), Link::Keep("../x".into()));
        assert_eq!(decided("../../../data/y", Some("/data/y")), Link::Keep("../../y".into()));
        assert_eq!(decided("/data/a/b", Some("/data/a/b")), Link::Keep(".".into()));
    }

    #[test]
    fn links_out_of_the_tree_are_followed() {
        assert_eq!(decided("/database/x", Some("/database/x")), Link::Follow);
    }
}
