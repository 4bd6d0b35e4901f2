//! What a person sees at a terminal, and a script never does.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::pty::{self, OpenptFlags};

use crate::process::{Outcome, Run};
use crate::yard::{MIB, Yard, noise};

/// Runs `session` with a terminal to hand out, and returns all that was written to it.
fn on_terminal(session: impl FnOnce(File)) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let name = pty::ptsname(&screen, Vec::new()).unwrap();
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOCTTY);
    let terminal = options.open(name.to_str().unwrap()).unwrap();
    let shown = thread::spawn(|| {
        let mut shown = Vec::new();
        // A terminal ends with an error when its last user closes it.
        let _ = File::from(screen).read_to_end(&mut shown);
        shown
    });
    session(terminal);
    String::from_utf8(shown.join().unwrap()).unwrap()
}

/// A put whose input takes long enough to deserve a progress bar.
fn put_slowly(command: &mut Command) -> Outcome {
    let mut put = command.env("TERM", "xterm").start_piped();
    assert!(put.feed(&noise(MIB)));
    thread::sleep(Duration::from_millis(300));
    assert!(put.feed(&noise(MIB)));
    put.finish()
}

#[test]
fn progress_shows_on_a_terminal_only_and_is_wiped() {
    let yard = Yard::new();
    let shown = on_terminal(|terminal| {
        assert_eq!(put_slowly(yard.command("put a").stderr(terminal)).ok(), b"");
    });
    assert!(shown.contains("reading 1."), "{shown:?}");
    assert!(shown.ends_with("\r\x1b[2K"), "{shown:?}");

    let shown = on_terminal(|terminal| {
        put_slowly(yard.command("put --quiet b").stderr(terminal)).ok();
    });
    assert_eq!(shown, "");
    put_slowly(&mut yard.command("put c")).ok();
}

#[test]
fn ls_shows_a_table() {
    let yard = Yard::new();
    yard.put("two words", &noise(1536));
    let shown = on_terminal(|terminal| {
        yard.command("ls").stdout(terminal).run().ok();
    });
    let lines: Vec<_> = shown.lines().collect();
    assert!(lines[1].contains("1.5 KiB"), "{shown}");
    assert_eq!(lines[0].find("ID"), lines[1].find("two words"), "{shown}");
}

#[test]
fn arguments_cannot_drive_the_terminal() {
    const CLEAR_SCREEN: &str = "\x1b[2J";

    let yard = Yard::with(&["a"]);
    for line in ["put @", "put b @", "put --@", "put b --level @", "put b --io @"] {
        let shown = on_terminal(|terminal| {
            let mut command = yard.command(&line.replace('@', CLEAR_SCREEN));
            assert!(!command.stderr(terminal).run().status.success());
        });
        assert!(shown.contains("[2J"), "{line}: {shown:?}");
        assert!(!shown.contains(CLEAR_SCREEN), "{line}: {shown:?}");
    }
}
