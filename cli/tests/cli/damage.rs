//! Damage is reported with exit code 6, never passed on as data.

use std::fs::File;
use std::io;

use crate::process::Run;
use crate::yard::{MIB, Yard, io_modes, noise};

fn damaged_yard() -> Yard {
    let yard = Yard::with(&["before"]);
    let bytes = noise(5000);
    yard.put("victim", &bytes);
    yard.put("after", b"after");
    yard.corrupt(&bytes[100..132]);
    yard
}

#[test]
fn a_sound_store_verifies() {
    let report = Yard::with(&["a", "bc"]).command("verify").run().text();
    assert_eq!(report, "checked 2 blocks (3 B): no damage\n");
}

#[test]
fn a_flipped_bit_fails_its_own_block_only() {
    let yard = damaged_yard();
    for io in io_modes() {
        let run = |line: &str| yard.command(&format!("{line} --io {io}")).run();
        assert_eq!(run("get victim").exits(6, "victim"), "");
        let report = run("verify").exits(6, "damaged in 1 place");
        assert!(report.contains("victim"), "{report}");
        assert_eq!(run("get before").ok(), b"before");
        assert_eq!(run("get after").ok(), b"after");
    }
}

#[test]
fn the_remedies_that_verify_names_work() {
    for remedy in ["rm victim", "put --replace victim /dev/null"] {
        let yard = damaged_yard();
        yard.command(remedy).run().ok();
        yard.command("verify").run().ok();
    }
}

#[test]
fn verify_fails_even_if_nobody_reads_its_report() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let yard = damaged_yard();
    let verify = yard.command("verify").stdout(writer).run();
    verify.exits(6, "damaged");
}

#[test]
fn status_check_fails_on_a_truncated_file() {
    let yard = Yard::with(&["small"]);
    yard.put("large", &noise(12 * MIB));
    let mut files = yard.tree().into_iter().map(|(path, _)| path);
    let path = files.find(|path| path.extension() == Some("blk".as_ref()));
    let file = File::options().write(true).open(path.unwrap()).unwrap();
    file.set_len(100).unwrap();

    let status = yard.command("status --json").run().json_lines();
    assert_eq!(status[0]["damage"].as_array().unwrap().len(), 1);
    for line in ["status --check", "verify"] {
        let report = yard.command(line).run().exits(6, "damaged");
        assert!(report.contains(".blk"), "{report}");
    }
    yard.command("ls").run().exits(0, "damaged");
    yard.command("doctor").run().exits(1, "FAIL");
    assert_eq!(yard.get("small"), b"small");
}
