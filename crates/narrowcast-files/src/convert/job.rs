//! A conversion from its checks to its rename.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use narrowcast::Loss;

use super::plan::{Plan, PlannedShard, within};
use super::report::{Fate, Report, TensorReport};
use super::task::Outcome;
use super::{Convert, DeviceCast};
use crate::checkpoint::{Checkpoint, Container, Listing, slashed};
use crate::output::{self, Destination, Shape, Staging};
use crate::pipeline::Machine;
use crate::{Error, Result, stored};

/// A side file is copied in pieces of this size, so that a large one can be interrupted.
const COPY_BYTES: u64 = 64 << 20;

/// A conversion whose shards are yet to be written. Dropping it removes what was staged.
///
/// ```
/// use narrowcast::{Isa, Scheme};
/// use narrowcast_files::{Convert, Monitor, run_task};
///
/// # let folder = tempfile::tempdir()?;
/// # let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny-model");
/// let job = Convert::new(Scheme::Nvfp4).prepare(source, folder.path().join("model"))?;
/// let mut results = Vec::new();
/// for task in job.tasks()? {
///     results.push(run_task(&task, Isa::detect(), &Monitor::new())?); // in any process
/// }
/// let report = job.finish(results)?;
/// assert!(report.output_bytes < report.input_bytes);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Job {
    source: PathBuf,
    target: PathBuf,
    plan: Plan,
    /// `None` for a lone file.
    listing: Option<Listing>,
    /// `None` in a dry run.
    staging: Option<Staging>,
    machine: Machine,
}

impl Job {
    pub(super) fn new(options: &Convert, source: &Path, target: &Path) -> Result<Self> {
        let mut checkpoint = Checkpoint::open_as(source, options.source_dtype)?.consistent()?;
        let plan = Plan::new(options, &mut checkpoint, target)?;
        let listing = (checkpoint.container == Container::Folder).then_some(checkpoint.listing);
        let machine = options.machine.clone();
        let mut job = Self {
            source: source.to_owned(),
            target: target.to_owned(),
            plan,
            listing,
            staging: None,
            machine,
        };
        job.account_for_side_files()?;
        job.plan.report.dry_run = options.dry_run;
        match job.destination(options.force) {
            Err(error) if options.dry_run => job.plan.report.notes.push(error.to_string()),
            Ok(_) if options.dry_run => {}
            destination => job.stage(destination?)?,
        }
        Ok(job)
    }

    fn account_for_side_files(&mut self) -> Result<()> {
        let Some(listing) = &mut self.listing else { return Ok(()) };
        let Plan { documents, stale, report, .. } = &mut self.plan;
        listing.left_out.extend(listing.side_files.extract_if(.., |path| stale.contains(path)));
        listing.side_files.retain(|path| !documents.contains_key(path));
        for path in &listing.side_files {
            let (_, size) = stored::open(&self.source.join(path))?;
            report.input_bytes += size;
            report.output_bytes += size;
            report.copied.push(slashed(path));
        }
        for (path, text) in documents.iter() {
            report.input_bytes += stored::open(&self.source.join(path))?.1;
            report.output_bytes += text.len() as u64;
        }
        report.left_out = listing.left_out.iter().map(|path| slashed(path)).collect();
        let unconverted = listing.unconverted.iter().map(|path| slashed(path));
        report.notes.extend(
            unconverted.map(|path| format!("{path} is not safetensors and is copied unconverted")),
        );
        Ok(())
    }

    fn destination(&self, force: bool) -> Result<Destination> {
        // The input has each of the output's files too.
        let shards = self.plan.shards.iter().map(|shard| &shard.relative);
        let side_files = self.listing.iter().flat_map(|listing| &listing.side_files);
        let files = shards.chain(self.plan.documents.keys()).chain(side_files);
        let inputs = files.clone().map(|path| within(&self.source, path)).collect();
        let shape = self.listing.as_ref().map_or(Shape::File, |listing| Shape::Folder {
            source: self.source.clone(),
            entries: files.chain(&listing.folders).cloned().collect(),
        });
        Destination::new(&self.target, shape, force, inputs)
    }

    /// Creates each shard with its header and its full size.
    fn stage(&mut self, destination: Destination) -> Result<()> {
        let root = self.staging.insert(Staging::new(destination)?).path();
        for shard in &mut self.plan.shards {
            let staged = within(&root, &shard.relative);
            let mut file =
                create(&staged).map_err(|cause| Error::writing(&shard.task.shown, cause))?;
            let started = file
                .write_all(&std::mem::take(&mut shard.header))
                .and_then(|()| file.set_len(shard.size));
            started.map_err(|cause| Error::writing(&shard.task.shown, cause))?;
            shard.task.staged = Some(staged);
        }
        Ok(())
    }

