//! `put_values`: unrolling an iterator into a block, one group at a time, against the budget.

use std::fmt;
use std::iter::Fuse;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::groups::{Decoder, encode_group, group_len, max_values};
use super::groups::{GROUP_BYTES, Groups, HEADER_BYTES};
use super::{Codec, Serde, Value, block_type};
use crate::arena::Charge;
use crate::manager::{Manager, Mode, Pin, Put, Upload};
use crate::{Block, BlockId, Engine, Error, PutOptions, Result, Source};

/// What became of the values given to [`Engine::put_values`].
#[derive(Debug)]
#[must_use = "the values may have been handed back instead of stored"]
pub enum PutValues<T, I> {
    /// They are in the block.
    Stored {
        /// How many there were.
        count: u64,
    },
    /// The level has no disk and they outgrew memory. Nothing was stored.
    Returned(Returned<T, I>),
}

impl<T, I> PutValues<T, I> {
    /// The count of values that were stored, or [`Error::MemoryFull`] if they were handed back.
    pub fn stored(self) -> Result<u64> {
        match self {
            Self::Stored { count } => Ok(count),
            Self::Returned(returned) => Err(returned.into_error()),
        }
    }
}

type Consumed<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// Every value of a put that did not fit, in order: those that it had consumed, and then the rest.
/// An item is an error only if a codec cannot decode what it has just encoded.
pub struct Returned<T, I> {
    /// It holds their memory until it is used up.
    consumed: Option<Consumed<T>>,
    rest: Fuse<I>,
    error: Error,
}

impl<T, I> Returned<T, I> {
    /// Why the values were not stored.
    pub fn into_error(self) -> Error {
        self.error
    }
}

impl<T, I: Iterator<Item = T>> Iterator for Returned<T, I> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.consumed.as_mut().and_then(Iterator::next).or_else(|| {
            self.consumed = None;
            self.rest.next().map(Ok)
        })
    }
}

impl<T, I> fmt::Debug for Returned<T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Returned").field("error", &self.error).finish_non_exhaustive()
    }
}

impl Engine {
    /// Stores a sequence of values as one block, with the [`Serde`] codec.
    ///
    /// The iterator is consumed in small steps, each of which must find room in the budget. Values
    /// stay in memory as live objects, or as bytes at the `_SER` levels. If they outgrow memory they
    /// go on to disk, or at a level without disk are all handed back.
    ///
    /// ```
    /// # use blockyard::{BlockId, Engine, StorageLevel};
    /// # let engine = Engine::builder().memory(8 << 20).open()?;
    /// # futures_lite::future::block_on(async {
    /// let id = BlockId::rdd(1, 0);
    /// let squares = (1..=3_u64).map(|n| (n.to_string(), n * n));
    /// engine.put_values(&id, squares, StorageLevel::MEMORY_AND_DISK).await?.stored()?;
    ///
    /// let mut values = engine.get_values::<(String, u64)>(&id).await?.expect("just stored");
    /// assert_eq!(values.next_value().await?, Some(("1".into(), 1)));
    /// # Ok::<(), blockyard::Error>(()) })?; Ok::<(), blockyard::Error>(())
    /// ```
    pub async fn put_values<T: Value + Serialize + DeserializeOwned, I: IntoIterator<Item = T>>(
        &self,
        id: &BlockId,
        values: I,
        options: impl Into<PutOptions>,
    ) -> Result<PutValues<T, I::IntoIter>> {
        self.put_values_with(Serde, id, values, options).await
    }

    /// As [`Engine::put_values`], with another codec.
    pub async fn put_values_with<T: Value, I: IntoIterator<Item = T>>(
        &self,
        codec: impl Codec<T>,
        id: &BlockId,
        values: I,
        options: impl Into<PutOptions>,
    ) -> Result<PutValues<T, I::IntoIter>> {
        Ok(self.unroll(codec, id, values.into_iter(), options.into()).await?.0)
    }

    /// Also returns a pin on the block, if that is in memory.
    pub(crate) async fn unroll<T: Value, C: Codec<T>, I: Iterator<Item = T>>(
        &self,
        codec: C,
        id: &BlockId,
        values: I,
        options: PutOptions,
    ) -> Result<(PutValues<T, I>, Option<Block>)> {
        let manager = self.manager();
        let put =
            manager.new_put(id, options, Mode::Create).of_type(block_type::<T, C>()?).pinned();
        manager.check_put(&put)?;
        let mut unroller = Unroller { manager, codec, values: values.fuse(), count: 0 };
        let outcome = match (options.level.keeps_objects(), options.level.uses_disk()) {
            (true, false) => unroller.objects(put).await?,
            (keeps_objects, _) => unroller.bytes(put, keeps_objects).await?,
        };
        Ok(match outcome {
            Outcome::Stored(pin) => {
                let pin = pin.map(|payload| Block::new(payload, Source::Memory));
                (PutValues::Stored { count: unroller.count }, pin)
            }
            Outcome::NoRoom(consumed, error) => {
                let returned = Returned { consumed: Some(consumed), rest: unroller.values, error };
                (PutValues::Returned(returned), None)
            }
        })
    }
}

