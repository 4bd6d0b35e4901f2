//! The scenarios: their cases, and who takes part.

use clap::{Args, ValueEnum, value_parser};

use crate::{
    access::Pattern, contenders::Contender, measurement::Metric, payloads::Size, trial::name,
};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Scenario {
    /// Gets of 100,000 blocks in memory, from 1 and 2 threads.
    MemoryGet,
    /// Memory-only puts that evict.
    MemoryPut,
    /// 2 GiB through a budget of 256 MiB, until it is all on the device.
    Spill,
    /// Random gets of spilled blocks, 64 in flight.
    ReadBack,
    /// Puts that are synced before they return, from 1 and 64 callers.
    DurablePut,
    /// Memory gets at a fixed rate, while another thread spills.
    Mixed,
    /// Two traces and a loop, with room for 2,000 blocks. One round.
    HitRatio,
    /// A million small blocks on disk: resident memory, and the cost of reopening. One round.
    Footprint,
}

/// One variation of a scenario.
#[derive(Args, Clone, Copy)]
pub(crate) struct Case {
    /// The block size, such as 100, 4k, 64m or mixed.
    #[arg(long, default_value_t = Size::PAGE)]
    pub(crate) size: Size,
    /// The order of gets.
    #[arg(long, default_value = "uniform")]
    pub(crate) pattern: Pattern,
    /// Threads in memory-get, and concurrent puts in durable-put.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(crate) callers: u16,
}

impl Scenario {
    /// The cases at the `chosen` sizes, or at the scenario's own if none is chosen.
    pub(crate) fn cases(self, chosen: &[Size]) -> Vec<Case> {
        let sizes = match self {
            Self::HitRatio => vec![Size::PAGE],
            Self::Footprint if chosen.is_empty() => vec![Size::Bytes(100), Size::PAGE],
            Self::Footprint => chosen.iter().copied().filter(|s| s.is_small()).collect(),
            _ if !chosen.is_empty() => chosen.to_vec(),
            Self::MemoryGet | Self::DurablePut => vec![Size::PAGE],
            _ => vec![Size::PAGE, Size::Bytes(64 << 10), Size::Bytes(1 << 20)],
        };
        let mut cases = Vec::new();
        for size in sizes {
            for &pattern in self.patterns() {
                cases.extend(self.callers().iter().map(|&callers| Case { size, pattern, callers }));
            }
        }
        cases
    }

    fn patterns(self) -> &'static [Pattern] {
        match self {
            Self::MemoryGet => &[Pattern::Uniform, Pattern::Zipf, Pattern::Hot],
            Self::HitRatio => &[Pattern::OrmBusy, Pattern::Web07, Pattern::Loop],
            _ => &[Pattern::Uniform],
        }
    }

    fn callers(self) -> &'static [u16] {
        match self {
            Self::MemoryGet => &[1, 2],
            Self::DurablePut => &[1, 64],
            _ => &[1],
        }
    }

    /// Names a case by what sets it apart in this scenario.
    pub(crate) fn label(self, case: Case) -> String {
        let mut label = case.size.to_string();
        if self.patterns().len() > 1 {
            label += &format!(" {}", name(&case.pattern));
        }
        if self.callers().len() > 1 {
            label += &format!(" ×{}", case.callers);
        }
        label
    }

    pub(crate) fn contenders(self, size: Size) -> &'static [Contender] {
        use Contender::*;
        match self {
            Self::MemoryGet => &[Blockyard, BlockyardMany, Foyer, QuickCache, Spark],
            Self::MemoryPut => &[Blockyard, Foyer, QuickCache, Memcpy],
            Self::Spill => &[Blockyard, BlockyardDir, Fio, FioSync, Foyer, Files, Spark],
            // Foyer's io_uring engine pays off only on small reads.
            Self::ReadBack if size.is_small() => &[Blockyard, Fio, FoyerDefault, FoyerUring, Files],
            Self::ReadBack => &[Blockyard, Fio, Foyer, Files],
            Self::DurablePut => &[BlockyardDir, Append],
            Self::Mixed => &[Blockyard, Foyer],
            Self::HitRatio => &[Blockyard, FoyerLru, FoyerLfu, FoyerS3fifo, FoyerSieve, QuickCache],
            Self::Footprint => &[BlockyardDir],
        }
    }

    /// Whether its targets are times. Counts hardly vary, so they need only one round.
    pub(crate) fn is_timed(self) -> bool {
        !matches!(self, Self::HitRatio | Self::Footprint)
    }

    /// The figure that charts draw, and whose spread the table gives.
    pub(crate) fn headline(self) -> Metric {
        match self {
            Self::MemoryGet | Self::DurablePut => Metric::OpsPerS,
            Self::MemoryPut | Self::Spill => Metric::MbPerS,
            Self::ReadBack => Metric::DiskGetsPerS,
            Self::Mixed => Metric::P999Us,
            Self::HitRatio => Metric::HitPercent,
            Self::Footprint => Metric::RssPerBlockBytes,
        }
    }

    /// What a reader must know to read the figures rightly.
    pub(crate) fn note(self) -> &'static str {
        match self {
            Self::MemoryGet | Self::MemoryPut => "latency is from a second run, at a fixed rate",
            Self::Spill | Self::ReadBack | Self::DurablePut => "latency is per call, at full load",
            Self::Mixed => "throughput is the spill's; latency and hits are the fixed-rate gets'",
            Self::HitRatio => "a miss puts the block",
            Self::Footprint => "memory is the growth per block, while writing and on reopening",
        }
    }
}