    /// One text for each shard, for [`run_task`](crate::run_task).
    pub fn tasks(&self) -> Result<Vec<String>> {
        let folder =
            std::env::current_dir().map_err(|cause| Error::reading(".".as_ref(), cause))?;
        let texts =
            self.plan.shards.iter().map(|shard| serde_json::to_string(&(&folder, &shard.task)));
        texts
            .collect::<serde_json::Result<_>>()
            .map_err(|cause| Error::option(format!("{cause}; rename it")).in_file(&self.source))
    }

    /// Completes the output, given what each task returned, in any order.
    pub fn finish(self, results: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Report> {
        let outcomes = results
            .into_iter()
            .filter_map(|text| serde_json::from_str::<Outcome>(text.as_ref()).ok());
        let outcomes: HashMap<_, _> =
            outcomes.map(|outcome| ((outcome.shown, outcome.staged), outcome.losses)).collect();
        let mut losses = Vec::new();
        for task in self.plan.shards.iter().map(|shard| &shard.task) {
            let found = outcomes
                .get(&(task.shown.clone(), task.staged.clone()))
                .filter(|losses| losses.len() == task.steps.len());
            let parse = |bytes: &Vec<u8>| Some(Loss::from_bytes(bytes.as_slice().try_into().ok()?));
            let found: Option<Vec<Loss>> =
                found.and_then(|losses| losses.iter().map(parse).collect());
            losses.extend(found.ok_or_else(|| {
                Error::option("the result of this shard's task is missing").in_file(&task.shown)
            })?);
        }
        self.complete(losses)
    }

    pub(super) fn run(self, device: Option<&DeviceCast>) -> Result<Report> {
        let tasks = || self.plan.shards.iter().map(|shard| &shard.task);
        self.machine.monitor.expect(tasks().map(|task| task.elements()).sum());
        let mut losses = Vec::new();
        for task in tasks() {
            losses.extend(task.run(&self.machine, device)?);
        }
        self.complete(losses)
    }

    fn complete(mut self, losses: Vec<Loss>) -> Result<Report> {
        if let (Some(staging), Some(listing)) = (&self.staging, &self.listing) {
            self.write_side_files(&staging.path(), listing)?;
        }
        self.machine.monitor.check()?;
        self.staging.take().map_or(Ok(()), Staging::commit)?;

        let Plan { shards, mut report, .. } = self.plan;
        let mut losses = losses.into_iter();
        for PlannedShard { file, prefix, task, .. } in shards {
            for (step, loss) in task.steps.into_iter().zip(&mut losses) {
                let refusal = step.refusal(&loss, &task.settings);
                let mut tensor = TensorReport::of_step(step, loss, &prefix, file.clone());
                if tensor.fate != Fate::Kept {
                    report.total = report.total.merge(loss);
                }
                if refusal.is_some() {
                    (tensor.fate, tensor.reason) = (Fate::Refused, refusal);
                }
                report.tensors.push(tensor);
            }
        }
        Ok(report)
    }

    fn write_side_files(&self, root: &Path, listing: &Listing) -> Result<()> {
        let writing = |path: &Path, cause| Error::writing(&self.target.join(path), cause);
        for (path, text) in &self.plan.documents {
            let written = create(&root.join(path)).and_then(|mut file| {
                file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
            });
            written.map_err(|cause| writing(path, cause))?;
        }
        for path in &listing.side_files {
            let (source, _) = stored::open(&self.source.join(path))?;
            let mut copy = create(&root.join(path)).map_err(|cause| writing(path, cause))?;
            while io::copy(&mut (&source).take(COPY_BYTES), &mut copy)
                .map_err(|cause| writing(path, cause))?
                > 0
            {
                self.machine.monitor.check()?;
            }
            copy.sync_all().map_err(|cause| writing(path, cause))?;
        }
        for path in listing.folders.iter().rev() {
            fs::create_dir_all(root.join(path)).map_err(|cause| writing(path, cause))?;
            output::sync_folder(&root.join(path));
        }
        output::sync_folder(root);
        Ok(())
    }
}

fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(output::parent(path))?;
    File::create_new(path)
}
