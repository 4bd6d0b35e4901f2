//! The free ranges of an arena, merged with their neighbours and searched by best fit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::limits::LINE_BYTES;

/// Holes that are long enough may still be too short once aligned. After this many of those, the
/// search skips to a length at which every hole fits.
const TIGHT_FITS_TRIED: usize = 8;

#[derive(Default)]
pub(super) struct Holes {
    end_by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
}

impl Holes {
    pub(super) fn insert(&mut self, mut hole: Range<usize>) {
        if hole.is_empty() {
            return;
        }
        if let Some((&start, &end)) = self.end_by_start.range(..hole.start).next_back()
            && end == hole.start
        {
            self.by_len.remove(&(end - start, start));
            hole.start = start;
        }
        if let Some(end) = self.end_by_start.remove(&hole.end) {
            self.by_len.remove(&(end - hole.end, hole.end));
            hole.end = end;
        }
        self.link(hole);
    }

    pub(super) fn count(&self) -> usize {
        self.by_len.len()
    }

    /// Takes `min..=max` bytes from the smallest hole that has `min`. Best fit leaves the untouched
    /// end of the arena for last, and touching fresh memory is slow.
    pub(super) fn take_best(
        &mut self,
        min: usize,
        max: usize,
        align: usize,
    ) -> Option<Range<usize>> {
        assert!(min <= max);
        let from = |len| self.by_len.range((len, 0)..);
        let tight = from(min).take(TIGHT_FITS_TRIED);
        let hole = tight
            .chain(from(min + align - LINE_BYTES).take(1))
            .map(|&(len, start)| start..start + len)
            .find(|hole| aligned(hole, align).len() >= min)?;
        Some(self.carve(hole, max, align))
    }

    /// Takes up to `max` bytes from the largest hole.
    pub(super) fn take_largest(&mut self, max: usize, align: usize) -> Option<Range<usize>> {
        let &(len, start) = self.by_len.last()?;
        let hole = start..start + len;
        if aligned(&hole, align).is_empty() {
            return self.take_best(align, max, align);
        }
        Some(self.carve(hole, max, align))
    }

    fn carve(&mut self, hole: Range<usize>, max: usize, align: usize) -> Range<usize> {
        self.end_by_start.remove(&hole.start);
        self.by_len.remove(&(hole.len(), hole.start));
        let usable = aligned(&hole, align);
        let taken = usable.start..usable.start + usable.len().min(max);
        self.link(hole.start..taken.start);
        self.link(taken.end..hole.end);
        taken
    }

    fn link(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.end_by_start.insert(hole.start, hole.end);
            self.by_len.insert((hole.len(), hole.start));
        }
    }
}

fn aligned(hole: &Range<usize>, align: usize) -> Range<usize> {
    hole.start.next_multiple_of(align)..hole.end / align * align
}
