//! The results of a comparison. They serialize to what `--json` prints.

pub(crate) mod chart;
pub(crate) mod table;

use blockyard::Host;
use clap::ValueEnum;
use serde::{Serialize, Serializer};

use crate::{
    contenders::Contender,
    measurement::{Measurement, Metric},
    scenario::Scenario,
    targets::Verdict,
    trial::{Settings, name},
};

#[derive(Serialize)]
pub(crate) struct Report {
    kernel: String,
    cpus: usize,
    io: String,
    scale: f64,
    warm: bool,
    pub(crate) scenarios: Vec<ScenarioReport>,
}

#[derive(Serialize)]
pub(crate) struct ScenarioReport {
    #[serde(serialize_with = "by_name")]
    pub(crate) scenario: Scenario,
    pub(crate) cases: Vec<CaseReport>,
}

#[derive(Serialize)]
pub(crate) struct CaseReport {
    pub(crate) case: String,
    pub(crate) entries: Vec<Entry>,
    pub(crate) targets: Vec<Verdict>,
}

/// How one contender did in one case.
#[derive(Serialize)]
pub(crate) struct Entry {
    #[serde(serialize_with = "by_name")]
    pub(crate) contender: Contender,
    pub(crate) median: Measurement,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Rounds(Vec<Measurement>),
    Skipped(&'static str),
    Failed(String),
}

impl Report {
    pub(crate) fn new(settings: &Settings) -> Self {
        let host = Host::inspect();
        Self {
            kernel: host.kernel,
            cpus: host.cpus,
            io: settings.io.to_string(),
            scale: settings.scale,
            warm: settings.warm,
            scenarios: Vec::new(),
        }
    }

    fn cases(&self) -> impl Iterator<Item = &CaseReport> {
        self.scenarios.iter().flat_map(|scenario| &scenario.cases)
    }

    pub(crate) fn has_failure(&self) -> bool {
        let mut entries = self.cases().flat_map(|case| &case.entries);
        entries.any(|entry| matches!(entry.outcome, Outcome::Failed(_)))
    }
}

impl Entry {
    pub(crate) fn new(contender: Contender, outcome: Outcome) -> Self {
        let median = match &outcome {
            Outcome::Rounds(rounds) => Measurement::median(rounds),
            Outcome::Skipped(_) | Outcome::Failed(_) => Measurement::default(),
        };
        Self { contender, median, outcome }
    }

    /// The gap between the best and the worst round, as a share of the median.
    fn spread_percent(&self, metric: Metric) -> Option<f64> {
        let Outcome::Rounds(rounds) = &self.outcome else {
            return None;
        };
        let values = || rounds.iter().filter_map(|round| round.get(metric));
        let gap = values().reduce(f64::max)? - values().reduce(f64::min)?;
        (rounds.len() > 1).then_some(100.0 * gap / self.median.get(metric)?)
    }
}

fn by_name<S: Serializer>(choice: &impl ValueEnum, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name(choice))
}
