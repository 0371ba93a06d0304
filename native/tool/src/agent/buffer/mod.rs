//! This node's part in `--buffer`: it tells the coordinator (src/stoker/store/buffer) which files
//! the job has closed, and copies them when it is told to.
//!
//! The files lie beside the run's folder, so that no clean-up removes one that is not drained.

mod closes;
mod mirror;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use serde::Deserialize;
use serde_json::{Value, json};
use stoker_staging::buffer::{FILE_NAME, SIGNAL_BYTES, greeting};
use stoker_staging::protocol::Token;

use self::closes::Closes;
use self::mirror::{Copying, Mirror};
use super::free_space::{free_bytes, is_in_ram};
use super::home::Home;
use super::run_folder::{is_own_folder, map_for_good};
use super::store::Store;
use crate::error::{as_path, show};

#[derive(Deserialize)]
pub struct Invitation {
    address: SocketAddr,
    token: Token,
}

#[derive(Deserialize)]
#[serde(tag = "order", rename_all = "lowercase")]
enum Order {
    /// The job has just created this file, unless that failed.
    Adopt {
        name: String,
        mode: Option<u32>,
    },
    Poll {
        names: Vec<String>,
    },
    /// Empties an existing file, to take the contents from now on.
    Attach {
        name: String,
        target: Vec<u8>,
    },
    Copy {
        name: String,
        target: Vec<u8>,
        #[serde(flatten)]
        how: Copying,
    },
    Release {
        name: String,
    },
    /// The drain has changed these, so this node's cache of their names is not to be trusted.
    Lookup {
        paths: Vec<Vec<u8>>,
    },
    /// Makes every writer ask where to write.
    Alert,
    Finish,
}

pub struct Buffer {
    store: &'static Store,
    folder: PathBuf,
    signals: &'static [AtomicU64],
    /// `None` if this node cannot buffer.
    closes: Option<Closes>,
    /// The room that the job was given bounds the files, and not just the free space.
    is_bounded: bool,
    files: Mutex<HashMap<String, Arc<Mirror>>>,
    coordinator: Mutex<TcpStream>,
}

