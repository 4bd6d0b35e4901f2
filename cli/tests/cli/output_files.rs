//! `get -o` leaves a whole file or what was there before.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};

use crate::process::Run;
use crate::yard::{MIB, Yard, noise};

#[test]
fn a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode() {
    let yard = Yard::with(&["a"]);
    fs::write(yard.path("old"), "much longer than the block").unwrap();
    fs::set_permissions(yard.path("old"), Permissions::from_mode(0o600)).unwrap();
    let script = "umask 022; blockyard get a -o new; blockyard get a -o old";
    assert_eq!(yard.shell(script).run().ok(), b"");
    for (name, mode) in [("new", 0o644), ("old", 0o600)] {
        assert_eq!(fs::read(yard.path(name)).unwrap(), b"a");
        let permissions = yard.path(name).metadata().unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, mode);
    }
    assert_eq!(fs::read_dir(yard.root()).unwrap().count(), 3);
}

#[test]
fn a_failure_leaves_no_new_file_and_spares_an_old_one() {
    let yard = Yard::new();
    let bytes = noise(12 * MIB);
    yard.put("torn", &bytes);
    yard.corrupt(&bytes[11 * MIB..][..32]);
    fs::write(yard.path("old"), "precious").unwrap();
    let before = yard.tree();
    for file in ["new", "old"] {
        for (what, code) in [("absent", 3), ("torn --range 1g..", 1), ("torn", 6)] {
            let line = format!("get --memory 1m -o {file} {what}");
            yard.command(&line).run().exits(code, "");
        }
    }
    assert_eq!(yard.tree(), before);
    assert_eq!(fs::read(yard.path("old")).unwrap(), b"precious");
}

#[test]
fn a_kill_in_mid_write_leaves_nothing() {
    let yard = Yard::new();
    yard.put("a", &noise(2 * MIB));
    let before = yard.tree();
    // The kernel ends the process with SIGXFSZ when the file reaches the limit.
    let script = "ulimit -c 0 -f 1024; exec blockyard get a -o out";
    assert!(!yard.shell(script).run().status.success());
    assert_eq!(yard.tree(), before);
}

#[test]
fn a_link_is_followed_and_survives() {
    let yard = Yard::with(&["a", "b"]);
    fs::create_dir(yard.path("links")).unwrap();
    symlink("../real", yard.path("links/out")).unwrap();
    for id in ["a", "b"] {
        yard.command("get -o links/out").arg(id).run().ok();
        assert_eq!(fs::read(yard.path("real")).unwrap(), id.as_bytes());
        assert!(yard.path("links/out").is_symlink());
    }
}

#[test]
fn devices_and_fifos_are_written_in_place() {
    let yard = Yard::with(&["a"]);
    let script = "
        mkfifo fifo
        blockyard get a -o fifo & cat fifo; wait $!
        blockyard get a -o /dev/null
        blockyard get a -o -
        blockyard get a -o /dev/stdout | cat
        printf log: > log; blockyard get a -o /dev/stdout >> log; cat log";
    assert_eq!(yard.shell(script).run().text(), "aaalog:a");
    assert!(yard.path("fifo").metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_place_that_cannot_take_the_bytes_is_named() {
    let yard = Yard::with(&["a"]);
    for (line, code, message) in [
        ("get a -o /dev/full", 5, "/dev/full: No space left"),
        ("get a -o absent/out", 1, "absent/out: No such file"),
        ("get a -o store", 1, "store: Is a directory"),
    ] {
        yard.command(line).run().exits(code, message);
    }
    let listing = yard.shell("blockyard ls > /dev/full").run();
    listing.exits(5, "stdout: No space left");
}
