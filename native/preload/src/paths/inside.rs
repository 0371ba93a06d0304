//! Follows a path through a pack's index.

use stoker_format::layout::MAX_NAME_BYTES;
use stoker_format::{Kind, ROOT};

use super::{LastLink, first_name};
use crate::store::node::Inode;
use crate::{Errno, Result};

/// Where the descent stopped. Each `rest` is the part of the path that is still to follow.
pub enum DescentEnd<'a> {
    Found(Inode),
    Missing { folder: Inode, name: &'a [u8], rest: &'a [u8] },
    Link { link: Inode, rest: &'a [u8] },
    AboveRoot { rest: &'a [u8] },
}

#[inline(always)]
pub fn descend(mut node: Inode, mut path: &[u8], last: LastLink) -> Result<DescentEnd<'_>> {
    while let Some((name, rest)) = first_name(path) {
        let id = match name {
            b"." => node.id,
            b".." if node.id == ROOT => return Ok(DescentEnd::AboveRoot { rest }),
            b".." => node.entry().parent,
            _ if name.len() > MAX_NAME_BYTES => return Err(Errno::NAMETOOLONG),
            _ => match node.pack.child(node.id, name) {
                Some(id) => id,
                None => return Ok(DescentEnd::Missing { folder: node, name, rest }),
            },
        };
        (node, path) = (node.with_id(id), rest);
        match node.kind() {
            Kind::Symlink if last != LastLink::Keep || !rest.is_empty() => {
                return Ok(DescentEnd::Link { link: node, rest });
            }
            Kind::File if !rest.is_empty() => return Err(Errno::NOTDIR),
            _ => {}
        }
    }
    Ok(DescentEnd::Found(node))
}
