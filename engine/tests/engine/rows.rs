//! Numbered blocks of typed values: one number gives both the id and the rows.

use blockyard::{Engine, PutOptions, Result};

use crate::numbered::id;

pub(crate) type Row = (u64, String);

/// About what a row takes, on average, as bytes. As an object it takes half as much again.
const ROW_BYTES: usize = 100;

/// Rows that take about `len` bytes together, and differ by block and by place.
pub(crate) fn rows(number: u64, len: usize) -> impl Iterator<Item = Row> + Send + 'static {
    (0..len / ROW_BYTES).map(move |index| {
        let letter = ["a", "b", "c"][(number as usize + index) % 3];
        (number << 32 | index as u64, letter.repeat(index % (2 * ROW_BYTES - 10)))
    })
}

#[track_caller]
pub(crate) fn put_rows(engine: &Engine, number: u64, len: usize, options: impl Into<PutOptions>) {
    let put = engine.blocking().put_values(&id(number), rows(number, len), options);
    assert_eq!(put.unwrap().stored().unwrap(), (len / ROW_BYTES) as u64);
}

/// Reads a block, which must hold what [`put_rows`] stores.
#[track_caller]
pub(crate) fn check_rows(engine: &Engine, number: u64, len: usize) {
    assert_rows(engine.blocking().get_values(&id(number)).unwrap().unwrap(), number, len);
}

#[track_caller]
pub(crate) fn assert_rows(found: impl Iterator<Item = Result<Row>>, number: u64, len: usize) {
    let mut found = found.map(Result::unwrap);
    for row in rows(number, len) {
        assert_eq!(found.next(), Some(row));
    }
    assert_eq!(found.next(), None);
}
