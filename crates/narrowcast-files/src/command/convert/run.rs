//! Takes a conversion through its phases, and then moves the output into place.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use narrowcast::Loss;

use super::analyse::analyse;
use super::gather::ConvertInput;
use super::plan::{Plan, PlannedShard};
use super::report::{Fate, Report, TensorReport, cost};
use super::write::headers::{self, Headers};
use super::write::refused_losses;
use super::write::shard::ShardOutcome;
use super::{Convert, ConvertDevice, Target};
use crate::command::output::{Destination, Shape, Staging};
use crate::command::pipeline::Machine;
use crate::file::{self, slashed, within};
use crate::message::Remark;
use crate::model::Listing;
use crate::{Error, Result, disk};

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
/// let conversion = Convert::new(Scheme::Nvfp4).prepare(source, folder.path().join("model"))?;
/// let mut results = Vec::new();
/// for task in conversion.tasks()? {
///     results.push(run_task(&task, Isa::detect(), &Monitor::new())?); // in any process
/// }
/// let report = conversion.finish(results)?;
/// assert!(report.output_bytes < report.input_bytes);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Conversion {
    source: PathBuf,
    target: PathBuf,
    /// What a note suggests for further layers.
    to: Target,
    plan: Plan,
    /// All but the tensors and the remarks, which follow when the shards are written.
    report: Report,
    /// `None` for a lone file.
    listing: Option<Listing>,
    /// `None` in a dry run.
    staging: Option<Staging>,
    machine: Machine,
}

impl fmt::Debug for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conversion").field("target", &self.target).finish_non_exhaustive()
    }
}

#[doc(hidden)]
impl Conversion {
    pub(super) fn new(options: &Convert, source: &Path, target: &Path) -> Result<Self> {
        let mut input = ConvertInput::gather(options, source, target)?;
        let rehearse = |input| Ok(Self::of(options, input, false)?.report.output_bytes);
        analyse(options, &mut input, &rehearse).map_err(|error| error.in_file(source))?;
        Self::of(options, input, !options.dry_run)
    }

    /// Plans, and with `writes` stages the headers.
    fn of(options: &Convert, mut input: ConvertInput, writes: bool) -> Result<Self> {
        let (machine, source, target) =
            (options.machine.clone(), &*input.path.clone(), &*input.target.clone());
        let plan = Plan::new(options, &mut input).map_err(|error| error.in_file(source))?;
        let mut conversion = Self {
            source: source.to_owned(),
            target: target.to_owned(),
            to: match options.to {
                Target::Size(_) => plan.route.medium.usual_schemes()[1].into(),
                to => to,
            },
            plan,
            report: Report::default(),
            listing: input.listing,
            staging: None,
            machine,
        };
        (conversion.report.dry_run, conversion.report.input_bytes) =
            (options.dry_run, conversion.plan.input_bytes);
        conversion.report.left_out_objects = std::mem::take(&mut conversion.plan.left_out_objects);
        conversion.account_for_side_files()?;
        match conversion.destination(options.force) {
            Err(error) if options.dry_run => {
                conversion.plan.remarks.push(Remark::Note(error.to_string().into()))
            }
            Ok(_) if !writes => {}
            destination => conversion.staging = Some(Staging::new(destination?)?),
        }
        conversion.write_headers().map_err(|error| error.in_file(source))?;
        Ok(conversion)
    }

    /// The indexes and configs that are written anew.
    fn documents(&self) -> impl Iterator<Item = &PathBuf> + Clone {
        let indexes = self.plan.models.iter().filter_map(|model| Some(&model.index.as_ref()?.0));
        indexes.chain(self.plan.descriptions.rewritten.keys())
    }

