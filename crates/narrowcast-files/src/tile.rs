//! Cuts a tensor into pieces of bounded size. The cuts depend on its shape and storage alone, so
//! that sums over the pieces do not depend on the machine.

/// Input and output of this many elements stay in the processor's caches.
const ELEMENTS: usize = 1 << 18;
/// For slow work, so that a large machine's threads all fit in memory.
const FEW_ELEMENTS: usize = 1 << 16;
/// For tiles that lie scattered in their file, so that each of their runs is worth a system call.
const SCATTERED_ELEMENTS: usize = 1 << 20;

/// A box within a tensor of shape `whole`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tile {
    pub whole: Vec<usize>,
    pub origin: Vec<usize>,
    pub shape: Vec<usize>,
}

impl Tile {
    pub fn whole(shape: &[usize]) -> Self {
        Self { whole: shape.to_vec(), origin: vec![0; shape.len()], shape: shape.to_vec() }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The same tile in the tensor with its last two axes exchanged.
    pub fn transposed(&self) -> Self {
        let (mut tile, rank) = (self.clone(), self.shape.len());
        for lengths in [&mut tile.whole, &mut tile.origin, &mut tile.shape] {
            lengths.swap(rank - 2, rank - 1);
        }
        tile
    }

    /// The tile that covers this one in a tensor with one element for each `cell` of this one. A
    /// cell gives lengths for the last axes.
    pub fn coarsened(&self, cell: impl AsRef<[usize]>) -> Self {
        let mut coarse = self.clone();
        for (axis, &length) in (0..self.shape.len()).rev().zip(cell.as_ref().iter().rev()) {
            coarse.whole[axis] = self.whole[axis].div_ceil(length);
            coarse.origin[axis] = self.origin[axis] / length;
            let end = (self.origin[axis] + self.shape[axis]).div_ceil(length);
            coarse.shape[axis] = end - coarse.origin[axis];
        }
        coarse
    }

    /// The tile's bytes, where each block of so many `values` of a row takes so many `bytes`.
    pub fn in_blocks(&self, values: usize, bytes: usize) -> Self {
        let mut tile = self.coarsened([values]);
        for lengths in [&mut tile.whole, &mut tile.origin, &mut tile.shape] {
            lengths.last_mut().into_iter().for_each(|length| *length *= bytes);
        }
        tile
    }

    /// The length of the last axis.
    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    pub fn is_first(&self) -> bool {
        self.origin.iter().all(|&index| index == 0)
    }

    /// The length of the tile's contiguous runs in the row-major whole, and where each starts.
    pub fn runs(&self) -> (usize, impl Iterator<Item = usize>) {
        let axes = 0..self.shape.len();
        let partial = axes.clone().rfind(|&axis| self.shape[axis] < self.whole[axis]).unwrap_or(0);
        let length: usize = self.shape[partial..].iter().product();
        let starts = (0..self.len().checked_div(length).unwrap_or(0)).map(move |run| {
            let (mut rest, mut stride, mut start) = (run * length, 1, 0);
            for axis in axes.clone().rev() {
                start += (self.origin[axis] + rest % self.shape[axis]) * stride;
                rest /= self.shape[axis];
                stride *= self.whole[axis];
            }
            start
        });
        (length, starts)
    }
}

/// A tensor's tiles, in row-major order.
#[derive(Clone, Debug)]
pub struct Tiling {
    whole: Vec<usize>,
    step: Vec<usize>,
    /// Whether a tile may end after any row.
    is_in_rows: bool,
    /// Whether one thread should take all tiles, since each is read on from the one before.
    pub is_sequential: bool,
    /// What a thread's buffers take for each element of a tile.
    pub bytes_per_element: usize,
}

impl Tiling {
    fn new(shape: &[usize], step: Vec<usize>) -> Self {
        Self {
            whole: shape.to_vec(),
            step,
            is_in_rows: false,
            is_sequential: false,
            bytes_per_element: 1,
        }
    }

    /// Runs of a tensor that is read as one axis.
    pub fn flat(len: usize) -> Self {
        Self::new(&[len], vec![ELEMENTS])
    }

