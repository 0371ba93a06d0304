//! An agent's own requests to its peers.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use stoker_format::peers::{Item, NOT_HELD, PATIENCE, Request, Token};

/// Far longer than a reader's: all nodes are busy at once, and a miss costs a shared read.
const STAGING_PATIENCE: Duration = Duration::from_secs(10);

/// The bytes of an item, as a peer passes them on.
pub struct Download {
    stream: TcpStream,
    left_in_frame: u32,
}

pub fn download(peer: SocketAddr, token: Token, item: Item) -> io::Result<Download> {
    let request = Request { token, item, offset: 0, length: 0, verb: Request::COPY };
    Ok(Download { stream: ask(peer, &request, STAGING_PATIENCE)?, left_in_frame: 0 })
}

pub fn answers(peer: SocketAddr, token: Token) -> bool {
    let request = Request { token, item: [0; 16], offset: 0, length: 0, verb: Request::READ };
    ask(peer, &request, PATIENCE / 4).and_then(|stream| read_length(&stream)).is_ok()
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.left_in_frame == 0 {
            crate::interrupt::check().map_err(|_| io::ErrorKind::ConnectionAborted)?;
            self.left_in_frame = read_length(&self.stream)?;
        }
        if self.left_in_frame == NOT_HELD {
            return Err(io::ErrorKind::NotFound.into());
        }
        let got = (&self.stream).take(self.left_in_frame.into()).read(out)?;
        self.left_in_frame -= got as u32;
        Ok(got)
    }
}

fn ask(peer: SocketAddr, request: &Request, patience: Duration) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&peer, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(bytemuck::bytes_of(request)).map(|()| stream)
}

fn read_length(mut stream: &TcpStream) -> io::Result<u32> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).map(|()| u32::from_le_bytes(length))
}
