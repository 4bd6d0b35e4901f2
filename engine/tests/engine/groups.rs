//! Listing by prefix and removing by group agree with a naive scan of the ids' texts.

use std::collections::BTreeSet;

use blockyard::{BlockId, BlockKind, Engine, Error, Group};
use fastrand::Rng;

use crate::numbered::*;
use crate::site::each_mode;
use crate::support::MIB;

/// Numbers that are prefixes of each other, or lie at the edge of a word or of a type.
#[rustfmt::skip]
const NUMBERS: [u64; 20] = [
    0, 1, 1, 1, 4, 10, 12, 19, 42, 63, 64, 120, 128, 1000, 429_496_729,
    u32::MAX as u64, 1 << 32, u64::MAX / 10, u64::MAX - 64, u64::MAX,
];

/// Each `#` stands for a number, and `%` for a hex digit. Near misses of Spark's forms are names.
#[rustfmt::skip]
const FORMS: [&str; 24] = [
    "rdd_#_#", "rdd_#_#", "shuffle_#_#", "shuffle_#_#_#", "shuffle_#_#_#_#", "shuffle_#_#_#.data",
    "shuffle_#_#_#.index", "shuffle_#_#_#.checksum", "broadcast_#", "broadcast_#_piece#",
    "taskresult_#", "input-#-#", "test_#", "rdd_#_notes", "rdd_0#_#", "rdd_#", "shuffle_#_",
    "broadcast_#_", "broadcast_#x", "é/#", "é/\u{10ffff}#", "r",
    "temp_local_00000000-0000-4000-8000-00000000000%",
    "temp_shuffle_%0000000-0000-4000-8000-000000000000",
];

fn number(random: &mut Rng) -> u64 {
    NUMBERS[random.usize(..NUMBERS.len())]
}

fn random_text(random: &mut Rng) -> String {
    let form = FORMS[random.usize(..FORMS.len())];
    let fill = |letter| match letter {
        '#' => number(random).to_string(),
        '%' => random.digit(16).to_string(),
        _ => letter.to_string(),
    };
    form.chars().map(fill).collect()
}

fn random_prefix(random: &mut Rng, least_chars: usize) -> String {
    let text = random_text(random);
    text.chars().take(random.usize(least_chars..=text.len().max(least_chars))).collect()
}

fn is_member(text: &str, group: &Group) -> bool {
    let is_sparks = text.parse::<BlockId>().unwrap().kind() != BlockKind::Name;
    let is_under = |lead: String| is_sparks && (text == lead || text.starts_with(&(lead + "_")));
    match group {
        Group::Rdd(rdd) => is_under(format!("rdd_{rdd}")),
        Group::Shuffle(shuffle) => is_under(format!("shuffle_{shuffle}")),
        Group::Broadcast(broadcast) => is_under(format!("broadcast_{broadcast}")),
        Group::Prefix(prefix) => text.starts_with(prefix),
        _ => unreachable!("the test makes no other group"),
    }
}

#[track_caller]
fn assert_listed(engine: &Engine, model: &BTreeSet<String>, prefix: &str) {
    let listed: Vec<_> =
        engine.list(prefix).unwrap().iter().map(|info| info.id.to_string()).collect();
    let expected: Vec<_> = model.iter().filter(|text| text.starts_with(prefix)).cloned().collect();
    assert_eq!(listed, expected, "prefix {prefix:?}");
}

#[test]
fn random_groups_and_prefixes_match_a_naive_model_across_restarts() {
    each_mode(|site| {
        let (mut random, mut model) = (Rng::with_seed(1), BTreeSet::new());
        for _ in 0..4 {
            let engine = site.dir(4 * MIB).open().unwrap();
            assert_listed(&engine, &model, "");
            for text in (0..1200).map(|_| random_text(&mut random)) {
                let put = engine.blocking().put(&text.parse().unwrap(), &b"x"[..], MEMORY_AND_DISK);
                assert_eq!(put.is_ok(), model.insert(text));
            }
            (0..300).for_each(|_| assert_listed(&engine, &model, &random_prefix(&mut random, 0)));
            for _ in 0..20 {
                let group = match random.u8(..5) {
                    0 => Group::Rdd(number(&mut random) as u32),
                    1 => Group::Shuffle(number(&mut random) as u32),
                    2 => Group::Broadcast(number(&mut random)),
                    _ => Group::Prefix(random_prefix(&mut random, 5)),
                };
                let before = model.len();
                model.retain(|text| !is_member(text, &group));
                let removed = engine.blocking().remove_group(&group).unwrap();
                assert_eq!(removed, before - model.len(), "{group:?}");
                assert_listed(&engine, &model, "");
            }
            model.retain(|text| !text.starts_with("temp_"));
        }
    });
}

#[test]
fn dropped_blocks_leave_their_group() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        put_all(&engine, 0..2000, 2000, MEMORY_ONLY);
        let kept = (0..2000).filter(|&number| has(&engine, number));
        let model: BTreeSet<_> = kept.map(|number| id(number).to_string()).collect();
        assert!(model.len() < 1000);
        assert_listed(&engine, &model, "taskresult_1");
        let removed = engine.blocking().remove_group(&Group::Prefix("task".into())).unwrap();
        assert_eq!((removed, engine.stats().memory_used_bytes), (model.len(), 0));
    });
}

#[test]
fn an_empty_prefix_removes_nothing() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        put(&engine, 0, 1, MEMORY_ONLY);
        let refused = engine.blocking().remove_group(&Group::Prefix(String::new()));
        assert!(matches!(refused, Err(Error::Config { .. })) && has(&engine, 0));
    });
}
