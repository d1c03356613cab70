//! The simulated names of files and directories, each durable only once its own directory is synced.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::contents::{Contents, Loss};

pub(super) type File = Arc<Mutex<Contents>>;

#[derive(Clone)]
pub(super) enum Node {
    Directory,
    File(File),
}

#[derive(Default)]
pub(super) struct Tree {
    names: BTreeMap<PathBuf, Node>,
    /// What each name has meant since its directory was last synced, oldest first.
    earlier: BTreeMap<PathBuf, Vec<Option<Node>>>,
}

impl Tree {
    pub fn exists(&self, path: &Path) -> bool {
        path.parent().is_none() || self.names.contains_key(path)
    }

    pub fn require(&self, path: &Path) -> io::Result<()> {
        self.exists(path).then_some(()).ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn file(&self, path: &Path) -> io::Result<File> {
        match self.names.get(path) {
            Some(Node::File(file)) => Ok(file.clone()),
            Some(Node::Directory) => Err(io::ErrorKind::IsADirectory.into()),
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.require(dir)?;
        let paths = self.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(paths.filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect())
    }

    /// With `None`, removes the name.
    pub fn set(&mut self, path: &Path, node: Option<Node>) -> io::Result<()> {
        self.require(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        let before = match node {
            Some(node) => self.names.insert(path.to_owned(), node),
            None => Some(self.names.remove(path).ok_or(io::ErrorKind::NotFound)?),
        };
        self.earlier.entry(path.to_owned()).or_default().push(before);
        Ok(())
    }

    pub fn sync(&mut self, dir: &Path) {
        self.earlier.retain(|path, _| path.parent() != Some(dir));
    }

    pub fn used_bytes(&self) -> u64 {
        let size = |node: &Node| match node {
            Node::Directory => 0,
            Node::File(file) => file.lock().bytes.len() as u64,
        };
        self.names.values().map(size).sum()
    }

    /// A copy that shares nothing with this one.
    pub fn fork(&self) -> Self {
        let mut copies = HashMap::new();
        let mut copy = |node: &Node| match node {
            Node::Directory => Node::Directory,
            Node::File(file) => {
                let new = || Arc::new(Mutex::new(file.lock().clone()));
                Node::File(copies.entry(Arc::as_ptr(file)).or_insert_with(new).clone())
            }
        };
        let names = self.names.iter().map(|(path, node)| (path.clone(), copy(node))).collect();
        let earlier = self.earlier.iter().map(|(path, nodes)| {
            (path.clone(), nodes.iter().map(|node| node.as_ref().map(&mut copy)).collect())
        });
        Self { names, earlier: earlier.collect() }
    }

    /// Each name keeps any of its meanings, whatever the others do. A directory that is lost takes
    /// its files along.
    pub fn after(&self, loss: &mut Loss) -> Self {
        let mut tree = Self::default();
        for path in self.names.keys().chain(self.earlier.keys()).collect::<BTreeSet<_>>() {
            let node = match self.earlier.get(path) {
                Some(earlier) if !loss.rng.random_bool(loss.survival) => {
                    let reached = if loss.survival == 0.0 { &earlier[..1] } else { earlier };
                    reached.choose(&mut loss.rng).and_then(Option::as_ref)
                }
                _ => self.names.get(path),
            };
            let node = match node.filter(|_| path.parent().is_some_and(|dir| tree.exists(dir))) {
                Some(Node::File(file)) => Node::File(Arc::new(file.lock().after(loss).into())),
                Some(Node::Directory) => Node::Directory,
                None => continue,
            };
            tree.names.insert(path.clone(), node);
        }
        tree
    }
}
