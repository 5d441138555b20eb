//! The index of a sharded model.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use super::Shard;
use crate::file::slashed;
use crate::json::Document;
use crate::serde_with::to_json;
use crate::{Error, Result};

const WEIGHT_MAP: &str = "weight_map";
const METADATA: &str = "metadata";
const TOTAL_SIZE: &str = "total_size";
const TOTAL_PARAMETERS: &str = "total_parameters";

#[derive(Debug)]
pub struct Index {
    pub document: Document,
}

/// Each tensor's shard, as the index spells it.
pub type WeightMap = BTreeMap<String, String>;

impl Index {
    pub fn new(document: Document) -> Result<(Self, WeightMap)> {
        let fault = |message: String| {
            Error::malformed(format!("{message}; mend the index or download it again"))
                .in_file(&document.path)
        };
        let map =
            document.find(&document.root(), WEIGHT_MAP)?.filter(|map| document.is_object(map));
        let map = map.ok_or_else(|| fault(format!("there is no {WEIGHT_MAP} object")))?;
        let mut weight_map = BTreeMap::new();
        for member in document.members(&map)? {
            let fault = |message| fault(message).in_tensor(&member.key);
            let shard: String = document
                .get(&member.value)
                .ok_or_else(|| fault("its shard is not a file name".into()))?;
            if !stays_inside(&shard) {
                return Err(fault(format!("its shard {shard:?} lies outside the model's folder")));
            }
            if weight_map.get(&member.key).is_some_and(|other| *other != shard) {
                return Err(fault("it is listed in two shards".into()));
            }
            weight_map.insert(member.key, shard);
        }
        if weight_map.is_empty() {
            return Err(fault(format!("the {WEIGHT_MAP} is empty")));
        }
        Ok((Self { document }, weight_map))
    }

    /// A shard's path below the index's folder.
    pub fn shard_path(name: &str) -> PathBuf {
        Path::new(name).components().filter(|part| *part != Component::CurDir).collect()
    }

    /// Where the index and the shards that exist disagree. `folder` is the index's own.
    pub fn disagreements(
        &self,
        weight_map: &WeightMap,
        folder: &Path,
        shards: &[Shard],
    ) -> Vec<Error> {
        let fault = |name: &str, message: String| {
            let message = format!("{message}; mend the index or download the model again");
            Error::malformed(message).in_file(&self.document.path).in_tensor(name)
        };
        let mut faults = Vec::new();
        let mut found = HashSet::new();
        for shard in shards {
            for tensor in &shard.header.tensors {
                let listed = weight_map.get(&tensor.name);
                if listed
                    .is_some_and(|listed| folder.join(Self::shard_path(listed)) == shard.relative)
                {
                    found.insert(&tensor.name);
                } else {
                    let says = listed.map_or("does not list it".into(), |listed| {
                        format!("places it in {listed:?}")
                    });
                    faults.push(fault(
                        &tensor.name,
                        format!("{:?} holds it, but the index {says}", slashed(&shard.relative)),
                    ));
                }
            }
        }
        let present: HashSet<&Path> = shards.iter().map(|shard| &*shard.relative).collect();
        for (name, listed) in weight_map {
            if !found.contains(name) && present.contains(&*folder.join(Self::shard_path(listed))) {
                faults.push(fault(
                    name,
                    format!("the index places it in {listed:?}, which does not hold it"),
                ));
            }
        }
        faults
    }

    pub fn total_size(&self) -> Option<u64> {
        let document = &self.document;
        let metadata = document.find(&document.root(), METADATA).ok()??;
        document.get(&document.find(&metadata, TOTAL_SIZE).ok()??)
    }

    /// States the bytes of the tensors and, where the index counts them, their elements.
    pub fn set_totals(&mut self, bytes: u64, elements: Option<u64>) -> Result<()> {
        let document = &mut self.document;
        let find_metadata = |document: &Document| {
            let metadata = document.find(&document.root(), METADATA);
            metadata.map(|metadata| metadata.filter(|metadata| document.is_object(metadata)))
        };
        if let (Some(metadata), Some(elements)) = (find_metadata(document)?, elements)
            && document.find(&metadata, TOTAL_PARAMETERS)?.is_some()
        {
            document.set(&metadata, TOTAL_PARAMETERS, &elements.to_string())?;
        }
        match find_metadata(document)? {
            Some(metadata) => document.set(&metadata, TOTAL_SIZE, &bytes.to_string()),
            None => {
                document.set(&document.root(), METADATA, &format!("{{\"{TOTAL_SIZE}\": {bytes}}}"))
            }
        }
    }

    /// Writes the index with another weight map: names in order, each with its shard. The map may
    /// be large, so it is never held as text.
    pub fn write_with<'a>(
        &self,
        weight_map: impl Iterator<Item = (&'a str, &'a str)>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (text, root) = (self.document.text(), self.document.root());
        let old = self.document.find(&root, WEIGHT_MAP).ok().flatten().expect("`new` found it");
        let indent = self.document.indent(&root);
        write!(out, "{}{{", &text[..old.start])?;
        for (position, (name, shard)) in weight_map.enumerate() {
            let comma = if position > 0 { "," } else { "" };
            write!(out, "{comma}{indent}  {}: {}", to_json(&name), to_json(&shard))?;
        }
        write!(out, "{indent}}}{}", &text[old.end..])
    }
}

/// Whether a name stays below its folder on every system.
fn stays_inside(name: &str) -> bool {
    let relative = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    relative && !name.contains(['\\', ':', '\0']) && Index::shard_path(name).file_name().is_some()
}
