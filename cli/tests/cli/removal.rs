//! `rm` removes what it was asked to, and nothing else.

use std::thread;
use std::time::Duration;

use crate::process::Run;
use crate::yard::Yard;

#[test]
fn named_blocks_go_even_when_one_is_missing() {
    let yard = Yard::with(&["a", "b", "c", "d"]);
    yard.command("rm a a").run().ok();
    yard.command("rm x b y").run().exits(3, "'x', 'y'");
    yard.command("rm -f x c").run().ok();
    assert_eq!(yard.ids(), ["d"]);
    yard.command("get a").run().exits(3, "no block 'a'");
}

#[test]
fn a_prefix_or_all_says_how_much_went() {
    let yard = Yard::with(&["rdd_1_0", "rdd_1_1", "rdd_10_0", "other"]);
    let rm = |line| yard.command(line).run();
    rm("rm --prefix rdd_1_").exits(0, "removed 2 blocks (14 B)");
    rm("rm --prefix nothing").exits(0, "removed 0 blocks");
    assert_eq!(yard.ids(), ["other", "rdd_10_0"]);
    rm("rm --all --quiet").ok();
    assert_eq!(yard.ids(), [""; 0]);
}

#[test]
fn older_than_spares_the_young_and_combines_with_a_prefix() {
    let yard = Yard::with(&["job/a", "other"]);
    thread::sleep(Duration::from_secs(2));
    let rm = |line| yard.command(line).run();
    rm("rm --older-than 90m").exits(0, "removed 0 blocks");
    rm("rm --older-than 1s --prefix job/").exits(0, "removed 1 block ");
    assert_eq!(yard.ids(), ["other"]);
}

#[test]
fn a_dry_run_lists_and_changes_nothing() {
    let yard = Yard::with(&["a1", "a2", "b"]);
    let before = yard.tree();
    let dry_run = yard.command("rm --dry-run --prefix a").run();
    assert_eq!(dry_run.exits(0, "would remove 2 blocks"), "a1\na2\n");
    let dry_run = yard.command("rm --dry-run b x").run();
    assert_eq!(dry_run.exits(3, "'x'"), "b\n");
    assert_eq!(yard.tree(), before);
}

#[test]
fn an_unclear_request_removes_nothing() {
    let yard = Yard::with(&["a"]);
    for (line, message) in [
        ("rm", "required"),
        ("rm -f", "required"),
        ("rm --prefix=", "empty prefix"),
        ("rm --all a", "cannot be used with"),
        ("rm --all --prefix b", "cannot be used with"),
        ("rm --older-than 1d a", "cannot be used with"),
        ("rm --older-than 0", "needs a unit"),
        ("rm a --dryrun", "--dry-run"),
    ] {
        yard.command(line).run().exits(2, message);
    }
    assert_eq!(yard.ids(), ["a"]);
}