enum Outcome<T> {
    Stored(Pin),
    NoRoom(Consumed<T>, Error),
}

struct Unroller<'a, C, I> {
    manager: &'a Arc<Manager>,
    codec: C,
    values: Fuse<I>,
    count: u64,
}

impl<T: Value, C: Codec<T>, I: Iterator<Item = T>> Unroller<'_, C, I> {
    /// The next values, and the memory that they take.
    fn next_group(&mut self) -> Option<(Vec<T>, usize)> {
        let (mut group, mut heap_bytes) = (Vec::new(), 0);
        group.reserve_exact(self.values.size_hint().0.min(max_values::<T>()));
        for value in self.values.by_ref().take(max_values::<T>()) {
            heap_bytes += value.heap_bytes();
            group.push(value);
            if heap_bytes >= GROUP_BYTES {
                break;
            }
        }
        group.shrink_to_fit();
        self.count += group.len() as u64;
        let bytes = heap_bytes + size_of_val(&*group) + 2 * size_of::<Vec<T>>();
        (!group.is_empty()).then_some((group, bytes))
    }

    /// Keeps the values as live objects only.
    async fn objects(&mut self, put: Put) -> Result<Outcome<T>> {
        let manager = self.manager;
        let (mut groups, mut charge) = (Vec::new(), manager.new_charge());
        while let Some((group, bytes)) = self.next_group() {
            groups.push(group);
            if !manager.grow_charge(&mut charge, bytes, put.level).await? {
                let error =
                    manager.memory_full(&put.id, charge.bytes().saturating_add(bytes) as u64);
                let consumed = groups.into_iter().flatten().map(move |value| {
                    let _held = &charge;
                    Ok(value)
                });
                return Ok(Outcome::NoRoom(Box::new(consumed), error));
            }
        }
        let objects = manager.hold(Groups { groups, codec: self.codec.clone() }, charge);
        manager.put_objects(&put, objects).await.map(Outcome::Stored)
    }

    /// Serializes the values, and keeps them as objects too for as long as both fit.
    async fn bytes(&mut self, put: Put, keeps_objects: bool) -> Result<Outcome<T>> {
        let (manager, id, level) = (self.manager, put.id.clone(), put.level);
        let mut upload = Upload::new(Arc::clone(manager), put);
        let mut live: Option<(Vec<Vec<T>>, Charge)> =
            keeps_objects.then(|| (Vec::new(), manager.new_charge()));
        let mut encoded = Vec::new();
        loop {
            encoded.clear();
            if let Some((groups, charge)) = &mut live {
                let Some((group, bytes)) = self.next_group() else { break };
                encode_group::<T, _>((&self.codec, &id), group.iter(), usize::MAX, &mut encoded)?;
                groups.push(group);
                if !upload.is_in_memory() || !manager.grow_charge(charge, bytes, level).await? {
                    live = None;
                }
            } else {
                match encode_group::<T, _>(
                    (&self.codec, &id),
                    &mut self.values,
                    GROUP_BYTES,
                    &mut encoded,
                )? {
                    0 => break,
                    count => self.count += count as u64,
                }
            }
            let mut unwritten = &encoded[..];
            match upload.write(&mut unwritten).await {
                Err(error @ Error::MemoryFull { .. }) => {
                    let bytes = upload.abandon().chain(Bytes::copy_from_slice(unwritten));
                    return Ok(Outcome::NoRoom(decode_all(self.codec.clone(), id, bytes), error));
                }
                written => written?,
            }
        }
        let hold =
            |(groups, charge)| manager.hold(Groups { groups, codec: self.codec.clone() }, charge);
        upload.objects = live.map(hold);
        upload.finish().await.map(Outcome::Stored)
    }
}

fn decode_all<T: Value>(
    codec: impl Codec<T>,
    id: BlockId,
    mut bytes: impl Buf + Send + 'static,
) -> Consumed<T> {
    let mut decoder = Decoder::default();
    Box::new(std::iter::from_fn(move || {
        if decoder.values_left == 0 {
            let mut group = vec![0; HEADER_BYTES];
            bytes.try_copy_to_slice(&mut group).ok()?;
            group.resize(group_len(&group)?, 0);
            bytes.copy_to_slice(&mut group[HEADER_BYTES..]);
            match Decoder::new(&id, group.into()) {
                Ok(next) => decoder = next,
                Err(error) => return Some(Err(error)),
            }
        }
        let mut failure = None;
        decoder.next((&codec, &id), &mut failure).map(Ok).or(failure.map(Err))
    }))
}
