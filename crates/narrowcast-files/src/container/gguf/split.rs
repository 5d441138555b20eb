//! A model that is split into `NAME-00001-of-00003.gguf` and its like.

use std::path::Path;

use super::super::{Header, damaged, refuse_repeated_names};
use crate::limits::{self, MAX_TENSORS};
use crate::message::{Piece, message};
use crate::{Error, ErrorKind, Result};

fn stated(header: &Header, key: &str) -> Option<usize> {
    header.metadata.as_ref()?.get(key)?.parse().ok()
}

/// Adds the tensors and the sizes of the other parts to the first's.
pub fn join_parts(
    path: &Path,
    (mut header, mut size): (Header, u64),
    open: impl Fn(&Path) -> Result<(Header, u64)>,
) -> Result<(Header, u64)> {
    let Some(count @ 2..) = stated(&header, "split.count") else { return Ok((header, size)) };
    let own = stated(&header, "split.no").unwrap_or(0);
    let ending = |part: usize| format!("-{:05}-of-{count:05}.gguf", part.saturating_add(1));
    let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(own)));
    let stem = stem.ok_or_else(|| {
        let message = format!(
            "it is one of {count} parts, which are found by their names; end its name with {}",
            ending(own)
        );
        Error::unsupported(message).in_file(path)
    })?;
    let path_of = |part| path.with_file_name([stem, &ending(part)].concat());
    if own > 0 {
        let first = Piece::path(&path_of(0));
        let message = message!["it is a later part of a split model; name the first, ", first];
        return Err(Error::option(message).in_file(path));
    }
    for (number, part) in (1..count).map(|number| (number, path_of(number))) {
        if !part.exists() {
            let message = "this part of the model is missing; download it";
            return Err(Error::new(ErrorKind::NotFound, message).in_file(&part));
        }
        let (more, bytes) = open(&part)?;
        if stated(&more, "split.no") != Some(number) {
            return Err(damaged("it is not the part that its name says").in_file(&part));
        }
        header.fields.iter().try_for_each(|fields| super::shapes::check(fields, &more.tensors))?;
        header.tensors.extend(more.tensors);
        limits::check(header.tensors.len(), MAX_TENSORS, "tensors")?;
        header.continued_in.push(part);
        size += bytes;
    }
    let found = header.tensors.len();
    if let Some(total) = stated(&header, "split.tensors.count").filter(|&total| total != found) {
        return Err(damaged(format!("the parts hold {found} tensors of {total}")).in_file(path));
    }
    refuse_repeated_names(&header.tensors).map(|()| (header, size))
}
