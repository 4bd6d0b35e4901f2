//! Seeded data that looks like a pipeline's. The criterion benches share this file.

use std::{borrow::Cow, io::Write};

use blockyard::{BlockId, Group, Value};
use fastrand::Rng;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) const GROUP_BLOCKS: u32 = 1_000;
const SECTIONS: [&str; 6] = ["cart", "search", "account/orders", "items", "help", "static/images"];

/// A typed value to measure with.
pub(crate) trait Item: Value + Serialize + DeserializeOwned + Clone + PartialEq {
    fn draw(rng: &mut Rng) -> Self;

    /// Depends on every field, and costs next to nothing, so that a timed read can use it.
    fn digest(&self) -> u64;
}

pub(crate) fn items<T: Item>(count: usize) -> Vec<T> {
    let mut rng = Rng::with_seed(2);
    (0..count).map(|_| T::draw(&mut rng)).collect()
}

/// A hashed key and a count.
pub(crate) type Pair = (u64, u64);

impl Item for Pair {
    fn draw(rng: &mut Rng) -> Self {
        (rng.u64(..), rng.u64(..10_000))
    }

    #[inline]
    fn digest(&self) -> u64 {
        self.0 ^ self.1
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Visit {
    user: u64,
    page: String,
    seconds: u32,
}

impl Value for Visit {
    fn type_name() -> Cow<'static, str> {
        "visit".into()
    }

    fn heap_bytes(&self) -> usize {
        self.page.heap_bytes()
    }
}

impl Item for Visit {
    fn draw(rng: &mut Rng) -> Self {
        let page = format!("https://shop.example{}", path(rng));
        Self { user: rng.u64(..1 << 40), page, seconds: rng.u32(..600) }
    }

    #[inline]
    fn digest(&self) -> u64 {
        self.user ^ self.page.len() as u64 ^ u64::from(self.seconds)
    }
}

fn path(rng: &mut Rng) -> String {
    format!("/{}/{}", SECTIONS[rng.usize(..SECTIONS.len())], rng.u32(..100_000))
}

/// A web server's log: fixed words between rising times and random numbers.
pub(crate) fn fill_with_log_lines(mut rest: &mut [u8]) {
    let (mut rng, mut time_ms) = (Rng::with_seed(3), 1_700_000_000_000_u64);
    while !rest.is_empty() {
        time_ms += rng.u64(..20);
        let (level, status) = if rng.u8(..20) == 0 { ("WARN", 503) } else { ("INFO", 200) };
        let (worker, user, took_ms) = (rng.u8(..16), rng.u32(..50_000), rng.u32(..400));
        let line = format!(
            "{time_ms} {level} [worker-{worker}] request finished: method=GET path={} \
             status={status} user={user} took_ms={took_ms}\n",
            path(&mut rng)
        );
        // The last line is cut short where the room ends.
        rest.write_all(line.as_bytes()).ok();
    }
}

/// A way to name numbered groups, and the blocks in them.
#[derive(Clone, Copy)]
pub(crate) struct Grouping {
    pub(crate) group: fn(u32) -> Group,
    pub(crate) member: fn(u32, u32) -> BlockId,
}

impl Grouping {
    pub(crate) const RDD: Self = Self { group: Group::Rdd, member: BlockId::rdd };
    pub(crate) const SHUFFLE: Self = Self {
        group: Group::Shuffle,
        member: |shuffle, map| BlockId::shuffle_data(shuffle, map.into()),
    };
    pub(crate) const PREFIX: Self = Self {
        group: |job| Group::Prefix(format!("job-{job}.")),
        member: |job, part| format!("job-{job}.part-{part}").parse().expect("the name is valid"),
    };

    pub(crate) fn members(self, group: u32) -> impl Iterator<Item = BlockId> {
        (0..GROUP_BLOCKS).map(move |index| (self.member)(group, index))
    }

    /// The blocks of all `groups`, taking turns, so that no group lies together in memory.
    pub(crate) fn interleaved(self, groups: u32) -> impl Iterator<Item = BlockId> {
        (0..groups * GROUP_BLOCKS).map(move |n| (self.member)(n % groups, n / groups))
    }
}
