//! Recognises the file formats that programs usually read with `mmap`, which `auto` leaves raw.

use std::path::Path;

use stoker_format::layout::BLOCK_BYTES;

/// How much of a file's start [`is_usually_mapped`] needs.
pub const SIGNATURE_BYTES: usize = 32;
/// Smaller files are judged by name alone, since a look inside costs one more open.
const LEAST_BYTES_TO_INSPECT: u64 = 4 << 20;

const WEIGHTS: &[&str] =
    &["safetensors", "pt", "pth", "ckpt", "distcp", "gguf", "ggml", "tflite", "onnx"];
const EXTENSIONS: &[&[&str]] = &[
    // Tables and databases.
    &["arrow", "arrows", "feather", "ipc", "mdb", "lmdb", "sqlite", "sqlite3", "beton"],
    // Arrays.
    &["npy", "memmap", "mmap", "h5", "hdf5", "hdf", "nc", "fits"],
    // Tokens, and the indices of tokens and of vectors.
    &["bin", "idx", "tokens", "faiss", "ann"],
    WEIGHTS,
];

/// A file of one block never counts, because it is not aligned for mapping. `read_start` is for
/// files without a telling name, such as the blobs in Hugging Face's cache.
pub fn is_usually_mapped(
    path: &Path,
    file_bytes: u64,
    read_start: impl FnOnce() -> Option<[u8; SIGNATURE_BYTES]>,
) -> bool {
    let mut known = EXTENSIONS.iter().copied().flatten();
    file_bytes > BLOCK_BYTES
        && (path.extension().is_some_and(|own| known.any(|known| own.eq_ignore_ascii_case(known)))
            || file_bytes > LEAST_BYTES_TO_INSPECT && read_start().is_some_and(has_signature))
}

/// Weights are read whole. The nameless blobs of Hugging Face's cache are told by their start.
pub fn is_weights(path: &Path, read_start: impl FnOnce() -> Option<[u8; SIGNATURE_BYTES]>) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.rsplit_once('.') {
        Some((stem, "bin")) => stem.contains("model") || stem.contains("weight"),
        Some((_, extension)) => WEIGHTS.contains(&extension),
        None => read_start().is_some_and(|start| {
            is_safetensors(start) || start.starts_with(b"GGUF") || start.starts_with(b"PK\x03\x04")
        }),
    }
}

fn is_safetensors(start: [u8; SIGNATURE_BYTES]) -> bool {
    start[4..].starts_with(b"\0\0\0\0{\"")
}

fn has_signature(start: [u8; SIGNATURE_BYTES]) -> bool {
    let prefixes: [&[u8]; 5] = [b"\x93NUMPY", b"ARROW1", b"\x89HDF\r\n", b"GGUF", b"SQLite format"];
    let is_arrow_stream = start.starts_with(&[0xff; 4]) && start[7..12] == [0, 0x10, 0, 0, 0];
    let is_lmdb = start[16..].starts_with(&0xbeef_c0de_u32.to_le_bytes());
    prefixes.iter().any(|prefix| start.starts_with(prefix))
        || is_safetensors(start)
        || is_arrow_stream
        || is_lmdb
}