    /// Tiles that never cut through a `grain` of the last two axes.
    pub fn grained(shape: &[usize], grain: [usize; 2]) -> Self {
        let mut tiling = Self::new(shape, vec![1; shape.len()]);
        tiling
            .step
            .iter_mut()
            .rev()
            .zip(grain.iter().rev())
            .for_each(|(step, grain)| *step = *grain);
        tiling.is_in_rows = grain[0] == 1;
        let mut budget = if grain[0] > 1 { SCATTERED_ELEMENTS } else { ELEMENTS };
        (0..shape.len())
            .rev()
            .all(|axis| tiling.grow(axis, std::mem::replace(&mut budget, ELEMENTS)));
        tiling
    }

    /// Tiles with long runs in both row-major and column-major order.
    pub fn transposing(shape: &[usize]) -> Self {
        let mut tiling = Self::new(shape, vec![1; shape.len()]);
        let axes = 0..shape.len();
        axes.clone().rev().all(|axis| tiling.grow(axis, 2 * SCATTERED_ELEMENTS.isqrt()));
        axes.clone().all(|axis| tiling.grow(axis, SCATTERED_ELEMENTS));
        axes.rev().all(|axis| tiling.grow(axis, SCATTERED_ELEMENTS));
        tiling
    }

    /// Multiplies the step along `axis` within a tile's `budget`. True if it then spans the axis.
    fn grow(&mut self, axis: usize, budget: usize) -> bool {
        let factor = (budget / self.tile_len().max(1)).max(1);
        self.step[axis] = self.step[axis].saturating_mul(factor).min(self.whole[axis].max(1));
        self.step[axis] >= self.whole[axis]
    }

    /// With tiles that each lie within one matrix of a stack.
    pub fn by_matrix(mut self) -> Self {
        self.step.iter_mut().rev().skip(2).for_each(|step| *step = 1);
        self
    }

    /// With fewer rows in each tile, where the grain allows that.
    pub fn thinned(mut self) -> Self {
        let axes = if self.is_in_rows { self.step.len().saturating_sub(1) } else { 0 };
        for axis in 0..axes {
            let excess = self.tile_len().div_ceil(FEW_ELEMENTS).max(1);
            self.step[axis] = (self.step[axis] / excess).max(1);
        }
        self
    }

    /// The elements of the largest tile.
    pub fn tile_len(&self) -> usize {
        self.whole.iter().zip(&self.step).map(|(length, step)| length.min(step)).product()
    }

    pub fn elements(&self) -> usize {
        self.whole.iter().product()
    }

    pub fn count(&self) -> usize {
        self.whole.iter().zip(&self.step).map(|(length, &step)| length.div_ceil(step)).product()
    }

    pub fn tile(&self, mut index: usize) -> Tile {
        let mut tile = Tile::whole(&self.whole);
        for (axis, &step) in self.step.iter().enumerate().rev() {
            let count = self.whole[axis].div_ceil(step);
            tile.origin[axis] = index % count * step;
            tile.shape[axis] = step.min(self.whole[axis] - tile.origin[axis]);
            index /= count;
        }
        tile
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_covers_once(tiling: &Tiling) {
        let mut visits = vec![0u8; tiling.elements()];
        for tile in (0..tiling.count()).map(|index| tiling.tile(index)) {
            assert!(tile.len() <= SCATTERED_ELEMENTS, "{tile:?}");
            let (length, starts) = tile.runs();
            starts.for_each(|start| {
                visits[start..start + length].iter_mut().for_each(|visit| *visit += 1)
            });
        }
        assert!(visits.iter().all(|&visit| visit == 1), "{tiling:?}");
    }

    #[test]
    fn tiles_are_bounded_and_cover_each_element_once() {
        for shape in
            [&[][..], &[0, 5], &[3000, 2500], &[3, 2_000_000], &[2_000_000, 3], &[130, 7, 90, 51]]
        {
            assert_covers_once(&Tiling::transposing(shape));
            assert_covers_once(&Tiling::flat(shape.iter().product()));
        }
        for shape in [[0, 64], [300, 20_000], [3, 2_000_000], [5000, 96]] {
            for grain in [[1, 32], [128, 128]] {
                let tiling = Tiling::grained(&shape, grain);
                assert_covers_once(&tiling);
                let thinned = tiling.clone().thinned();
                assert_covers_once(&thinned);
                assert!(grain[0] > 1 || thinned.tile_len() <= FEW_ELEMENTS.max(shape[1]));
                for tile in (0..tiling.count()).map(|index| tiling.tile(index)) {
                    assert_eq!([tile.origin[0] % grain[0], tile.origin[1] % grain[1]], [0, 0]);
                }
            }
        }
    }
}
