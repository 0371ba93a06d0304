//! This node's part in `--buffer`: it tells the coordinator (src/stoker/store/buffer) which files
//! the job has closed, and copies them when it is told to.

mod closes;
mod mirror;

use std::collections::HashMap;
use std::fs::{
    DirBuilder, File, Permissions, {self},
};
use std::io::{
    BufRead, BufReader, ErrorKind, Write, {self},
};
use std::net::TcpStream;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use serde::Deserialize;
use serde_json::{Value, json};
use stoker_packer::error::{as_path, show};
use stoker_protocol::buffer::{FILE_NAME, SIGNAL_BYTES, greeting};
use stoker_protocol::control::Coordinator;
use stoker_protocol::tuning::{BUFFER_HEADROOM_PART, PATIENT_TIMEOUT};

use self::closes::Closes;
use self::mirror::{Copying, Mirror};
use crate::disk::buffer_folder;
use crate::disk::free_space::{free_bytes, is_in_ram};
use crate::disk::home::Home;
use crate::disk::run_folder::map_for_good;
use crate::objects::store::Store;

#[derive(Deserialize)]
#[serde(tag = "order", rename_all = "lowercase")]
enum OutboxOrder {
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

pub struct Outbox {
    store: &'static Store,
    folder: PathBuf,
    signals: &'static [AtomicU64],
    /// `None` if this node cannot buffer.
    closes: Option<Closes>,
    /// The room that the job was given bounds the files, and not just the free space.
    is_bounded: bool,
    files: Mutex<HashMap<String, Arc<Mirror>>>,
    /// To a thread that closes them, since freeing a large file takes time.
    freeing: Sender<Arc<Mirror>>,
    coordinator: Mutex<TcpStream>,
}

impl Outbox {
    pub fn start(
        store: &'static Store,
        home: &Home,
        invitation: &Coordinator,
        has_capacity: bool,
    ) -> io::Result<&'static Self> {
        let folder = buffer_folder::path(&home.folder, &store.events.host);
        let stream = TcpStream::connect_timeout(&invitation.address, PATIENT_TIMEOUT / 2)?;
        stream.set_nodelay(true)?;
        DirBuilder::new().mode(0o700).create(&folder)?;
        let mut file =
            File::options().read(true).write(true).create_new(true).open(folder.join(FILE_NAME))?;
        // The mapping below keeps the lock for as long as the agent lives.
        let _ = file.lock();
        file.write_all(&[&[0; SIGNAL_BYTES], &invitation.token[..]].concat())?;
        let (freeing, released) = mpsc::channel();
        spawn(|| released.into_iter().for_each(drop));
        let buffer = &*Box::leak(Box::new(Self {
            store,
            freeing,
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
        buffer_folder::remove_if_drained(&self.folder);
    }

    /// What the node holds for the shared folder.
    pub fn backlog_bytes(&self) -> u64 {
        let files = self.files.lock().expect("a panic aborts");
        files.values().filter_map(|it| it.status().ok()).map(|it| it.len()).sum()
    }

    fn take(&'static self, line: &str) {
        let message = serde_json::from_str::<Value>(line).unwrap_or_default();
        let Ok(order) = OutboxOrder::deserialize(&message) else {
            let error = format!("the agent on {} got an unknown order", self.store.events.host);
            return self.send(&json!({ "ticket": message["ticket"], "error": error }));
        };
        let takes_long = matches!(order, OutboxOrder::Copy { .. } | OutboxOrder::Attach { .. });
        let answer = move || {
            let mut answer = self.obey(order).unwrap_or_else(|cause| json!({ "error": cause }));
            answer["ticket"] = message["ticket"].clone();
            self.send(&answer);
        };
        if takes_long { _ = spawn(answer) } else { answer() }
    }

    fn obey(&self, order: OutboxOrder) -> Result<Value, String> {
        match order {
            OutboxOrder::Adopt { name, mode } => return self.adopt(name, mode),
            OutboxOrder::Poll { names } => return self.poll(names),
            OutboxOrder::Attach { name, target } => self
                .file(&name)?
                .attach(as_path(&target))
                .map_err(|it| self.cannot_drain(&name, &it))?,
            OutboxOrder::Copy { name, target, how } => {
                let copied = self.file(&name)?.copy(as_path(&target), &how, &self.folder);
                copied.map_err(|error| self.cannot_drain(&name, &error))?
            }
            OutboxOrder::Release { name } => {
                let _ = fs::remove_file(self.folder.join(&name));
                let released = self.files.lock().expect("a panic aborts").remove(&name);
                self.closes.iter().for_each(|closes| closes.forget(&name));
                _ = released.map(|file| self.freeing.send(file));
            }
            OutboxOrder::Lookup { paths } => {
                paths.iter().for_each(|path| look_up_again(as_path(path)))
            }
            OutboxOrder::Alert => _ = self.signals[0].fetch_add(1, SeqCst),
            OutboxOrder::Finish => {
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
        let free = self.closes.as_ref().map_or(0, |_| free_bytes(&self.folder));
        let free = free - free / BUFFER_HEADROOM_PART;
        if !self.is_bounded {
            return free;
        }
        free.min(self.store.inventory.spare_bytes().saturating_sub(self.backlog_bytes()))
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

/// FUSE asks its server about a name that is to be created, and a link from another file system
/// then fails. NFS checks a folder's names when the folder is opened.
fn look_up_again(path: &Path) {
    let _ = path.parent().map(File::open);
    let _ = fs::hard_link("/proc/self", path);
    let _ = path.symlink_metadata();
}
