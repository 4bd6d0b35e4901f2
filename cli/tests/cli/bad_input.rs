//! Bad input gets its cause and the right exit code, and changes nothing.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::process::Run;
use crate::yard::Yard;

#[test]
fn a_bad_value_is_a_usage_error_that_names_the_cause() {
    let yard = Yard::new();
    for (line, cause) in [
        ("put a --memory lots", "starts with a number"),
        ("put a --memory -1g", "negative"),
        ("put a --memory 64", "at least 1.0 MiB"),
        ("put a --disk 10q", "unknown unit \"q\""),
        ("put a --disk 1k", "at least 4.0 MiB"),
        ("put a --cores 0", "at least 1"),
        ("put a --io epoll", "threads"),
        ("put a --level tape", "disk-only"),
        ("put a --compress gzip", "lz4 or zstd"),
        ("put a --dir ./store /dev/null", "given twice"),
        ("get a --range 20..10", "before its start"),
        ("get a --range -5..", "negative"),
        ("rm --older-than 7", "needs a unit"),
        ("ls --prefix=", "empty prefix"),
        ("doctor --memory 64", "at least 1.0 MiB"),
    ] {
        yard.command(line).run().exits(2, cause);
    }
    assert_eq!(yard.tree(), []);
}

#[test]
fn a_put_that_could_not_keep_its_promise_is_refused() {
    let yard = Yard::new();
    for (line, cause) in [
        ("put a --level memory-only", "would vanish"),
        ("put a --level memory-only-ser", "would vanish"),
        ("put a --level MEMORY_AND_DISK_2", "2 copies"),
        ("put a --level disk_only_3", "3 copies"),
        ("put temp_local_123e4567-e89b-42d3-a456-426614174000", "temp id"),
    ] {
        yard.command(line).pipe(b"data").exits(2, cause);
    }
    assert_eq!(yard.tree(), []);
}

#[test]
fn a_malformed_id_is_refused() {
    let yard = Yard::new();
    let long = "x".repeat(1025);
    for (id, cause) in [
        (OsStr::new(""), "empty"),
        (OsStr::new(&long), "1024"),
        (OsStr::new("two\nlines"), "control"),
        (OsStr::from_bytes(b"\xff"), "UTF-8"),
    ] {
        yard.command("put").arg(id).run().exits(2, cause);
    }
    assert_eq!(yard.tree(), []);
}

#[test]
fn an_unreadable_input_creates_no_store() {
    let yard = Yard::new();
    let put = |line| yard.command(line).run();
    put("put a absent").exits(1, "absent: No such file");
    put("put a .").exits(1, "it is a folder");
    assert_eq!(yard.tree(), []);
}

#[test]
fn a_file_given_as_the_id_is_pointed_out() {
    let yard = Yard::new();
    fs::write(yard.path("report.csv"), "rows").unwrap();
    let forgetful = yard.command("put report.csv").run();
    forgetful.exits(0, "not the file 'report.csv'");
    yard.command("put --replace report.csv").pipe(b"meant").ok();
}

#[test]
fn an_input_that_fails_midway_stores_nothing() {
    let yard = Yard::with(&["a"]);
    // A regular file that opens, and fails at the first read.
    let failed = yard.command("put --replace a /proc/self/mem").run();
    failed.exits(1, "cannot read /proc/self/mem");
    assert_eq!(yard.get("a"), b"a");
}

#[test]
fn a_folder_of_other_files_is_left_alone() {
    let yard = Yard::new();
    fs::create_dir(yard.store()).unwrap();
    fs::write(yard.path("store/thesis.tex"), "not ours").unwrap();
    let before = yard.tree();
    for line in ["put a store/thesis.tex", "put a", "rm --all", "doctor"] {
        yard.command(line).run().exits(1, "store");
    }
    assert_eq!(yard.tree(), before);
}
