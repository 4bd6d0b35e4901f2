//! The resident memory of this process, which means something only in a child.

use std::fs;

use crate::support::{KIB, MIB};

fn status_bytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = value.unwrap().trim_end_matches("kB").trim();
    kib.parse::<usize>().unwrap() * KIB
}

/// What is resident now, without the pages of the program itself.
pub(crate) fn resident_bytes() -> usize {
    status_bytes("RssAnon:")
}

/// Runs `work`, and checks the peak of resident memory against the documented formula.
#[track_caller]
pub(crate) fn assert_resident_within_formula(
    budget_bytes: usize,
    blocks: u64,
    work: impl FnOnce(),
) {
    let baseline = status_bytes("VmRSS:");
    work();
    let peak = status_bytes("VmHWM:") - baseline;
    let allowed = budget_bytes + budget_bytes / 10 + 96 * blocks as usize + 8 * MIB;
    assert!(peak <= allowed, "{peak} bytes were resident, over {allowed}");
}
