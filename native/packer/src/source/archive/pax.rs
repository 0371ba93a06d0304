//! The records of a pax header, which override the fields of the tar header after it.

use std::io;

/// In the archive's order. The `tar` crate's parser cannot read a value with a newline in it.
#[derive(Default)]
pub struct Records(Vec<(Vec<u8>, Vec<u8>)>);

pub fn decimal(text: &[u8]) -> io::Result<u64> {
    let number = str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok());
    number.ok_or_else(|| io::Error::other("a pax header is damaged"))
}

impl Records {
    /// Adds records of the form "LENGTH KEY=VALUE\n", where the length counts all of it.
    pub fn parse(&mut self, mut text: &[u8]) -> io::Result<()> {
        let split = |text: &[u8], at| text.iter().position(|&byte| byte == at);
        let damaged = || io::Error::other("a pax header is damaged");
        while text.first().is_some_and(|&byte| byte != 0) {
            let space = split(text, b' ').ok_or_else(damaged)?;
            let record = text.split_off(..decimal(&text[..space])? as usize).ok_or_else(damaged)?;
            let body = record.get(space + 1..).and_then(|body| body.strip_suffix(b"\n"));
            let body = body.ok_or_else(damaged)?;
            let equals = split(body, b'=').ok_or_else(damaged)?;
            self.push(&body[..equals], &body[equals + 1..]);
        }
        Ok(())
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        self.0.push((key.into(), value.into()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values of all records that have one of `keys`.
    pub fn all(&self, keys: &[&str]) -> impl Iterator<Item = &[u8]> {
        let wanted = self.0.iter().filter(|(key, _)| keys.iter().any(|k| k.as_bytes() == key));
        wanted.map(|(_, value)| &value[..])
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        let (_, value) = self.0.iter().rfind(|(own, _)| own == key.as_bytes())?;
        Some(&value[..]).filter(|value| !value.is_empty())
    }

    /// Has the fraction of a second that a tar header lacks.
    pub fn mtime_ns(&self) -> Option<i64> {
        let text = str::from_utf8(self.get("mtime")?).ok()?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{seconds}{fraction:0<9.9}").parse().ok()
    }
}
