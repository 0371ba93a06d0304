//! The options that a pack was made with, which its index records as JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};
use stoker_format::Index;
use stoker_protocol::datasets::exclusions::Exclusions;

use crate::error::Error;

const FORMAT_VERSION: u32 = 1;

/// What a repack must match to reuse files, and what a comparison with the source must leave out.
#[derive(Clone, Serialize, Deserialize, clap::Args)]
pub struct Settings {
    #[arg(skip = FORMAT_VERSION)]
    format_version: u32,
    #[arg(long)]
    pub codec: String,
    #[arg(long)]
    pub partition_bytes: u64,
    #[arg(long)]
    #[serde(serialize_with = "as_text")]
    pub broadcast: Vec<PathBuf>,
    #[arg(long)]
    pub exclude: Vec<String>,
    /// Whether the source was a Python environment. It is found out, and is no option.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub environment: bool,
}

impl Settings {
    /// Of a pack that broadcasts and excludes nothing.
    pub fn plain(codec: &str, partition_bytes: u64, environment: bool) -> Self {
        let (format_version, codec, broadcast, exclude) =
            (FORMAT_VERSION, codec.into(), vec![], vec![]);
        Self { format_version, codec, partition_bytes, broadcast, exclude, environment }
    }

    /// `None` for a pack from a release that recorded none, or recorded them in a later form.
    pub fn of(index: &Index) -> Option<Self> {
        Self::from_json(index.settings)
    }

    pub fn is_environment(index: &Index) -> bool {
        Self::of(index).is_some_and(|settings| settings.environment)
    }

    /// Those that a pack was made with.
    pub fn exclusions(index: &Index) -> Result<Exclusions, Error> {
        Exclusions::parse(&Self::of(index).map(|it| it.exclude).unwrap_or_default()).map_err(Error)
    }

    pub fn from_json(json: &[u8]) -> Option<Self> {
        let settings: Self = serde_json::from_slice(json).ok()?;
        (settings.format_version == FORMAT_VERSION).then_some(settings)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are strings and numbers")
    }
}

/// JSON cannot hold a name that is not UTF-8. These are only shown, so a near spelling will do.
fn as_text<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}