    fn account_for_side_files(&mut self) -> Result<()> {
        let size = |path: &PathBuf| Ok(file::open(&self.source.join(path))?.1);
        let document_bytes =
            self.plan.descriptions.rewritten.keys().map(size).sum::<Result<u64>>()?;
        let Some(listing) = &mut self.listing else { return Ok(()) };
        let (descriptions, report) = (&self.plan.descriptions, &mut self.report);
        listing
            .left_out
            .extend(listing.side_files.extract_if(.., |path| descriptions.stale.contains(path)));
        listing.side_files.retain(|path| !descriptions.rewritten.contains_key(path));
        let copied_bytes = listing.side_files.iter().map(size).sum::<Result<u64>>()?;
        report.input_bytes += document_bytes + copied_bytes;
        report.output_bytes += copied_bytes;
        report.copied = listing.side_files.iter().map(|path| slashed(path)).collect();
        report.left_out = listing.left_out.iter().map(|path| slashed(path)).collect();
        self.plan.remarks.extend(listing.remarks());
        self.plan.remarks.extend(listing.unconverted.iter().map(|path| {
            let container = self.plan.route.output.name;
            Remark::Note(
                format!("{} is not {container} and is copied unconverted", slashed(path)).into(),
            )
        }));
        Ok(())
    }

    fn destination(&self, force: bool) -> Result<Destination> {
        let shards = self.plan.written().map(|(relative, _)| relative);
        let side_files = self.listing.iter().flat_map(|listing| &listing.side_files);
        let kept_names = self.plan.descriptions.rewritten.keys().chain(side_files.clone());
        let inputs = kept_names.map(|path| within(&self.source, path));
        let inputs = inputs.chain(self.plan.inputs.iter().cloned()).collect();
        let files = shards.chain(self.documents()).chain(side_files);
        let shape = self.listing.as_ref().map_or(Shape::File, |listing| Shape::Folder {
            source: self.source.clone(),
            entries: files.chain(&listing.folders).cloned().collect(),
        });
        Destination::new(&self.target, shape, force, inputs)
    }

    fn write_headers(&mut self) -> Result<()> {
        let mut headers = Headers {
            container: self.plan.route.output,
            staged: self.staging.as_ref().map(Staging::path),
            target: &self.target,
            monitor: &self.machine.monitor,
            bytes: 0,
        };
        for (path, document) in std::mem::take(&mut self.plan.descriptions.rewritten) {
            headers.write_document(&path, |out| out.write_all(document.text().as_bytes()))?;
        }
        self.plan.models.iter_mut().try_for_each(|model| headers.write_model(model))?;
        self.report.output_bytes += headers.bytes;
        Ok(())
    }

    /// One text for each shard, for [`run_task`](crate::run_task).
    pub fn tasks(&self) -> Result<Vec<String>> {
        let folder =
            std::env::current_dir().map_err(|cause| Error::reading(".".as_ref(), cause))?;
        let texts = self.plan.written().map(|(_, work)| serde_json::to_string(&(&folder, work)));
        texts
            .collect::<serde_json::Result<_>>()
            .map_err(|cause| Error::option(format!("{cause}; rename it")).in_file(&self.source))
    }

