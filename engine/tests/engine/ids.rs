//! Ids have Spark's text forms, and every id prints as it was typed.

use blockyard::{BlockId, BlockKind, Error};

use crate::numbered::DISK_ONLY;
use crate::site::{each_mode, paths_under};
use crate::support::MIB;

const UUID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

#[track_caller]
fn parse(text: &str) -> BlockId {
    let id: BlockId = text.parse().unwrap();
    assert_eq!(id.to_string(), text);
    id
}

/// Each constructor with the text that Spark gives its kind.
fn spark_forms(a: u32, wide: u64, b: u32, c: u32) -> [(BlockId, String, BlockKind); 10] {
    use BlockKind::*;
    let map = format!("shuffle_{a}_{wide}");
    let batch = BlockId::shuffle_batch(a, wide, b, c);
    let (data, index) = (BlockId::shuffle_data(a, wide), BlockId::shuffle_index(a, wide));
    let checksum = BlockId::shuffle_checksum(a, wide);
    let (broadcast, piece) = (BlockId::broadcast(wide), BlockId::broadcast_piece(wide, b));
    let result = BlockId::task_result(wide);
    [
        (BlockId::rdd(a, b), format!("rdd_{a}_{b}"), Rdd),
        (BlockId::shuffle(a, wide, b), format!("{map}_{b}"), Shuffle),
        (batch, format!("{map}_{b}_{c}"), ShuffleBatch),
        (data, format!("{map}_0.data"), ShuffleData),
        (index, format!("{map}_0.index"), ShuffleIndex),
        (checksum, format!("{map}_0.checksum"), ShuffleChecksum),
        (broadcast, format!("broadcast_{wide}"), Broadcast),
        (piece, format!("broadcast_{wide}_piece{b}"), Broadcast),
        (result, format!("taskresult_{wide}"), TaskResult),
        (BlockId::input(a, wide), format!("input-{a}-{wide}"), Input),
    ]
}

#[test]
fn constructors_print_and_parse_as_spark_does() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut number = || rng.u64(..) >> rng.u32(..64);
    let random = (0..2000).map(|_| (number() as u32, number(), number() as u32, number() as u32));
    let extremes = [(0, 0, 0, 0), (u32::MAX, u64::MAX, u32::MAX, u32::MAX)];
    for (a, wide, b, c) in random.chain(extremes) {
        for (id, text, kind) in spark_forms(a, wide, b, c) {
            assert_eq!(id.to_string(), text);
            assert_eq!(parse(&text), id);
            assert_eq!((id.kind(), id.is_temp()), (kind, false), "{text}");
        }
    }
}

#[test]
fn kinds_without_a_constructor_are_recognised() {
    for (text, kind, is_temp) in [
        (format!("temp_local_{UUID}"), BlockKind::TempLocal, true),
        (format!("temp_shuffle_{UUID}"), BlockKind::TempShuffle, true),
        ("test_anything at all".into(), BlockKind::Test, false),
        ("broadcast_7_meta".into(), BlockKind::Broadcast, false),
    ] {
        let id = parse(&text);
        assert_eq!((id.kind(), id.is_temp()), (kind, is_temp), "{text}");
    }
}

#[test]
fn text_that_is_not_canonical_is_a_free_name() {
    for text in [
        "rdd_01_0",
        "rdd_+1_0",
        "rdd_-1_0",
        "rdd_1",
        "rdd_1_0_",
        "rdd_1_0 ",
        "RDD_1_0",
        "rdd_4294967296_0",
        "shuffle_1_18446744073709551616_0",
        "shuffle_1_2_0.checksum.ADLER32",
        "shufflePush_1_0_2_3",
        "broadcast_1_",
        "input_1_2",
        "temp_local_1",
        &format!("temp_local_{}", UUID.to_uppercase()),
        &format!("temp_local_{}", UUID.replace('-', "")),
    ] {
        let id = parse(text);
        assert_eq!((id.kind(), id.is_temp()), (BlockKind::Name, false), "{id}");
    }
}

#[test]
fn ids_compare_as_their_texts_do() {
    let starts = ["rdd_", "shuffle_", "broadcast_", "input-", "é"];
    let pieces = ["0", "1", "10", "9", "_", "_", "_2", "-", ".data"];
    let mut rng = fastrand::Rng::with_seed(2);
    let mut text = || {
        let start = rng.choice(starts).unwrap().to_string();
        (0..rng.usize(..6)).fold(start, |text, _| text + rng.choice(pieces).unwrap())
    };
    for _ in 0..20_000 {
        let (a, b) = (text(), text());
        assert_eq!(parse(&a).cmp(&parse(&b)), a.cmp(&b), "{a} and {b}");
        assert_eq!(parse(&a) == parse(&b), a == b, "{a} and {b}");
        assert_eq!(parse(&a).starts_with(&b), a.starts_with(&b), "{a} and {b}");
    }
}

#[test]
fn bad_ids_are_refused_with_a_printable_reason() {
    for (text, reason) in [
        ("", "empty"),
        (&*"x".repeat(1025), "too long"),
        (&*"é".repeat(513), "too long"),
        ("a\nb", "control character"),
        ("rdd_1_0\0", "control character"),
        ("\x1b[2J", "control character"),
        ("\u{85}", "control character"),
    ] {
        let error = text.parse::<BlockId>().unwrap_err();
        let message = error.to_string();
        assert!(matches!(error, Error::InvalidId { .. }), "{message}");
        assert!(message.contains(reason), "{message}");
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

#[test]
fn free_names_survive_a_restart_and_never_become_paths() {
    each_mode(|site| {
        let longest = "é".repeat(512);
        let mut names = ["../sibling", "a/b", ".", "reserve", " ", "名前", &longest];
        names.sort_unstable();
        // Large enough for a file each.
        let bytes_of = |name: &str| name.repeat(MIB / name.len());
        let engine = site.dir(MIB).open().unwrap();
        for name in names {
            (engine.blocking()).put(&parse(name), bytes_of(name).as_bytes(), DISK_ONLY).unwrap();
        }
        drop(engine);

        let engine = site.dir(MIB).open().unwrap();
        let listed = engine.list("").unwrap().into_iter().map(|info| info.id);
        assert_eq!(listed.collect::<Vec<_>>(), names.map(parse));
        for name in names {
            let block = engine.blocking().get(&parse(name)).unwrap().unwrap();
            assert!(block.into_bytes() == bytes_of(name), "{name}");
        }
        let paths = paths_under(&site.root);
        let in_store = |path: &std::path::PathBuf| path.parent() == Some(&site.store());
        assert!(paths[1..].iter().all(in_store), "{paths:?}");
    });
}
