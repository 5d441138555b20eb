//! Reaches Java's arrays and direct buffers. The garbage collector waits while an array is pinned,
//! so none is pinned for more than a piece of work.

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use jni_sys::{JNI_ABORT, JNI_TRUE, JNIEnv, jobject};
use narrowcast_c::{SWAPPED, Status, View, dtype_of};

use crate::jni;

/// The most bytes of an array that one pinning serves, which takes a few milliseconds.
pub const PIECE_BYTES: usize = 16 << 20;

/// The numbers that `Native.java` passes for each operand.
pub type Description = [i64; 5];

pub struct JavaMemory {
    env: *mut JNIEnv,
    place: Place,
    /// Where its first element lies, in bytes.
    offset: usize,
    pub count: usize,
    dtype: i32,
    pub bits: usize,
    flags: u32,
}

enum Place {
    Heap(jobject),
    Direct(*mut u8),
    /// Cells, because it is written through a shared reference, as the other places are.
    Copy(Vec<Cell<u8>>),
}

/// An operand's memory, which does not move until this is dropped.
pub struct Pinned<'a> {
    operand: &'a JavaMemory,
    base: *mut u8,
    is_written: bool,
}

impl JavaMemory {
    /// # Safety
    ///
    /// `holder` is a primitive array or a direct buffer that holds what is described.
    pub unsafe fn new(
        env: *mut JNIEnv,
        holder: jobject,
        description: Description,
    ) -> Result<Self, Status> {
        let [dtype, offset, count, is_swapped, is_direct] = description;
        let place = match is_direct {
            0 => Place::Heap(holder),
            // SAFETY: it is a direct buffer.
            _ => Place::Direct(unsafe { jni!(env, GetDirectBufferAddress, holder) }.cast()),
        };
        let bits = dtype_of(dtype as i32).ok_or(Status::Type)?.bits() as usize;
        let flags = if is_swapped == 0 { 0 } else { SWAPPED };
        Ok(Self {
            env,
            place,
            offset: offset as usize,
            count: count as usize,
            dtype: dtype as i32,
            bits,
            flags,
        })
    }

    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.count * self.bits / 8
    }

    pub fn is_on_heap(&self) -> bool {
        matches!(self.place, Place::Heap(_))
    }

    /// Whether writing `target` piece by piece could change this before it is read.
    pub fn is_clobbered_by(&self, target: &Self) -> bool {
        let (mine, its) = (self.bytes(), target.bytes());
        // SAFETY: both are live references.
        let is_same = |a, b| unsafe { jni!(self.env, IsSameObject, a, b) } == JNI_TRUE;
        let starts = match (&self.place, &target.place) {
            (&Place::Heap(a), &Place::Heap(b)) if is_same(a, b) => [0, 0],
            (Place::Direct(a), Place::Direct(b)) => [a.addr(), b.addr()],
            _ => return false,
        };
        let [mine, its] = [(mine, starts[0]), (its, starts[1])]
            .map(|(bytes, start)| start + bytes.start..start + bytes.end);
        mine != its && mine.start < its.end && its.start < mine.end
    }

    pub fn pin(&self, is_written: bool) -> Result<Pinned<'_>, Status> {
        let base = match &self.place {
            &Place::Heap(array) => {
                // SAFETY: it is a primitive array, and no other JNI call is made until the release.
                let base =
                    unsafe { jni!(self.env, GetPrimitiveArrayCritical, array, ptr::null_mut()) };
                ptr::NonNull::new(base).ok_or(Status::Memory)?.as_ptr().cast()
            }
            &Place::Direct(base) => base,
            Place::Copy(bytes) => bytes.as_slice().as_ptr().cast_mut().cast(),
        };
        Ok(Pinned { operand: self, base, is_written })
    }

    /// The same elements in memory of our own. They are zero unless `is_read`.
    pub fn stand_in(&self, is_read: bool) -> Result<Self, Status> {
        let (mut bytes, len) = (Vec::new(), self.bytes().len());
        bytes.try_reserve_exact(len).map_err(|_| Status::Memory)?;
        bytes.resize(len, Cell::new(0));
        let copy = Self { place: Place::Copy(bytes), offset: 0, ..*self };
        if is_read {
            copy.fill_from(self)?;
        }
        Ok(copy)
    }

    /// Copies the bytes of an operand of the same size in other memory.
    pub fn fill_from(&self, source: &Self) -> Result<(), Status> {
        let len = self.bytes().len();
        for start in (0..len).step_by(PIECE_BYTES) {
            let (from, to) = (source.pin(false)?, self.pin(true)?);
            // SAFETY: both have `len` bytes, and are pinned.
            unsafe {
                ptr::copy_nonoverlapping(
                    from.first().add(start),
                    to.first().add(start),
                    PIECE_BYTES.min(len - start),
                )
            };
        }
        Ok(())
    }
}

impl Pinned<'_> {
    pub fn first(&self) -> *mut u8 {
        self.base.wrapping_add(self.operand.offset)
    }

    /// The elements from `start` on, in a shape that the caller keeps alive.
    pub fn view(&self, start: usize, shape: &[i64]) -> View {
        let &JavaMemory { dtype, bits, flags, .. } = self.operand;
        View {
            data: self.first().cast(),
            dtype,
            rank: shape.len() as i32,
            shape: shape.as_ptr(),
            strides: ptr::null(),
            offset: (start * bits / 8) as i64,
            flags,
        }
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        if let Place::Heap(array) = self.operand.place {
            let mode = if self.is_written { 0 } else { JNI_ABORT };
            // SAFETY: `pin` got this pointer for this array.
            unsafe {
                jni!(self.operand.env, ReleasePrimitiveArrayCritical, array, self.base.cast(), mode)
            };
        }
    }
}
