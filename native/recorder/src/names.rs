//! The absolute path under which a file is counted. These functions ask libc, which the store may
//! answer, so the recorder's lock must not be held.

use std::ffi::c_int;
use std::io::Write;

use arrayvec::ArrayVec;

pub type Name = ArrayVec<u8, 4096>;

const SYSTEM_FOLDERS: [&[u8]; 14] = [
    b"/bin/",
    b"/dev/",
    b"/etc/",
    b"/lib/",
    b"/lib64/",
    b"/memfd:",
    b"/proc/",
    b"/run/",
    b"/sbin/",
    b"/sys/",
    b"/usr/bin/",
    b"/usr/lib",
    b"/usr/share/locale/",
    b"/usr/share/zoneinfo/",
];

pub fn is_of_the_system(name: &[u8]) -> bool {
    match name.strip_prefix(b"/dev/shm/") {
        // PyTorch's workers hand each batch over in a new file.
        Some(rest) => rest.starts_with(b"torch_"),
        None => SYSTEM_FOLDERS.iter().any(|folder| name.starts_with(folder)),
    }
}

pub fn is_under(name: &[u8], folder: &[u8]) -> bool {
    let folder = folder.strip_suffix(b"/").unwrap_or(folder);
    name.strip_prefix(folder).is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
}

/// Links are not followed, so a file keeps the name that the program knows it by.
#[inline]
pub fn absolute<'a>(folder: c_int, path: &'a [u8], buffer: &'a mut Name) -> Option<&'a [u8]> {
    if path.starts_with(b"/") && is_tidy(path) {
        return Some(path);
    }
    match folder {
        _ if path.starts_with(b"/") => {}
        libc::AT_FDCWD => working_directory(buffer)?,
        _ => of_descriptor(folder, buffer)?,
    }
    if buffer[..] == *b"/" {
        buffer.clear();
    }
    for part in path.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => buffer.truncate(buffer.iter().rposition(|&byte| byte == b'/').unwrap_or(0)),
            _ => buffer.try_push(b'/').ok().and(buffer.try_extend_from_slice(part).ok())?,
        }
    }
    Some(if buffer.is_empty() { b"/" } else { buffer })
}

fn is_tidy(path: &[u8]) -> bool {
    let pairs = path.iter().zip(&path[1..]);
    let is_odd =
        pairs.fold(false, |odd, (&a, &b)| odd | ((a == b'/') & ((b == b'/') | (b == b'.'))));
    !is_odd && !path.ends_with(b"/")
}

pub fn of_descriptor(fd: c_int, out: &mut Name) -> Option<()> {
    let mut link = ArrayVec::<u8, 32>::new();
    write!(link, "/proc/self/fd/{fd}\0").ok()?;
    // SAFETY: `link` is a C string, and readlink fills as much of `out` as it says.
    unsafe {
        let length = libc::readlink(link.as_ptr().cast(), out.as_mut_ptr().cast(), out.capacity());
        out.set_len(usize::try_from(length).ok()?);
    }
    out.starts_with(b"/").then_some(())
}

fn working_directory(out: &mut Name) -> Option<()> {
    // SAFETY: on success, getcwd leaves a C string in `out`.
    unsafe {
        let found = libc::getcwd(out.as_mut_ptr().cast(), out.capacity());
        (!found.is_null()).then(|| out.set_len(libc::strlen(found)))
    }
}
