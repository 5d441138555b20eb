//! Writes all of an output but its tensors' data and the files that are copied.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use super::tensor::TensorStep;
use crate::command::convert::plan::{PlannedModel, PlannedShard};
use crate::container::{Container, Entry, Output};
use crate::file::{self, within};
use crate::{Error, Monitor, Result, disk};

pub struct Headers<'a> {
    pub container: &'static Container,
    /// Where the output is built. `None` in a dry run, which only counts the bytes.
    pub staged: Option<PathBuf>,
    pub target: &'a Path,
    pub monitor: &'a Monitor,
    /// The size of the files so far.
    pub bytes: u64,
}

impl Headers<'_> {
    /// Creates each shard with its header and its full size, notes where the data goes,
    /// and writes the index.
    pub fn write_model(&mut self, model: &mut PlannedModel) -> Result<()> {
        let steps = || model.shards.iter().flat_map(|shard| &shard.work.steps);
        let renames = model.has_renamed_files || steps().any(TensorStep::renames);
        let decodes = steps().any(|step| step.weight.scaling.is_some());
        let (mut names, mut bytes, mut elements) = (Vec::new(), 0, 0);
        for (position, shard) in model.shards.iter_mut().enumerate() {
            let entries = self.write_shard(shard)?;
            bytes += shard.work.steps.iter().map(|step| step.bytes).sum::<u64>();
            elements += entries
                .iter()
                .map(|entry| entry.shape.iter().product::<usize>() as u64)
                .sum::<u64>();
            if renames {
                names.extend(
                    entries.into_iter().map(|entry| (entry.name.into_boxed_str(), position)),
                );
            }
        }
        names.sort_unstable();
        if let Some([(name, _), _]) = names.array_windows().find(|[a, b]| a.0 == b.0) {
            let message = "the output would hold this name twice; rename the tensor";
            return Err(Error::unsupported(message).in_tensor(name));
        }

        let Some((relative, mut index)) = model.index.take() else { return Ok(()) };
        index.set_totals(bytes, decodes.then_some(elements))?;
        let weight_map =
            names.iter().map(|(name, shard)| (&**name, &*model.shards[*shard].listed_as));
        self.write_document(&relative, |out| match renames {
            true => index.write_with(weight_map, out),
            false => out.write_all(index.document.text().as_bytes()),
        })
    }

    fn write_shard(&mut self, shard: &mut PlannedShard) -> Result<Vec<Entry>> {
        let (work, mut entries) = (&mut shard.work, Vec::new());
        let Some(relative) = &shard.relative else { return Ok(entries) };
        for step in &mut work.steps {
            self.monitor.check()?;
            let own = step.entries(&work.settings)?;
            step.first_entry = entries.len();
            step.bytes = own.iter().map(Entry::bytes).sum::<Result<u64>>()?;
            entries.extend(own);
        }
        let path = &work.shown;
        let writing = |cause| Error::writing(path, cause);
        let mut file = self.create(relative).map_err(writing)?;
        let (metadata, fields) = (shard.metadata.as_ref(), shard.fields.as_ref());
        let output = Output { file: &mut file, path, metadata, fields, entries: &entries };
        let placement =
            (self.container.writing().write_header)(output).map_err(|error| error.in_file(path))?;
        file.finish(|file| file.set_len(placement.size)).map_err(writing)?;
        self.bytes += placement.size;
        work.offsets = placement.offsets;
        work.staged = self.staged.as_ref().map(|root| within(root, relative));
        Ok(entries)
    }

    pub fn write_document(
        &mut self,
        relative: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let written = self.create(relative).and_then(|mut file| {
            write(&mut file)?;
            self.bytes += file.position;
            file.finish(disk::sync)
        });
        written.map_err(|cause| Error::writing(&self.target.join(relative), cause))
    }

    fn create(&self, relative: &Path) -> io::Result<Counted> {
        let file = self.staged.as_ref().map(|root| create(&within(root, relative))).transpose()?;
        Ok(Counted { file: file.map(|file| BufWriter::with_capacity(1 << 18, file)), position: 0 })
    }
}

pub fn create(path: &Path) -> io::Result<File> {
    fs::create_dir_all(file::parent(path))?;
    File::create_new(path)
}

/// A file, or in a dry run none, and the place in it.
struct Counted {
    file: Option<BufWriter<File>>,
    position: u64,
}

impl Counted {
    fn finish(self, last: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        self.file.map_or(Ok(()), |file| last(&file.into_inner()?))
    }
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.as_mut().map_or(Ok(bytes.len()), |file| file.write(bytes))?;
        self.position += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl Seek for Counted {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.position = match (&mut self.file, to) {
            (Some(file), _) => file.seek(to)?,
            (None, io::SeekFrom::Start(position)) => position,
            (None, io::SeekFrom::Current(by) | io::SeekFrom::End(by)) => {
                self.position.saturating_add_signed(by)
            }
        };
        Ok(self.position)
    }
}
