//! A repeated `--dir` makes one store of several folders.

use std::fs;

use crate::process::Run;
use crate::yard::{MIB, Yard, noise};

#[test]
fn blocks_go_wherever_there_is_room() {
    let (yard, bytes) = (Yard::new(), noise(5 * MIB));
    let both = |line: &str| yard.command(&format!("{line} --dir second --disk 8m"));
    both("put a").pipe(&bytes).ok();
    both("put b").pipe(&bytes).ok();
    both("put c").pipe(&bytes).exits(5, "limit");
    both("put a").pipe(b"again").exits(4, "exists");
    assert!(both("get a").run().ok() == bytes && both("get b").run().ok() == bytes);

    let status = &both("status --json --check").run().json_lines()[0];
    assert_eq!(status["blocks"], 2);
    assert_eq!(status["folders"].as_array().unwrap().len(), 2);
    both("verify").run().ok();
    assert_eq!(both("doctor").run().text().matches("read it back").count(), 2);
    both("rm --all").run().exits(0, "removed 2 blocks");
}

#[test]
fn separate_puts_share_the_folders() {
    let yard = Yard::new();
    for number in 0..24 {
        yard.command(&format!("put --dir second --disk 1g {number}")).pipe(b"x").ok();
    }
    assert!((1..24).contains(&yard.ids().len()), "{:?} are in one folder", yard.ids());
}

#[test]
fn a_folder_that_has_gone_is_not_taken_for_an_absent_store() {
    let yard = Yard::with(&["a"]);
    let both = |line: &str| yard.command(&format!("{line} --dir second")).run();
    both("put b /dev/null").ok();
    fs::remove_dir_all(yard.path("second")).unwrap();
    for line in ["get a", "ls", "status --check", "verify", "rm -f a"] {
        both(line).exits(6, "second, though another --dir has one");
    }
    assert_eq!(yard.get("a"), b"a");
}
