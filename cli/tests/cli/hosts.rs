//! The commands work without privileges or io_uring, and `doctor` says what is missing.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::process::Run;
use crate::yard::{BINARY, MIB, Yard, io_modes, noise};

const NOBODY: u32 = 65_534;

/// Runs `test` on a thread whose children get `errno` from io_uring, as in a container.
fn without_io_uring(errno: i32, test: impl FnOnce() + Send) {
    let filter = SeccompFilter::new(
        [(libc::SYS_io_uring_setup, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            test();
        });
    });
}

/// `blockyard` as a user whom permissions bind, and who owns the yard.
fn unprivileged(yard: &Yard, arguments: &str) -> Command {
    if !rustix::process::geteuid().is_root() {
        return yard.command(arguments);
    }
    // The build folder may be closed to others. A child makes the copy, since a file that this
    // process had open for writing could leak into another test's fork and refuse to run.
    let copy = yard.path("blockyard");
    if !copy.exists() {
        let mut install = yard.program("install");
        install.args(["-m", "755", BINARY]).arg(&copy).run().ok();
        chown(yard.root(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let mut command = yard.program(copy);
    command.args(yard.command(arguments).get_args());
    command.uid(NOBODY).gid(NOBODY);
    command
}

#[test]
fn threads_take_over_where_io_uring_is_blocked() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        without_io_uring(errno, || {
            let yard = Yard::with(&["a"]);
            assert_eq!(yard.get("a"), b"a");
            let status = yard.command("status --json").run().json_lines();
            assert_eq!(status[0]["io_mode"], "threads");
            yard.command("ls --verbose").run().exits(0, "thread pool");
            yard.command("get a --io uring").run().exits(1, "io_uring");

            let report = yard.command("doctor").run().text();
            assert!(report.contains("warn  io_uring"), "{report}");
            assert!(report.contains("seccomp"), "{report}");
            yard.command("doctor --io uring").run().exits(1, "FAIL");
        });
    }
}

#[test]
fn an_ordinary_user_can_read_a_store_that_they_cannot_write() {
    let yard = Yard::new();
    let bytes = noise(2 * MIB);
    unprivileged(&yard, "put a").pipe(&bytes).ok();
    let set_mode = |mode| fs::set_permissions(yard.store(), Permissions::from_mode(mode)).unwrap();
    set_mode(0o500);

    assert!(unprivileged(&yard, "get a").run().ok() == bytes);
    unprivileged(&yard, "verify").run().ok();
    let mut put = unprivileged(&yard, "put b").start_piped();
    put.exit();
    put.finish().exits(1, "store: Permission denied");
    let report = unprivileged(&yard, "doctor").run().exits(1, "FAIL");
    assert!(report.contains("Permission denied"), "{report}");
    set_mode(0o700);
}

#[test]
fn get_respects_a_write_protected_file() {
    let yard = Yard::new();
    unprivileged(&yard, "put a").pipe(b"new").ok();
    fs::write(yard.path("out"), "protected").unwrap();
    fs::set_permissions(yard.path("out"), Permissions::from_mode(0o444)).unwrap();
    let get = unprivileged(&yard, "get a -o out").run();
    get.exits(1, "out: Permission denied");
    assert_eq!(fs::read(yard.path("out")).unwrap(), b"protected");
}

#[test]
fn doctor_tries_the_disk_and_leaves_nothing() {
    for yard in [Yard::new(), Yard::with(&["a"])] {
        let before = yard.tree();
        for io in io_modes() {
            let report = yard.command("doctor --io").arg(io).run().text();
            assert!(report.contains(&format!("back with --io {io}")), "{report}");
        }
        assert_eq!(yard.tree(), before);
    }
}

#[test]
fn doctor_gives_a_remedy_for_each_shortfall() {
    let yard = Yard::new();
    let report = yard.shell("ulimit -n 100; blockyard doctor").run().text();
    assert!(report.contains("warn  open files  up to 100"), "{report}");
    assert!(report.contains("ulimit -n"), "{report}");
    let count = |mark| report.lines().filter(|line| line.starts_with(mark)).count();
    assert_eq!(count("warn"), count("        remedy"), "{report}");
}
