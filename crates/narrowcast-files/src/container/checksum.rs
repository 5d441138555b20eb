//! Checks the CRCs of a zip archive's members from the pieces that are read anyway.
//!
//! A CRC is the XOR of its pieces' CRCs, each carried on to the member's end. So the pieces may
//! come from any thread in any order, and the one that completes a member gets the verdict.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use crc32fast::Hasher;

use super::zip::Member;

/// By where each member starts.
#[derive(Debug, Default)]
pub struct Checksums(Mutex<HashMap<u64, Progress>>);

#[derive(Debug, Default)]
struct Progress {
    is_begun: bool,
    /// The start and the end of each stretch that a thread has taken on. None touches another.
    claimed: BTreeMap<u64, u64>,
    summed_bytes: u64,
    crc: u32,
}

impl Progress {
    /// Gives the parts of `piece` that were not claimed before.
    fn claim(&mut self, piece: Range<u64>) -> Vec<Range<u64>> {
        let (mut joined, mut end, mut new) = (piece.clone(), piece.end, Vec::new());
        while let Some((&from, &to)) = self.claimed.range(..=piece.end).next_back()
            && to >= piece.start
        {
            self.claimed.remove(&from);
            new.push(to..end);
            (end, joined) = (from, joined.start.min(from)..joined.end.max(to));
        }
        self.claimed.insert(joined.start, joined.end);
        new.push(piece.start..end);
        new.retain(|part| !part.is_empty());
        new
    }
}

impl Checksums {
    fn with<T>(&self, member: &Member, work: impl FnOnce(&mut Progress) -> T) -> T {
        work(self.0.lock().expect("no reader panics").entry(member.start).or_default())
    }

    /// True for the first caller, who must see to it that all of the member is read.
    pub fn begin(&self, member: &Member) -> bool {
        member.has_crc() && self.with(member, |it| !std::mem::replace(&mut it.is_begun, true))
    }

    /// Takes note of the bytes at `offset` in a member. They may have been added before.
    pub fn add(&self, member: &Member, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if !member.has_crc() {
            return Ok(());
        }
        for part in self.with(member, |it| it.claim(offset..offset + bytes.len() as u64)) {
            let mut hasher = Hasher::new();
            hasher.update(&bytes[(part.start - offset) as usize..(part.end - offset) as usize]);
            hasher.combine(&Hasher::new_with_initial_len(0, member.size - part.end));
            let whole = self.with(member, |progress| {
                progress.crc ^= hasher.finalize();
                progress.summed_bytes += part.end - part.start;
                (progress.summed_bytes == member.size).then_some(progress.crc)
            });
            whole.map_or(Ok(()), |crc| member.compare(crc))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_pieces_in_any_order_find_each_flipped_bit() {
        let digits = b"123456789";
        let member = Member { crc: 0xcbf4_3926, ..Member::stored(0, 9) };
        let pieces = [7..9, 1..2, 3..5, 3..5, 0..6, 4..8];
        for first in 0..pieces.len() {
            let check = |bytes: &[u8]| {
                let checksums = Checksums::default();
                let mut pieces = pieces.iter().cycle().skip(first).take(pieces.len()).cloned();
                pieces.try_for_each(|it| checksums.add(&member, it.start as u64, &bytes[it]))
            };
            assert!(check(digits).is_ok());
            for bit in 0..72 {
                let mut bytes = *digits;
                bytes[bit / 8] ^= 1 << (bit % 8);
                assert!(check(&bytes).is_err(), "{first} {bit}");
            }
        }
    }
}