impl Buffer {
    pub fn start(
        store: &'static Store,
        home: &Home,
        invitation: &Invitation,
        has_capacity: bool,
    ) -> io::Result<&'static Self> {
        let mut folder = home.folder.prefix.clone().into_os_string();
        folder.push(format!("buffer-{}", store.events.host));
        let folder = PathBuf::from(folder);
        let stream =
            TcpStream::connect_timeout(&invitation.address, std::time::Duration::from_secs(5))?;
        stream.set_nodelay(true)?;
        DirBuilder::new().mode(0o700).create(&folder)?;
        let mut file =
            File::options().read(true).write(true).create_new(true).open(folder.join(FILE_NAME))?;
        // The mapping below keeps the lock for as long as the agent lives.
        let _ = file.lock();
        file.write_all(&[&[0; SIGNAL_BYTES], &invitation.token[..]].concat())?;
        let buffer = &*Box::leak(Box::new(Self {
            store,
            // SAFETY: the signals are `AtomicU64`.
            signals: unsafe { map_for_good(&file, SIGNAL_BYTES)? },
            closes: home.stages.then(|| Closes::watch(&folder, store)).flatten(),
            is_bounded: has_capacity || is_in_ram(&folder),
            files: Mutex::default(),
            coordinator: stream.try_clone()?.into(),
            folder,
        }));
        let hello = json!({
            "host": store.events.host,
            "folder": buffer.folder.as_os_str().as_encoded_bytes(),
            "room_bytes": buffer.room_bytes(),
        });
        (&stream).write_all(&greeting(&invitation.token, hello.to_string().as_bytes()))?;
        spawn(move || {
            BufReader::new(stream).lines().map_while(Result::ok).for_each(|it| buffer.take(&it))
        });
        if let Some(closes) = &buffer.closes {
            spawn(move || closes.report(|| buffer.send(&json!({}))));
        }
        Ok(buffer)
    }

    pub fn leave(&self) {
        remove_if_drained(&self.folder);
    }

    fn take(&'static self, line: &str) {
        let Ok(message) = serde_json::from_str::<Value>(line) else { return };
        let Ok(order) = Order::deserialize(&message) else { return };
        let takes_long = matches!(order, Order::Copy { .. } | Order::Attach { .. });
        let answer = move || {
            let mut answer = self.obey(order).unwrap_or_else(|cause| json!({ "error": cause }));
            answer["ticket"] = message["ticket"].clone();
            self.send(&answer);
        };
        if takes_long { _ = spawn(answer) } else { answer() }
    }

    fn obey(&self, order: Order) -> Result<Value, String> {
        match order {
            Order::Adopt { name, mode } => return self.adopt(name, mode),
            Order::Poll { names } => return self.poll(names),
            Order::Attach { name, target } => self
                .file(&name)?
                .attach(as_path(&target))
                .map_err(|it| self.cannot_drain(&name, &it))?,
            Order::Copy { name, target, how } => {
                let copied = self.file(&name)?.copy(as_path(&target), &how, &self.folder);
                copied.map_err(|error| self.cannot_drain(&name, &error))?
            }
            Order::Release { name } => {
                let _ = fs::remove_file(self.folder.join(&name));
                let released = self.files.lock().expect("a panic aborts").remove(&name);
                self.closes.iter().for_each(|closes| closes.forget(&name));
                // Freeing a large file takes time.
                spawn(move || drop(released));
            }
            Order::Lookup { paths } => paths.iter().for_each(|path| look_up_again(as_path(path))),
            Order::Alert => _ = self.signals[0].fetch_add(1, SeqCst),
            Order::Finish => {
                let is_drained = self.files.lock().expect("a panic aborts").is_empty();
                self.signals[1].store(is_drained.into(), SeqCst);
            }
        }
        Ok(json!({}))
    }

    fn adopt(&self, name: String, mode: Option<u32>) -> Result<Value, String> {
        let path = self.folder.join(&name);
        let adopt = || {
            let given = fs::metadata(&path)?.mode();
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            let file = File::open(&path)?;
            file.set_permissions(Permissions::from_mode(mode.unwrap_or(given)))?;
            io::Result::Ok(Arc::new(Mirror::new(file)))
        };
        match adopt() {
            Ok(file) => _ = self.files.lock().expect("a panic aborts").insert(name.clone(), file),
            Err(error) if error.kind() == ErrorKind::NotFound => return self.poll(Vec::new()),
            Err(error) => return Err(self.cannot_drain(&name, &error)),
        }
        self.poll(vec![name])
    }

    /// Lists the files in the order of their closes.
    fn poll(&self, names: Vec<String>) -> Result<Value, String> {
        let mut found = Vec::new();
        for name in names {
            let file = self.file(&name)?;
            let is_closed = closes::has_no_writer(&file.source);
            let status = file.status().map_err(|error| self.cannot_drain(&name, &error))?;
            let mtime_ns = status.mtime() * 1_000_000_000 + status.mtime_nsec();
            let fields = json!({ "name": name, "is_closed": is_closed, "size": status.len(),
                "mode": status.mode(), "mtime_ns": mtime_ns });
            found.push((name, fields));
        }
        self.closes.iter().for_each(|closes| closes.sort(&mut found));
        let files = Vec::from_iter(found.into_iter().map(|(_, fields)| fields));
        Ok(json!({ "files": files, "room_bytes": self.room_bytes() }))
    }

    fn room_bytes(&self) -> u64 {
        let free = self.closes.as_ref().map_or(0, |_| free_bytes(&self.folder) / 10 * 9);
        if !self.is_bounded {
            return free;
        }
        let files = self.files.lock().expect("a panic aborts");
        let used: u64 = files.values().filter_map(|it| it.status().ok()).map(|it| it.len()).sum();
        free.min(self.store.inventory.spare_bytes().saturating_sub(used))
    }

    fn file(&self, name: &str) -> Result<Arc<Mirror>, String> {
        let file = self.files.lock().expect("a panic aborts").get(name).cloned();
        file.ok_or_else(|| self.cannot_drain(name, &ErrorKind::NotFound.into()))
    }

    fn cannot_drain(&self, name: &str, error: &io::Error) -> String {
        let (cause, host) = (error.to_string(), &self.store.events.host);
        let cause = cause.split(" (os error").next().unwrap_or_default();
        format!("cannot drain {} on {host}: {cause}", show(self.folder.join(name)))
    }

    fn send(&self, message: &Value) {
        let mut coordinator = self.coordinator.lock().expect("a panic aborts");
        let _ = coordinator.write_all(format!("{message}\n").as_bytes());
    }
}

/// Files that were not drained stay, and so does what makes late writers fail.
fn remove_if_drained(folder: &Path) {
    if fs::read_dir(folder).is_ok_and(|entries| entries.count() <= 1) {
        let _ = fs::remove_dir_all(folder);
    }
}

/// Removes the folders of killed runs that had nothing left to drain.
pub fn reclaim(local: &Path, host: &str) {
    let suffix = format!("-buffer-{host}");
    for entry in fs::read_dir(local).into_iter().flatten().flatten() {
        let (name, folder) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
        let is_ours =
            name.starts_with("stoker-") && name.ends_with(&suffix) && is_own_folder(&folder);
        // An agent locks the file before it writes to it.
        let is_dead =
            |file: File| file.metadata().is_ok_and(|it| it.len() > 0) && file.try_lock().is_ok();
        if is_ours && File::open(folder.join(FILE_NAME)).is_ok_and(is_dead) {
            remove_if_drained(&folder);
        }
    }
}

/// FUSE asks its server about a name that is to be created, and a link from another file system
/// then fails. NFS checks a folder's names when the folder is opened.
fn look_up_again(path: &Path) {
    let _ = path.parent().map(File::open);
    let _ = fs::hard_link("/proc/self", path);
    let _ = path.symlink_metadata();
}
