//! Gives sbatch and salloc the environment that they would have had without Stoker.
//!
//! They hand their environment to a new job, which must not depend on the run that submitted it.
//! Each Stoker command that starts another notes its changes as one more layer of variables
//! (src/stoker/cluster/slurm/submission.py), and this undoes the layers.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;

type Variables = BTreeMap<Vec<u8>, Vec<u8>>;

const SUBMITTERS: [&[u8]; 2] = [b"sbatch", b"salloc"];
const LAYERS: &[u8] = b"STOKER_LAYERS";
/// A number follows each. These are not noted, since the store passes them on by itself.
const NUMBERED: [&str; 5] =
    ["STOKER_MOUNT_", "STOKER_CACHE_", "STOKER_BUFFER_", "STOKER_SET_", "STOKER_WAS_"];
/// Variables to which the job may have added items of its own, with their separators.
const LISTS: [(&str, &[u8]); 9] = [
    ("LD_PRELOAD", b": "),
    ("LD_LIBRARY_PATH", b":"),
    ("PATH", b":"),
    ("PYTHONPATH", b":"),
    ("APPTAINER_BIND", b","),
    ("SINGULARITY_BIND", b","),
    ("STOKER_BIND", b","),
    ("SLURM_EXPORT_ENV", b","),
    ("SRUN_EXPORT_ENV", b","),
];
/// How Stoker's own items end. A job may have copied them to an environment that lacks the notes.
const OWN_ITEMS: [(&str, &[&str]); 4] = [
    ("LD_PRELOAD", &["libstoker.so", "libstoker-recorder.so"]),
    ("LD_LIBRARY_PATH", &["/stoker/native"]),
    ("PATH", &["/stoker/cluster/slurm/submitters"]),
    ("PYTHONPATH", &["/stoker/runtime/inprocess", "/stoker/runtime/inprocess/python-startup"]),
];

unsafe extern "C" {
    static mut environ: *const *const c_char;
    static program_invocation_short_name: *const c_char;
}

/// Whether this process is sbatch or salloc. Behind a site's wrapper it may be `sbatch.real`.
pub fn is_submitter() -> bool {
    SUBMITTERS.contains(&program_name())
}

/// Up to the first character that is no letter or digit.
pub fn program_name() -> &'static [u8] {
    // SAFETY: glibc points it at a C string, together with `environ`.
    let name = unsafe { CStr::from_ptr(program_invocation_short_name) }.to_bytes();
    name.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default()
}

/// Replaces this process's environment.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn leave_run() {
    let mut variables =
        std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec())).collect();
    undo(&mut variables);
    let texts =
        variables.into_iter().flat_map(|(name, value)| CString::new([name, value].join(&b'=')));
    let array = texts.map(|text| text.into_raw().cast_const()).chain([std::ptr::null()]);
    // SAFETY: as the caller promises. The array ends with null, and is never freed.
    unsafe { environ = Vec::from_iter(array).leak().as_ptr() };
}

fn undo(variables: &mut Variables) {
    let count =
        variables.remove(LAYERS).and_then(|text| String::from_utf8(text).ok()?.parse().ok());
    for layer in (0..count.unwrap_or(0u8)).rev() {
        let (set, was) = (notes(variables, "SET", layer), notes(variables, "WAS", layer));
        for name in set.keys().chain(was.keys().filter(|name| !set.contains_key(*name))) {
            undo_change(variables, name, was.get(name), set.get(name));
        }
    }
    for (name, ends) in OWN_ITEMS {
        let is_own = |item: &[u8]| ends.iter().any(|end| item.ends_with(end.as_bytes()));
        remove_items(variables, name.as_bytes(), is_own);
    }
    // These are the CPUs of the step that submits. The new job's srun would fail to bind to them.
    if variables.contains_key(&b"SLURM_CPU_BIND_LIST"[..]) {
        variables.retain(|name, _| !name.starts_with(b"SLURM_CPU_BIND"));
    }
    variables.retain(|name, _| {
        let mut rests = NUMBERED.iter().filter_map(|prefix| name.strip_prefix(prefix.as_bytes()));
        !rests.any(|rest| rest.first().is_some_and(u8::is_ascii_digit))
    });
}

fn notes(variables: &Variables, kind: &str, layer: u8) -> Variables {
    let prefix = format!("STOKER_{kind}_{layer}_");
    let noted = variables.iter().filter_map(|(name, value)| {
        Some((name.strip_prefix(prefix.as_bytes())?.to_vec(), value.clone()))
    });
    noted.collect()
}

/// What the job has set since stays, less the items that Stoker added to a list.
fn undo_change(
    variables: &mut Variables,
    name: &[u8],
    was: Option<&Vec<u8>>,
    set: Option<&Vec<u8>>,
) {
    if variables.get(name) != set {
        let has = |list: Option<&Vec<u8>>, item: &[u8]| {
            list.is_some_and(|list| items(name, list).any(|it| it == item))
        };
        remove_items(variables, name, |item| has(set, item) && !has(was, item));
    } else if let Some(was) = was {
        variables.insert(name.into(), was.clone());
    } else {
        variables.remove(name);
    }
}

/// Leaves alone a variable that is no list.
fn remove_items(variables: &mut Variables, name: &[u8], is_stokers: impl Fn(&[u8]) -> bool) {
    let (Some(list), Some(separator)) = (variables.get(name), separators(name).first()) else {
        return;
    };
    if items(name, list).any(&is_stokers) {
        match Vec::from_iter(items(name, list).filter(|item| !is_stokers(item))).join(separator) {
            kept if kept.is_empty() => variables.remove(name),
            kept => variables.insert(name.into(), kept),
        };
    }
}

fn items<'a>(name: &[u8], list: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let separators = separators(name);
    list.split(move |byte| separators.contains(byte))
}

fn separators(name: &[u8]) -> &'static [u8] {
    LISTS.iter().find(|list| list.0.as_bytes() == name).map_or(b"", |list| list.1)
}
