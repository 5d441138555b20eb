//! Reads the files beside a language model's weights.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::json::Document;
use crate::limits::{self, MAX_JSON_BYTES};
use crate::model::Listing;
use crate::{Error, Result, file};

pub struct SideFiles<'a> {
    pub root: &'a Path,
    listing: &'a Listing,
    pub read: Vec<PathBuf>,
}

impl<'a> SideFiles<'a> {
    pub fn new(root: &'a Path, listing: &'a Listing) -> Self {
        Self { root, listing, read: Vec::new() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.listing.side_files.iter().any(|path| path == name)
    }

    /// The files directly in a sub-folder.
    pub fn within(&self, folder: &str) -> Vec<PathBuf> {
        let all = self.listing.side_files.iter().chain(&self.listing.foreign_links);
        all.filter(|path| path.parent() == Some(folder.as_ref())).cloned().collect()
    }

    /// An output is often uploaded, so it must hold nothing that a link leads to outside the model.
    fn locate(&mut self, name: &Path) -> Result<Option<PathBuf>> {
        let path = self.root.join(name);
        if self.listing.foreign_links.iter().any(|link| link == name) {
            let fault = "it links to a file outside the model; if you trust that, copy it here";
            return Err(Error::unsupported(fault).in_file(&path));
        }
        let path = self.listing.side_files.iter().any(|it| it == name).then_some(path);
        self.read.extend(path.clone());
        Ok(path)
    }

    pub fn document(&mut self, name: &str) -> Result<Option<Document>> {
        self.locate(name.as_ref())?.map(|path| Document::read(&path)).transpose()
    }

    /// Null if there is no such file.
    pub fn json(&mut self, name: &str) -> Result<Json> {
        self.document(name)?.map_or(Ok(Json::Null), |document| document.value())
    }

    pub fn bytes(&mut self, name: &Path) -> Result<Option<Vec<u8>>> {
        let Some(path) = self.locate(name)? else { return Ok(None) };
        let ((mut file, size), mut bytes) = (file::open(&path)?, Vec::new());
        limits::check(size, MAX_JSON_BYTES, "bytes").map_err(|error| error.in_file(&path))?;
        file.read_to_end(&mut bytes).map_err(|cause| Error::reading(&path, cause))?;
        Ok(Some(bytes))
    }
}
