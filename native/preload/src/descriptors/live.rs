//! Descriptors on the files and folders of a dataset.
//!
//! Most get a placeholder, so that opening them costs the file system nothing. The real file takes its
//! place as soon as a call needs more than the bytes and the status, and the library goes on serving
//! those. It stops when the file may have changed, and the kernel answers from then on.

use std::sync::atomic::Ordering::Relaxed;

use rustix::fd::{IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use stoker_protocol::client::is_transient;
use stoker_protocol::counters::Counter;
use stoker_protocol::datasets::is_code;
use stoker_protocol::datasets::state::CheckTime;
use stoker_protocol::datasets::status::Status;
use stoker_protocol::tuning::SMALL_FILE_BYTES;

use super::file::{OpenFile, Target};
use super::{asynchronous, handover, locks, table};
use crate::store::datasets::Dataset;
use crate::store::datasets::file::{LargeFileReader, LiveContents, LiveFile};
use crate::store::datasets::link::DatasetLink;
use crate::store::datasets::names::{Known, Sighting};
use crate::store::datasets::small_file::{CacheLookup, is_small};
use crate::store::outputs::undrained::UndrainedReader;
use crate::store::status;
use crate::sys::text::{PathBuffer, is_within, own_link, read_link};
use crate::sys::{borrow, process, tags};
use crate::{Errno, Result};

/// Any other flag leaves the file to the kernel. The last is O_LARGEFILE, which libc may call 0.
pub const PLAIN_FLAGS: i32 = libc::O_CLOEXEC
    | libc::O_NOCTTY
    | libc::O_NONBLOCK
    | libc::O_NOFOLLOW
    | OFlags::LARGEFILE.bits() as i32;

/// For a file of the pack that is at hand, and that the kernel need not open.
#[inline]
pub fn open_packed(
    dataset: &'static Dataset,
    sighting: Sighting,
    flags: i32,
) -> Option<Result<RawFd>> {
    let (facts, node) = (&sighting.record.facts, dataset.packed(&sighting.record.facts)?);
    // A large file that is no sample holds weights or the like, which may be read past libc.
    let is_light = facts.status.size <= SMALL_FILE_BYTES || sighting.record.follows_folder();
    let is_served = facts.status.kind().is_file() && is_light && !locks::may_hold(&facts.status);
    (is_served && !process::in_vfork_child()).then(|| {
        let fd = table::open(Target::Live(LiveFile::packed(dataset, node, sighting)), flags)?;
        finish(fd, flags, || is_code(node.pack.index.name(node.entry())))
    })
}

/// `absolute` may end in a slash. `None` leaves the open to the caller, and so does a file that is
/// missing unless that `is_final`.
pub fn open(
    dataset: &'static Dataset,
    absolute: &[u8],
    flags: i32,
    is_final: bool,
) -> Result<Option<RawFd>> {
    let (path, follows) = (dataset.relative(absolute), flags & libc::O_NOFOLLOW == 0);
    let wants_folder = flags & libc::O_DIRECTORY != 0 || absolute.ends_with(b"/");
    let is_unusual = flags & !(PLAIN_FLAGS | libc::O_DIRECTORY | libc::O_DIRECT) != 0;
    if is_unusual || process::in_vfork_child() {
        return Ok(None);
    }
    let placeholder = |file: LiveFile| match locks::may_hold(file.status()) {
        true => Ok(None),
        false => finish(table::open(Target::Live(file), flags)?, flags, || is_code(path)).map(Some),
    };
    let known = match dataset.mount.is_some() || dataset.is_environment || wants_folder || !follows
    {
        true => Some(dataset.look_up(path, follows)),
        false => dataset.known(path, follows),
    };
    let status = known.and_then(Known::facts).map(|facts| &facts.status);
    match known {
        Some(Known::Missing) if dataset.trusts_absence(path, true) => return Err(Errno::NOENT),
        Some(Known::Present(it)) if it.record.facts.status.kind().is_dir() => {
            let status = it.record.facts.status;
            if status::may_read(&status) && flags & libc::O_DIRECT == 0 {
                return placeholder(LiveFile::new(
                    dataset,
                    path,
                    status,
                    it.checked,
                    LiveContents::Folder,
                ));
            }
        }
        _ if wants_folder => {}
        Some(Known::Present(it)) => {
            if let Some(opened) = open_packed(dataset, it, flags) {
                return opened.map(Some);
            }
        }
        _ => {}
    }
    let may_be_small = !wants_folder && known.is_none_or(|_| status.is_some_and(is_small));
    let checked = dataset.link().map_or(CheckTime(0), |link| link.state.horizon().now);
    let first_hand = match if may_be_small {
        dataset.find_small(path, status)
    } else {
        CacheLookup::NotServed
    } {
        CacheLookup::Served(file) => {
            count_unpacked(dataset, path, file.status().size);
            return placeholder(file);
        }
        CacheLookup::FirstHand(start) => Some(start).filter(|_| flags & libc::O_DIRECT == 0),
        CacheLookup::NotServed => None,
    };
    let real = match fs::open(absolute, OFlags::from_bits_retain(flags as u32), Mode::empty()) {
        Ok(real) => real,
        Err(error) if is_final && !is_transient(error) => return Err(error),
        Err(_) => return Ok(None),
    };
    let (status, fd) = (fs::fstat(&real).map(Status::from), into_program_fd(real));
    let packed = |status: &Status| match known? {
        Known::Present(it) if it.record.facts.status.identity() == status.identity() => {
            Some(LiveFile::packed(dataset, dataset.packed(&it.record.facts)?, it))
        }
        _ => None,
    };
    let describe = |status: Status| match status.kind() {
        FileType::Directory => {
            let is_filtered = dataset.mount.is_some_and(|mount| mount.changes_listings());
            is_filtered
                .then(|| LiveFile::new(dataset, path, status, CheckTime(0), LiveContents::Folder))
        }
        FileType::RegularFile if status.size > 0 => packed(&status).or_else(|| {
            let read =
                |start| dataset.read_first_hand(path, (borrow(fd), status), (start, checked));
            unpacked_file(dataset, absolute, status, checked, || first_hand.and_then(read))
        }),
        _ => None,
    };
    match status.ok().filter(|_| fd < tags::LIMIT).and_then(describe) {
        Some(file) => adopt(fd, file, flags),
        None => return Ok(Some(fd)),
    }
    finish(fd, flags, || is_code(path)).map(Some)
}

/// For a buffered folder's file that the program has really opened, if other nodes may read it too.
pub fn cache_large(
    dataset: &'static Dataset,
    fd: RawFd,
    status: Status,
    flags: i32,
) -> Result<RawFd> {
    let is_plain = flags & !PLAIN_FLAGS == 0 && fd < tags::LIMIT && !process::in_vfork_child();
    let is_cached = |link: &DatasetLink| link.owners.len() > 1 && link.state.admits(&status);
    let mut absolute = PathBuffer::new();
    if let Some((link, horizon)) = dataset.horizon().filter(|it| is_plain && is_cached(it.0))
        && read_link(&own_link(fd), &mut absolute).is_ok()
        && is_within(&absolute, &dataset.real)
    {
        let contents = LiveContents::Large(LargeFileReader::new(link, &absolute, &status));
        adopt(
            fd,
            LiveFile::new(dataset, dataset.relative(&absolute), status, horizon.now, contents),
            flags,
        );
        return finish(fd, flags, || false);
    }
    Ok(fd)
}

/// For a buffered folder's file that another node holds.
pub fn open_undrained(
    dataset: &'static Dataset,
    status: Status,
    reader: UndrainedReader,
    flags: i32,
) -> Result<RawFd> {
    let file =
        LiveFile::new(dataset, b"", status, CheckTime(u64::MAX), LiveContents::Undrained(reader));
    finish(table::open(Target::Live(file), flags)?, flags, || false)
}

/// For one that the program has really opened. `None` if it is left to the kernel.
fn unpacked_file(
    dataset: &'static Dataset,
    absolute: &[u8],
    status: Status,
    checked: CheckTime,
    read_first_hand: impl FnOnce() -> Option<LiveFile>,
) -> Option<LiveFile> {
    let link = dataset.link()?;
    count_unpacked(dataset, dataset.relative(absolute), status.size);
    let reason =
        if link.state.admits(&status) { Counter::NoRoomBytes } else { Counter::ChangedBytes };
    let file = match reason == Counter::NoRoomBytes && !link.owners.is_empty() {
        true if status.size > SMALL_FILE_BYTES => {
            let contents = LiveContents::Large(LargeFileReader::new(link, absolute, &status));
            Some(LiveFile::new(dataset, dataset.relative(absolute), status, checked, contents))
        }
        true => read_first_hand(),
        false => None,
    };
    if file.is_none() {
        link.count_bypass(reason, status.size);
    }
    file
}

/// A source's file, for a program that opens it for writing in order to lock it. Nothing can be
/// written, since the kernel has it open only for reading.
pub fn open_for_locking(
    dataset: &'static Dataset,
    path: &[u8],
    real: OwnedFd,
    flags: i32,
) -> Result<RawFd> {
    let status = fs::fstat(&real)?.into();
    table::set_close_on_exec(rustix::fd::AsRawFd::as_raw_fd(&real), flags & libc::O_CLOEXEC != 0)?;
    let fd = into_program_fd(real);
    if fd < tags::LIMIT && !process::in_vfork_child() {
        adopt(fd, LiveFile::new(dataset, path, status, CheckTime(0), LiveContents::Unread), flags);
    }
    Ok(fd)
}

pub fn into_program_fd(real: OwnedFd) -> RawFd {
    let fd = real.into_raw_fd();
    table::forget(fd, fd);
    fd
}

fn adopt(fd: RawFd, file: LiveFile, flags: i32) {
    file.is_real.store(true, Relaxed);
    table::adopt(fd, Target::Live(file), flags);
}

#[inline]
fn finish(fd: RawFd, flags: i32, is_code: impl FnOnce() -> bool) -> Result<RawFd> {
    handover::if_standard(fd).inspect(|&fd| asynchronous::after_open(fd, flags, is_code))
}

/// A repack would not take in what lies behind a link that the pack has kept, such as a venv's Python.
fn count_unpacked(dataset: &Dataset, path: &[u8], bytes: u64) {
    let is_kept_link = || {
        dataset
            .at_hand(path)
            .is_some_and(|it| it.record.facts.is_link() && it.record.facts.entry().is_some())
    };
    if let Some(link) = dataset.mount.and(dataset.link()).filter(|_| !is_kept_link()) {
        link.counters.add(Counter::UnpackedReads, 1);
        link.counters.add(Counter::UnpackedBytes, bytes);
    }
}

/// The path of the folder that the placeholder `fd` stands for.
pub fn placeholder_path(fd: RawFd) -> Option<Vec<u8>> {
    let file = table::file(fd)?.ok()?;
    let folder =
        file.live().filter(|it| it.status().kind().is_dir() && is_served(fd, it) == Ok(true))?;
    (!folder.is_real.load(Relaxed)).then(|| folder.dataset.absolute(&folder.path()))
}

/// False once the kernel is to answer for `fd`, which then leads to the real file.
#[inline]
pub fn is_served(fd: RawFd, file: &LiveFile) -> Result<bool> {
    if file.holds() { Ok(true) } else { is_served_still(fd, file) }
}

#[cold]
fn is_served_still(fd: RawFd, file: &LiveFile) -> Result<bool> {
    let real =
        || file.is_real.load(Relaxed).then(|| fs::fstat(borrow(fd)).ok().map(Status::from))?;
    if file.is_given_up() || process::in_vfork_child() || file.holds_still(real) {
        return Ok(!file.is_given_up());
    }
    give_up(fd, file).map(|is_given_up| !is_given_up)
}

/// Leaves the file to the kernel, unless the real one can no longer be found.
pub fn give_up(fd: RawFd, file: &LiveFile) -> Result<bool> {
    let is_real = handover::put_real_behind(fd)?;
    if is_real {
        file.give_up()
    } else {
        file.note_orphaned()
    }
    Ok(is_real)
}

/// `None` leaves the call to the kernel, here and below.
#[inline]
pub fn read(fd: RawFd, file: &OpenFile, live: &LiveFile, out: &mut [u8]) -> Result<Option<usize>> {
    file.check_readable()?;
    if !is_served(fd, live)? {
        return Ok(None);
    }
    match file.read(out) {
        Some(got) => or_real(fd, live, got),
        None => read_at_kernels_offset(fd, file, live, out),
    }
}

#[inline]
pub fn read_at(
    fd: RawFd,
    file: &OpenFile,
    live: &LiveFile,
    offset: u64,
    out: &mut [u8],
) -> Result<Option<usize>> {
    file.check_readable()?;
    if offset.checked_add(out.len() as u64).is_none_or(|end| end > i64::MAX as u64) {
        return Err(Errno::INVAL);
    }
    let is_copy = |file: &OpenFile| file.position.is_in_kernel() && !live.is_real.load(Relaxed);
    if !is_served(fd, live)? || is_copy(file) {
        return Ok(None);
    }
    or_real(fd, live, file.read_at(offset, out))
}

fn read_at_kernels_offset(
    fd: RawFd,
    file: &OpenFile,
    live: &LiveFile,
    out: &mut [u8],
) -> Result<Option<usize>> {
    if !live.is_real.load(Relaxed) {
        return Ok(None);
    }
    // One step takes the bytes, as it must for threads and children that share the offset.
    let wanted = (out.len() as u64).min(live.status().size).min(i32::MAX as u64) as i64;
    let offset = fs::seek(borrow(fd), SeekFrom::Current(wanted))? - wanted as u64;
    let got = or_real(fd, live, file.read_at(offset, &mut out[..wanted as usize]));
    let unused = wanted - got.ok().flatten().unwrap_or(0) as i64;
    if unused > 0 {
        fs::seek(borrow(fd), SeekFrom::Current(-unused))?;
    }
    got
}

/// Where a damaged pack or a lost copy fails a read, the real file has the bytes.
#[inline]
fn or_real(fd: RawFd, live: &LiveFile, got: Result<usize>) -> Result<Option<usize>> {
    match got {
        Ok(got) => Ok(Some(got)),
        Err(Errno::AGAIN) if live.is_real.load(Relaxed) => Ok(None),
        Err(error) if !give_up(fd, live)? => Err(error),
        Err(_) if live.undrained().is_some() => Ok(None),
        Err(_) => {
            live.dataset
                .link()
                .inspect(|it| it.count_bypass(Counter::NoRoomBytes, live.status().size));
            Ok(None)
        }
    }
}

/// Before this process changes `inode`, or with `None` any path: its descriptors on the file must
/// go on following it, also once it has another name or none.
pub fn open_for_real(inode: Option<u64>) {
    for (fd, slot) in table::open_slots().filter(|_| !process::in_vfork_child()) {
        if slot.file.live().is_some_and(|it| inode.is_none_or(|inode| it.status().inode == inode)) {
            let _ = handover::put_real_behind(fd);
        }
    }
}
