//! The default codec by itself, as the limit for serialized values.

use anyhow::Result;

use crate::{samples::Item, trial::Trial, workloads::values::ValueStore};

pub(super) struct Postcard {
    /// It has its full length from the start, so that encoding never grows it.
    buffer: Vec<u8>,
    used_bytes: usize,
}

impl ValueStore for Postcard {
    fn create(_trial: &Trial, encoded_bytes: usize) -> Result<Self> {
        Ok(Self { buffer: vec![1; encoded_bytes], used_bytes: 0 })
    }

    async fn put_all<T: Item>(&mut self, items: impl Iterator<Item = T>) -> Result<()> {
        let mut end = self.used_bytes;
        for item in items {
            end += postcard::to_slice(&item, &mut self.buffer[end..])?.len();
        }
        self.used_bytes = end;
        Ok(())
    }

    async fn for_each<T: Item>(&self, mut each: impl FnMut(&T)) -> Result<()> {
        let mut rest = &self.buffer[..self.used_bytes];
        while !rest.is_empty() {
            let item;
            (item, rest) = postcard::take_from_bytes(rest)?;
            each(&item);
        }
        Ok(())
    }

    async fn clear(&mut self) -> Result<()> {
        self.used_bytes = 0;
        Ok(())
    }
}
