//! Getting a block, or computing it once however many callers ask.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::manager::{Leader, Turn};
use crate::{Block, BlockId, Engine, Error, PutOptions, PutValues, Serde, Value, Values};

impl Engine {
    /// The block, computed and stored first if there is none.
    ///
    /// Of all callers that ask at once, one computes and the others get its block. If it fails,
    /// panics or is dropped, one of the others takes over. A `MEMORY_ONLY` block that finds no room
    /// is returned without being stored.
    ///
    /// ```
    /// # use blockyard::{BlockId, Engine, Error, StorageLevel};
    /// # let engine = Engine::builder().memory(8 << 20).open()?;
    /// # futures_lite::future::block_on(async {
    /// let compute = || async { Ok::<_, Error>(format!("{}", 6 * 7)) };
    /// let id = BlockId::rdd(1, 0);
    /// let block = engine.get_or_compute(&id, StorageLevel::MEMORY_AND_DISK, compute).await?;
    /// assert_eq!(block.into_bytes(), "42");
    /// # Ok::<(), Error>(()) })?; Ok::<(), Error>(())
    /// ```
    pub async fn get_or_compute<
        B: Into<Bytes>,
        E: From<Error>,
        F: Future<Output = Result<B, E>>,
    >(
        &self,
        id: &BlockId,
        options: impl Into<PutOptions>,
        compute: impl FnOnce() -> F,
    ) -> Result<Block, E> {
        let options = options.into();
        let fetch = |handed: Option<Block>| async move {
            match handed.filter(|block| block.payload().has_bytes) {
                Some(block) => Ok(Some(block)),
                None => self.get(id).await,
            }
        };
        let mut leader = match self.fetch_or_lead(id, fetch).await? {
            Ok(block) => return Ok(block),
            Err(leader) => leader,
        };
        let bytes: Bytes = compute().await?.into();
        let block = loop {
            match self.put_pinned(id, bytes.clone(), options).await {
                // A plain put got there first, and its block is the one that everyone sees.
                Err(Error::AlreadyExists { .. } | Error::NotFound { .. }) => {
                    if let Some(block) = self.get(id).await? {
                        break block;
                    }
                }
                Err(Error::MemoryFull { .. }) => break self.manager().copy_for_caller(&bytes)?,
                stored => break stored?,
            }
        };
        leader.block = Some(block.clone());
        Ok(block)
    }

    /// As [`Engine::get_or_compute`], for typed values. Values that do not fit at `MEMORY_ONLY` are
    /// an [`Error::MemoryFull`].
    pub async fn get_or_compute_values<T, I, E, F>(
        &self,
        id: &BlockId,
        options: impl Into<PutOptions>,
        compute: impl FnOnce() -> F,
    ) -> Result<Values<T>, E>
    where
        T: Value + Serialize + DeserializeOwned,
        I: IntoIterator<Item = T>,
        E: From<Error>,
        F: Future<Output = Result<I, E>>,
    {
        let options = options.into();
        let fetch = |pin: Option<Block>| async move {
            let values = self.get_values(id).await;
            drop(pin);
            values
        };
        let mut leader = match self.fetch_or_lead(id, fetch).await? {
            Ok(values) => return Ok(values),
            Err(leader) => leader,
        };
        let values = compute().await?.into_iter();
        match self.unroll(Serde, id, values, options).await {
            Ok((PutValues::Returned(returned), _)) => return Err(returned.into_error().into()),
            Ok((PutValues::Stored { .. }, pin)) => leader.block = pin,
            Err(Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(self.get_values(id).await?.ok_or_else(|| Error::NotFound { id: id.clone() })?)
    }

    /// What `fetch` finds, or else the right to compute it. `fetch` is given the block of the
    /// computation that it waited for, if any.
    async fn fetch_or_lead<'a, T, F: Future<Output = Result<Option<T>, Error>>>(
        &'a self,
        id: &'a BlockId,
        fetch: impl Fn(Option<Block>) -> F,
    ) -> Result<Result<T, Leader<'a>>, Error> {
        let mut handed = None;
        loop {
            if let Some(found) = fetch(handed).await? {
                return Ok(Ok(found));
            }
            handed = match self.manager().flights.join(id) {
                Turn::Wait(flight) => flight.outcome().await,
                // Another leader may have finished since the look above.
                Turn::Lead(leader) => return Ok(fetch(None).await?.ok_or(leader)),
            };
        }
    }
}
