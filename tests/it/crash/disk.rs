//! Follows what is in some folders, and what of that has been synced.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

type Inode = (u64, u64);

#[derive(Clone)]
enum Node {
    File(Rc<[u8]>),
    Folder(Vec<(OsString, Inode)>),
}

pub struct Disk {
    roots: Vec<(PathBuf, Inode)>,
    now: HashMap<Inode, Node>,
    durable: HashMap<Inode, Node>,
    /// Held open, so that no inode's number is used again.
    pins: HashMap<Inode, File>,
}

/// Every file's bytes, and every folder as `None`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Image(BTreeMap<PathBuf, Option<Rc<[u8]>>>);

fn inode(path: &Path) -> Inode {
    let metadata = path.metadata().unwrap();
    (metadata.dev(), metadata.ino())
}

impl Disk {
    pub fn new(roots: [&Path; 2]) -> Self {
        let roots = roots.map(|root| (root.into(), inode(root))).into();
        let mut disk =
            Self { roots, now: HashMap::new(), durable: HashMap::new(), pins: HashMap::new() };
        disk.look(None);
        disk.durable = disk.now.clone();
        disk
    }

    /// Takes note of the folders as they are, and of a file or folder that has just been synced.
    pub fn look(&mut self, synced: Option<PathBuf>) {
        for (root, _) in self.roots.clone() {
            self.scan(&root);
        }
        if let Some(synced) = synced.map(|path| inode(&path)) {
            self.durable.extend(self.now.get(&synced).map(|node| (synced, node.clone())));
        }
    }

    /// What would be left by a kill; by a power cut that keeps names but not unsynced contents;
    /// and by one that keeps only what was synced.
    pub fn images(&self) -> [Image; 3] {
        [(&self.now, &self.now), (&self.now, &self.durable), (&self.durable, &self.durable)].map(
            |(folders, files)| {
                let (mut image, mut pending) = (BTreeMap::new(), self.roots.clone());
                while let Some((path, inode)) = pending.pop() {
                    let contents = match (&self.now[&inode], folders.get(&inode), files.get(&inode))
                    {
                        (Node::Folder(_), Some(Node::Folder(entries)), _) => {
                            pending.extend(
                                entries.iter().map(|(name, inode)| (path.join(name), *inode)),
                            );
                            None
                        }
                        (Node::Folder(_), ..) => None,
                        (_, _, Some(Node::File(bytes))) => Some(bytes.clone()),
                        _ => Some(Rc::default()),
                    };
                    image.insert(path, contents);
                }
                Image(image)
            },
        )
    }

    fn scan(&mut self, path: &Path) -> Inode {
        let inode = inode(path);
        self.pins.entry(inode).or_insert_with(|| File::open(path).unwrap());
        let node = match path.read_dir() {
            Ok(entries) => {
                // Another thread writes the heartbeat, at moments of its own.
                let entries =
                    entries.map(Result::unwrap).filter(|entry| entry.file_name() != "heartbeat");
                Node::Folder(
                    entries.map(|entry| (entry.file_name(), self.scan(&entry.path()))).collect(),
                )
            }
            Err(_) => match (fs::read(path).unwrap(), self.now.get(&inode)) {
                (bytes, Some(Node::File(same))) if **same == bytes => Node::File(same.clone()),
                (bytes, _) => Node::File(bytes.into()),
            },
        };
        self.now.insert(inode, node);
        inode
    }
}

impl Image {
    pub fn lay_out(&self) {
        // A folder sorts before its contents.
        for (path, contents) in &self.0 {
            match contents {
                Some(bytes) => fs::write(path, bytes).unwrap(),
                None => {
                    let _ = fs::remove_dir_all(path);
                    fs::create_dir(path).unwrap();
                }
            }
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(path, contents)| {
            writeln!(f, "{} {:?}", path.display(), contents.as_ref().map(|bytes| bytes.len()))
        })
    }
}
