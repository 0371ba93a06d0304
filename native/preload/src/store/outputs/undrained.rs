//! Reads a closed file from the other node that holds it.

use rustix::fd::OwnedFd;
use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags};
use stoker_protocol::client::{Question, Reply};
use stoker_protocol::frames::{MAX_REQUEST_BYTES, Request};
use stoker_protocol::outputs::Holder;

use super::link::OutputLink;
use crate::sys::private_fd::PrivateFd;
use crate::sys::text::own_link;
use crate::{Errno, Result};

pub struct UndrainedReader {
    pub link: &'static OutputLink,
    pub holder: Holder,
    /// It gets the contents, whatever becomes of the file's name.
    pub draft: PrivateFd,
}

impl UndrainedReader {
    /// `None` once the holder has let go of the file.
    pub fn read(&self, offset: u64, out: &mut [u8]) -> Option<()> {
        let (item, step) = (u128::from(self.holder.id).to_le_bytes(), MAX_REQUEST_BYTES as usize);
        (offset..).step_by(step).zip(out.chunks_mut(step)).try_for_each(|(at, piece)| {
            let question = Question::for_bytes(Request::READ_UNDRAINED, item, at, piece);
            self.link
                .request(self.holder.node, question, &mut Reply::Exactly(piece))
                .ok()?
                .then_some(())
        })
    }

    /// Waits until the file is drained.
    pub fn open_real(&self) -> Result<OwnedFd> {
        self.link.await_operation(self.holder.serial)?;
        let draft = own_link(self.draft.get().ok_or(Errno::BADF)?);
        let real = fs::open(&draft[..], OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        // This node last saw it empty.
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        let _ = fs::statx(&real, "", flags, StatxFlags::BASIC_STATS);
        Ok(real)
    }
}
