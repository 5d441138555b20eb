//! Which axes a reduction takes away, and the order in which it reads its operands.

use smallvec::SmallVec;

use crate::error::{Result, ensure, error};
use crate::exec::Execution;
use crate::exec::reduce::{Order, Reduction};
use crate::view::{PerAxis, Source, View, broadcast};

/// `axis` of `shape`, counted from the front.
fn resolve(axis: isize, shape: &[usize]) -> Result<usize> {
    let from_front =
        if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
    let found = from_front.filter(|&axis| axis < shape.len());
    found.ok_or_else(|| error!(Index, "the shape {shape:?} has no axis {axis}"))
}

/// The shape of the operands together, and which of its axes are reduced.
pub(super) struct Axes {
    pub shape: PerAxis<usize>,
    pub reduced: PerAxis<bool>,
}

impl Axes {
    /// For one operand. Without `axes`, all are reduced.
    pub fn of(shape: &[usize], axes: Option<&[isize]>) -> Result<Self> {
        let mut reduced = PerAxis::from_elem(axes.is_none(), shape.len());
        for &axis in axes.unwrap_or_default() {
            let is_repeated = std::mem::replace(&mut reduced[resolve(axis, shape)?], true);
            ensure!(!is_repeated, Index, "the axis {axis} is named twice; name each once");
        }
        Ok(Self { shape: shape.into(), reduced })
    }

    /// For a dot product, whose axis comes last here. Also gives its place in each operand.
    pub fn of_pair(shapes: [&[usize]; 2], axes: Option<&[isize]>) -> Result<(Self, [usize; 2])> {
        let &[axis] = axes.unwrap_or(&[-1]) else {
            return Err(error!(Index, "vecdot runs along one axis; name exactly one"));
        };
        let [a, b] = shapes;
        let places = [resolve(axis, a)?, resolve(axis, b)?];
        let [mut rest_of_a, mut rest_of_b] = shapes.map(PerAxis::from_slice);
        let (len, other) = (rest_of_a.remove(places[0]), rest_of_b.remove(places[1]));
        ensure!(
            len == other,
            Shape,
            "vecdot needs one length along axis {axis}, but the shapes {a:?} and {b:?} have {len} \
             and {other}"
        );
        let mut shape = broadcast(&rest_of_a, &rest_of_b)?;
        let mut reduced = PerAxis::from_elem(false, shape.len());
        shape.push(len);
        reduced.push(true);
        Ok((Self { shape, reduced }, places))
    }

    fn indices(&self, reduced: bool) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.shape.len()).filter(move |&axis| self.reduced[axis] == reduced)
    }

    pub fn result_shape(&self) -> PerAxis<usize> {
        self.indices(false).map(|axis| self.shape[axis]).collect()
    }

    /// The same with a length of 1 for each reduced axis.
    pub fn kept_shape(&self) -> impl Iterator<Item = usize> {
        self.shape.iter().zip(&self.reduced).map(|(&len, &reduced)| if reduced { 1 } else { len })
    }

    /// The terms of each result. It saturates, since the count can overflow if another axis is
    /// empty.
    pub fn terms(&self) -> usize {
        self.indices(true).fold(1, |terms, axis| terms.saturating_mul(self.shape[axis]))
    }

    pub fn check_output(&self, shape: &[usize]) -> Result<()> {
        let expected = self.result_shape();
        ensure!(
            shape == &expected[..] || shape.iter().copied().eq(self.kept_shape()),
            Shape,
            "the result has the shape {expected:?} but the output has {shape:?}; they must be the same"
        );
        Ok(())
    }

    /// Orders `views` as suits the memory of the first. With `in_rows`, or if one is packed, the
    /// last axis stays last, and must be a reduced one.
    pub fn arrange<'a>(
        &self,
        execution: Execution,
        views: &[View<'a>],
        in_rows: bool,
    ) -> Result<Arranged<'a>> {
        /// With fewer results, the lanes of a column kernel are mostly idle.
        const FEWEST_COLUMNS: usize = 8;
        /// With fewer terms, the lanes of a row kernel are mostly idle.
        const FEWEST_TERMS: usize = 16;
        /// Shorter runs of results are gathered.
        const LONG_RUN: usize = 256;
        let views = views.iter().map(|view| view.clone().broadcast(&self.shape));
        let views = views.collect::<Result<SmallVec<[_; 2]>>>()?;
        let in_rows = in_rows || views.iter().any(|view| view.dtype().is_packed());
        let strides = views[0].layout().broadcast_strides(&self.shape)?;
        // A broadcast axis goes outermost.
        let gap = |&axis: &usize| match strides[axis].unsigned_abs() {
            _ if in_rows && axis + 1 == strides.len() => 0,
            stride if stride == 0 || self.shape[axis] == 1 => usize::MAX,
            stride => stride,
        };
        let [kept, mut reduced]: [PerAxis<usize>; 2] =
            [false, true].map(|is| self.indices(is).collect());
        reduced.sort_by_key(|axis| std::cmp::Reverse(gap(axis)));
        let (results, terms) = (crate::view::count(&self.result_shape())?, self.terms());
        let inner = kept.iter().rfind(|&&axis| self.shape[axis] > 1);
        let is_across = terms < FEWEST_TERMS || inner.map(gap) < reduced.last().map(gap);
        let (order, axes) = if !in_rows && results >= FEWEST_COLUMNS && is_across {
            let mut run = 1;
            for &axis in kept.iter().rev().filter(|&&axis| self.shape[axis] > 1) {
                if gap(&axis) != run * views[0].dtype().unit() {
                    break;
                }
                run *= self.shape[axis];
            }
            (Order::Columns { run: if run < LONG_RUN { usize::MAX } else { run } }, [reduced, kept])
        } else {
            (Order::Rows, [kept, reduced])
        };
        let axes: PerAxis<usize> = axes.into_iter().flatten().collect();
        let sources = views.into_iter().map(|view| Ok(Source::row_major(&view.permute(&axes)?)));
        let reduction = Reduction { execution, order, results, terms };
        Ok(Arranged { reduction, sources: sources.collect::<Result<_>>()? })
    }
}

/// The operands of a reduction, in its order.
pub(super) struct Arranged<'a> {
    pub reduction: Reduction,
    pub sources: SmallVec<[Source<'a>; 2]>,
}

impl Arranged<'_> {
    /// Whether the kernels of sums take these operands.
    pub fn is_narrow(&self) -> bool {
        self.sources.iter().all(|source| source.dtype().fits_f32())
    }
}

/// `view` with `axis` moved to the end.
pub(super) fn with_last(view: View<'_>, axis: usize) -> Result<View<'_>> {
    let order: PerAxis<usize> =
        (0..view.rank()).filter(|&other| other != axis).chain([axis]).collect();
    view.permute(order)
}