    /// Completes the output, given what each task returned, in any order.
    pub fn finish(self, results: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Report> {
        let outcomes = results
            .into_iter()
            .filter_map(|text| serde_json::from_str::<ShardOutcome>(text.as_ref()).ok());
        let outcomes: HashMap<_, _> =
            outcomes.map(|outcome| ((outcome.shown, outcome.staged), outcome.losses)).collect();
        let mut losses = Vec::new();
        for (_, work) in self.plan.written() {
            let found = outcomes
                .get(&(work.shown.clone(), work.staged.clone()))
                .filter(|losses| losses.len() == work.steps.len());
            let parse = |bytes: &Vec<u8>| Some(Loss::from_bytes(bytes.as_slice().try_into().ok()?));
            let found: Option<Vec<Loss>> =
                found.and_then(|losses| losses.iter().map(parse).collect());
            losses.extend(found.ok_or_else(|| {
                Error::option("the result of this shard's task is missing").in_file(&work.shown)
            })?);
        }
        self.complete(losses)
    }

    pub(super) fn run(self, device: Option<&dyn ConvertDevice>) -> Result<Report> {
        let shards = || self.plan.written().map(|(_, work)| work);
        self.machine.monitor.expect(shards().map(|work| work.elements()).sum());
        let mut losses = Vec::new();
        for work in shards() {
            losses.extend(work.run(&self.machine, device)?);
        }
        self.complete(losses)
    }

    fn complete(mut self, losses: Vec<Loss>) -> Result<Report> {
        let mut notes = std::mem::take(&mut self.plan.notes);
        let shards = self.plan.written().map(|(_, work)| work);
        let steps = shards.flat_map(|work| work.steps.iter().map(|step| (step, &work.prefix)));
        steps.zip(&losses).for_each(|((step, prefix), &loss)| notes.observe(step, loss, prefix));
        notes.check().map_err(|error| error.in_file(&self.source))?;
        if let (Some(staging), Some(listing)) = (&self.staging, &self.listing) {
            self.copy_side_files(&staging.path(), listing)?;
        }
        if let (Some(staging), Some(seal)) = (&self.staging, self.plan.route.output.writing().seal)
        {
            let file = fs::File::options().read(true).write(true).open(staging.path());
            file.and_then(|file| seal(&file).and_then(|()| disk::sync(&file)))
                .map_err(|cause| Error::writing(&self.target, cause))?;
        }
        self.machine.monitor.check()?;
        self.staging.take().map_or(Ok(()), Staging::commit)?;

        let Self { plan, mut report, to, .. } = self;
        report.costs = cost::costs(plan.written().map(|(_, work)| work), plan.route.medium);
        report.loaders = plan.loaders.iter().map(ToString::to_string).collect();
        let Plan { models, remarks, importance, .. } = plan;
        report.importance = importance;
        report.tensors.reserve_exact(losses.len());
        let (mut losses, mut dropped) = (losses.into_iter(), Vec::new());
        for PlannedShard { relative, files, work, .. } in
            models.into_iter().flat_map(|model| model.shards)
        {
            for step in work.steps {
                let loss = relative.as_ref().and_then(|_| losses.next()).unwrap_or_default();
                let refusal =
                    refused_losses::refusal(&step, &loss, work.settings.overflow, &work.prefix);
                let own = files
                    .iter()
                    .find(|(path, _)| path.as_os_str() == step.weight.data.file.as_os_str());
                let file = own.unwrap_or(&files[0]).1.clone();
                let mut tensor = TensorReport::of_step(step, loss, &work.prefix, file);
                if tensor.fate != Fate::Kept {
                    report.total = report.total.merge(loss);
                }
                if let Some(refusal) = refusal {
                    (tensor.fate, tensor.reason) = (Fate::Refused, Some(refusal.to_string()));
                }
                if tensor.fate == Fate::Dropped { &mut dropped } else { &mut report.tensors }
                    .push(tensor);
            }
        }
        report.tensors.splice(..0, dropped);
        notes.remarks(to).into_iter().chain(remarks).for_each(|remark| report.add(remark));
        Ok(report)
    }

    fn copy_side_files(&self, root: &Path, listing: &Listing) -> Result<()> {
        let writing = |path: &Path, cause| Error::writing(&self.target.join(path), cause);
        for path in &listing.side_files {
            let source = listing.sources[path].as_ref().map_err(Error::clone)?;
            let file = source.reopen()?;
            let mut copy =
                headers::create(&root.join(path)).map_err(|cause| writing(path, cause))?;
            while io::copy(&mut (&file).take(COPY_BYTES), &mut copy)
                .map_err(|cause| writing(path, cause))?
                > 0
            {
                self.machine.monitor.check()?;
            }
            source.check(&file)?;
            disk::sync(&copy).map_err(|cause| writing(path, cause))?;
        }
        for path in listing.folders.iter().rev() {
            fs::create_dir_all(root.join(path)).map_err(|cause| writing(path, cause))?;
            disk::sync_folder(&root.join(path));
        }
        disk::sync_folder(root);
        Ok(())
    }
}
