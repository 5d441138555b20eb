//! The first phase: reads the headers and configs, and all else that a plan depends on.

use std::path::{Path, PathBuf};

use super::Convert;
use super::route::Route;
use super::size::Wishes;
use crate::command::convert::importance::Findings;
use crate::model::{Checkpoint, Listing, Model, Subject, as_gguf, layers};
use crate::{Result, file};

pub struct ConvertInput {
    pub path: PathBuf,
    pub target: PathBuf,
    pub route: Route,
    /// `None` unless the output is a folder.
    pub listing: Option<Listing>,
    /// The files of each model. `subjects` has their weights, in the same order.
    pub models: Vec<Model>,
    pub subjects: Vec<Subject>,
    /// The shards and indexes, and their size.
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    /// The importance of each model's weights, which `analyse` fills in.
    pub findings: Vec<Findings>,
}

impl ConvertInput {
    pub fn gather(options: &Convert, path: &Path, target: &Path) -> Result<Self> {
        let [checkpoint] = Checkpoint::open([path], &options.hints, &options.machine.monitor)?;
        Self::of(options, checkpoint.consistent()?, target).map_err(|error| error.in_file(path))
    }

    fn of(options: &Convert, checkpoint: Checkpoint, target: &Path) -> Result<Self> {
        let route = Route::new(options, &checkpoint, target)?;
        let Checkpoint { path, mut models, listing, .. } = checkpoint;
        if route.makes_gguf() {
            as_gguf::select(&mut models)?;
        }
        let (listing, beside) = if route.is_folder() { (listing, None) } else { (None, listing) };
        let shards = models.iter().flat_map(|model| &model.shards);
        let mut files = Vec::from_iter(shards.clone().flat_map(|shard| shard.files().cloned()));
        let mut bytes = shards.map(|shard| shard.size).sum();
        for index in models.iter().filter_map(|model| model.index.as_ref()) {
            bytes += file::open(&index.document.path)?.1;
            files.push(index.document.path.clone());
        }

        let mut subjects = Vec::new();
        for model in &mut models {
            let mut weights = model.take_weights(model.assemble(&options.machine.monitor)?);
            if route.makes_gguf() {
                let side_files;
                (weights, side_files) = as_gguf::present((&path, beside.as_ref()), model, weights)?;
                for side_file in side_files {
                    bytes += file::open(&side_file)?.1;
                    files.push(side_file);
                }
            }
            let mut subject = Subject::new(model, weights, listing.as_ref())?;
            route.select(options, &mut subject.weights)?;
            subjects.push(subject);
            if !route.is_folder() {
                model.join_shards();
            }
        }
        // A folder's models are neighbours, and the first has its config.
        let mut rest = &mut subjects[..];
        for folder in models.chunk_by(|a, b| a.folder == b.folder) {
            let own = rest.split_off_mut(..folder.len()).expect("each model has a subject");
            if let [main, others @ ..] = own {
                let weights = others.iter().flat_map(|other| &other.weights);
                let weights = weights.filter(|weight| main.find(weight.name()).is_none());
                main.modules_beside =
                    weights.filter_map(layers::module_of).map(Into::into).collect();
            }
        }
        Ok(Self {
            path,
            target: target.to_owned(),
            route,
            listing,
            models,
            subjects,
            files,
            bytes,
            findings: Vec::new(),
        })
    }

    pub fn wish(&mut self, wishes: &Wishes) {
        self.subjects
            .iter_mut()
            .zip(wishes)
            .for_each(|(subject, own)| subject.wishes.clone_from(own));
    }
}
