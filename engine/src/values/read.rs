//! `get_values`: a block's values, from its live objects or streamed from its bytes.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::vec;

use futures_lite::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::groups::{Groups, HEADER_BYTES, decode_group, group_len};
use super::{Codec, Serde, Value, block_type};
use crate::arena::{AnyValues, Pinned};
use crate::block::Payload;
use crate::manager::Manager;
use crate::{BlockId, Engine, Error, ReadOptions, Reader, Result};

impl Engine {
    /// The values of a block that [`Engine::put_values`] stored, or `None` if there is none. A block
    /// of any other type is an [`Error::WrongType`].
    pub async fn get_values<T: Value + Serialize + DeserializeOwned>(
        &self,
        id: &BlockId,
    ) -> Result<Option<Values<T>>> {
        self.get_values_with(Serde, id).await
    }

    /// As [`Engine::get_values`], with the codec that the block was put with.
    pub async fn get_values_with<T: Value, C: Codec<T>>(
        &self,
        codec: C,
        id: &BlockId,
    ) -> Result<Option<Values<T, C>>> {
        let (manager, wanted) = (self.manager(), block_type::<T, C>()?);
        let source = match manager
            .objects(id, wanted, |values| groups_of::<T, C>(values).is_some())?
        {
            Some(pin) => Source::Objects(Live {
                pin: Some(pin),
                manager: Arc::clone(manager),
                next_group: 0,
            }),
            None => match manager.download(id, Some(wanted), &ReadOptions::new()).await? {
                Some(download) => Source::Bytes(Reader::new(self.clone(), download), Vec::new()),
                None => return Ok(None),
            },
        };
        let (decoded, failure) = (Vec::new().into_iter(), None);
        Ok(Some(Values {
            id: id.clone(),
            codec,
            source,
            decoded,
            used: 0,
            failure,
            stream_has_ended: false,
        }))
    }
}

fn groups_of<T: Value, C: Codec<T>>(values: &dyn AnyValues) -> Option<&[Vec<T>]> {
    (values as &dyn Any).downcast_ref::<Groups<T, C>>().map(|values| &*values.groups)
}

/// The values of a block, in order.
///
/// Live objects are shared with other readers, and stay in memory while this lives. Bytes are
/// decoded a small group at a time, as they stream. [`Values::next_batch`] lends values and never
/// clones. [`Values::next_value`] and the [`Stream`] give them away, which clones live objects.
pub struct Values<T, C = Serde> {
    id: BlockId,
    codec: C,
    source: Source,
    /// The current group, if it was decoded.
    decoded: vec::IntoIter<T>,
    /// How much of the current group has been handed out, beside what `decoded` has given away.
    used: usize,
    /// An error stays, so that a failed read cannot be taken for the end of the values.
    failure: Option<Error>,
    stream_has_ended: bool,
}

enum Source {
    Objects(Live),
    /// With the start of a group that spans pieces.
    Bytes(Reader, Vec<u8>),
}

struct Live {
    pin: Option<Pinned<Payload>>,
    manager: Arc<Manager>,
    next_group: usize,
}

impl Live {
    fn groups<T: Value, C: Codec<T>>(&self) -> &[Vec<T>] {
        let objects = self.pin.as_ref().and_then(|pin| pin.objects.as_ref());
        objects.and_then(|objects| groups_of::<T, C>(objects.values())).unwrap_or_default()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.pin = None;
        self.manager.drop_discarded();
    }
}

impl<T: Value, C: Codec<T>> Values<T, C> {
    /// The next few values, of which there is at least one, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<&[T]>> {
        poll_fn(|cx| self.poll_fill(cx)).await?;
        let (start, len) = (self.used, self.group().len());
        self.used = len;
        Ok(Some(&self.group()[start..]).filter(|batch| !batch.is_empty()))
    }

    /// The next value, or `None` at the end.
    pub async fn next_value(&mut self) -> Result<Option<T>>
    where
        T: Clone,
    {
        poll_fn(|cx| self.poll_value(cx)).await
    }

    /// The next value, if it takes no waiting and no decoding.
    #[inline]
    pub(crate) fn ready_value(&mut self) -> Option<T>
    where
        T: Clone,
    {
        if let Source::Bytes(..) = self.source {
            return (self.used == 0).then(|| self.decoded.next())?;
        }
        let value = self.group().get(self.used)?.clone();
        self.used += 1;
        Some(value)
    }

    #[inline]
    fn poll_value(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<T>>>
    where
        T: Clone,
    {
        if let Some(value) = self.ready_value() {
            return Poll::Ready(Ok(Some(value)));
        }
        self.poll_fill(cx).map_ok(|()| self.ready_value())
    }

    fn group(&self) -> &[T] {
        match &self.source {
            Source::Objects(live) => {
                let index = live.next_group.wrapping_sub(1);
                live.groups::<T, C>().get(index).map_or(&[], Vec::as_slice)
            }
            Source::Bytes(..) => self.decoded.as_slice(),
        }
    }

    /// Moves on to the next group if the current one is used up. At the end, that is an empty one.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(error) = &self.failure {
            return Poll::Ready(Err(error.clone()));
        }
        if self.used < self.group().len() {
            return Poll::Ready(Ok(()));
        }
        match &mut self.source {
            Source::Objects(live) => live.next_group += 1,
            Source::Bytes(reader, partial) => {
                let group = ready!(poll_group((&self.codec, &self.id), reader, partial, cx));
                self.decoded =
                    group.inspect_err(|error| self.failure = Some(error.clone()))?.into_iter();
            }
        }
        self.used = 0;
        Poll::Ready(Ok(()))
    }
}

fn poll_group<T>(
    codec: (&impl Codec<T>, &BlockId),
    reader: &mut Reader,
    partial: &mut Vec<u8>,
    cx: &mut Context<'_>,
) -> Poll<Result<Vec<T>>> {
    loop {
        ready!(reader.poll_fill(cx))?;
        let buffered = reader.buffered();
        if partial.is_empty() && buffered.is_empty() {
            return Poll::Ready(Ok(Vec::new()));
        }
        if partial.is_empty()
            && let Some(group) = group_len(buffered).and_then(|len| buffered.get(..len))
        {
            let (values, len) = (decode_group(codec, group), group.len());
            reader.skip(len);
            return Poll::Ready(values);
        }
        let missing = group_len(partial).unwrap_or(HEADER_BYTES) - partial.len();
        let count = missing.min(buffered.len());
        partial.extend_from_slice(&buffered[..count]);
        reader.skip(count);
        if count == 0 || group_len(partial) == Some(partial.len()) {
            return Poll::Ready(decode_group(codec, &std::mem::take(partial)));
        }
    }
}

/// No value is ever pinned in place.
impl<T, C> Unpin for Values<T, C> {}

/// It ends after its first error.
impl<T: Value + Clone, C: Codec<T>> Stream for Values<T, C> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        if self.stream_has_ended {
            return Poll::Ready(None);
        }
        let value = ready!(self.poll_value(cx));
        self.stream_has_ended = value.is_err();
        Poll::Ready(value.transpose())
    }
}

impl<T, C> fmt::Debug for Values<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").field("id", &self.id).finish_non_exhaustive()
    }
}
