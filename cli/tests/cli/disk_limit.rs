//! `--disk` bounds the store and the spool, and a full store recovers.

use std::fs;

use crate::process::Run;
use crate::yard::{MIB, Yard, io_modes, noise};

#[test]
fn endless_input_stops_at_the_limit() {
    let yard = Yard::with(&["a"]);
    let before = yard.tree();
    // Should the limit be ignored, the size limit on files ends the test before the disk fills.
    let script = "ulimit -c 0 -f 16384; blockyard put --disk 8m b /dev/zero";
    yard.shell(script).run().exits(5, "raise --disk");
    assert_eq!(yard.tree(), before);
}

#[test]
fn the_spool_counts_what_the_store_already_holds() {
    let yard = Yard::new();
    yard.put("a", &noise(10 * MIB));
    let mut put = yard.command("put --disk 16m b").start_piped();
    assert!(!put.feed(&noise(9 * MIB)));
    put.finish().exits(5, "6.0 MiB left of its 16.0 MiB limit");
}

#[test]
fn a_full_store_takes_blocks_again_after_a_remove() {
    let bytes = noise(20 * MIB);
    for io in io_modes() {
        let yard = Yard::new();
        fs::write(yard.path("in"), &bytes).unwrap();
        let run = |line: &str| yard.command(&format!("{line} --disk 36m --io {io}")).run();
        run("put a in").ok();
        run("put b in").exits(5, "limit");
        run("put b in --level memory-and-disk").exits(5, "limit");
        assert_eq!(yard.ids(), ["a"]);
        run("rm a").ok();
        run("put b in").ok();
        assert!(yard.get("b") == bytes);
    }
}

#[test]
fn evictable_blocks_make_way_oldest_first_for_a_file_or_a_pipe() {
    let (yard, bytes) = (Yard::with(&["lasting"]), noise(5 * MIB));
    fs::write(yard.path("in"), &bytes).unwrap();
    for id in ["a", "b", "c"] {
        yard.command("put --disk 16m --evictable").args([id, "in"]).run().ok();
    }
    assert_eq!(yard.ids(), ["b", "c", "lasting"]);
    assert_eq!(yard.command("ls --json c").run().json_lines()[0]["evictable"], true);
    yard.command("put --disk 16m piped").pipe(&noise(10 * MIB)).ok();
    assert_eq!(yard.ids(), ["lasting", "piped"]);
    yard.command("put --disk 16m --evictable d in").run().exits(5, "limit");
}
