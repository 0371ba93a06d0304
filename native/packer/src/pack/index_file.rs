//! A pack's index as a file, of which only the header has been read.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bytemuck::Zeroable;
use serde_json::{Value, json};
use stoker_format::layout::{Header, INDEX_NAME, Section, hex};
use stoker_format::{IndexError, Partition};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Context, Error, Result, fail, show};
use crate::pack::settings::Settings;

pub struct IndexFile {
    pub path: PathBuf,
    pub handle: File,
    pub header: Header,
    pub packed_at: i64,
}

pub fn refuse(path: &Path, error: IndexError) -> Error {
    Error(format!("{} {error}", show(path)))
}

impl IndexFile {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(INDEX_NAME);
        if matches!(path.try_exists(), Ok(false)) || folder.is_file() {
            let state = if folder.exists() { "is not a pack" } else { "does not exist" };
            fail!("{} {state}. Check the path, or make it with `stoker pack`.", show(folder));
        }
        let handle = File::open(&path).cannot("read", &path)?;
        let status = handle.metadata().cannot("read", &path)?;
        let mut start = Vec::new();
        (&handle).take(size_of::<Header>() as u64).read_to_end(&mut start).cannot("read", &path)?;
        let header = Header::parse(&start, status.len()).map_err(|error| refuse(&path, error))?;
        Ok(Self { path, handle, header, packed_at: status.mtime() })
    }

    /// What can be said of the pack in constant time.
    pub fn describe(&self) -> Result<Value> {
        let section = |kind| self.small_section(kind).map_err(|error| refuse(&self.path, error));
        Ok(json!({
            "id": hex(&self.header.pack_id),
            "source": section(Section::SOURCE)?,
            "settings": Settings::from_json(&section(Section::SETTINGS)?),
            "packed_at": self.packed_at,
            "index_bytes": self.header.index_bytes,
        }))
    }

    pub fn is_environment(&self) -> bool {
        let settings = self.small_section(Section::SETTINGS).unwrap_or_default();
        Settings::from_json(&settings).is_some_and(|settings| settings.environment)
    }

    pub fn partitions(&self) -> Result<Vec<Partition>> {
        let bytes = self.small_section(Section::PARTITIONS);
        Ok(bytemuck::pod_collect_to_vec(&bytes.map_err(|error| refuse(&self.path, error))?))
    }

    /// Reads and checks one section. It is empty if the index has none of this kind.
    fn small_section(&self, kind: [u8; 8]) -> std::result::Result<Vec<u8>, IndexError> {
        let limit = self.header.index_bytes;
        let damaged = |_| IndexError::Damaged("section table");
        for number in 0..self.header.section_count as usize {
            let mut section = Section::zeroed();
            let at = size_of::<Header>() + number * size_of::<Section>();
            let row = bytemuck::bytes_of_mut(&mut section);
            self.handle.read_exact_at(row, at as u64).map_err(damaged)?;
            if section.kind == kind {
                let mut bytes = vec![0; section.length.min(limit) as usize];
                self.handle.read_exact_at(&mut bytes, section.offset).map_err(damaged)?;
                let intact = xxh3_64(&bytes) == section.checksum;
                return intact.then_some(bytes).ok_or(IndexError::Damaged("checksum"));
            }
        }
        Ok(Vec::new())
    }
}
