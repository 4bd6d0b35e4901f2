//! Commands share a folder without deadlock, and behave in a pipe.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};

use blockyard::{BlockId, StorageLevel};

use crate::process::Run;
use crate::yard::{MIB, Yard, io_modes, noise};

#[test]
fn a_block_can_be_piped_back_into_its_own_folder() {
    let bytes = noise(3 * MIB);
    for io in io_modes() {
        let yard = Yard::new();
        yard.put("a", &bytes);
        let script = format!(
            "blockyard get --io {io} a | gzip -1 | blockyard put --io {io} b
             blockyard get --io {io} b | gzip -d | blockyard put --io {io} --replace b"
        );
        yard.shell(&script).run().ok();
        assert!(yard.get("b") == bytes);
    }
}

#[test]
fn parallel_puts_share_a_fresh_folder() {
    for io in io_modes() {
        let yard = Yard::new();
        let script = format!(
            "for n in $(seq 12); do echo file $n > f$n; done
             seq 12 | xargs -P4 -I@ sh -c 'echo pipe @ | blockyard put -q --io {io} p@' &
             seq 12 | xargs -P4 -I@ blockyard put -q --io {io} f@ f@
             wait $!"
        );
        yard.shell(&script).run().ok();
        for n in 1..=12 {
            assert_eq!(yard.get(&format!("f{n}")), format!("file {n}\n").as_bytes());
            assert_eq!(yard.get(&format!("p{n}")), format!("pipe {n}\n").as_bytes());
        }
    }
}

#[test]
fn a_put_that_waits_for_stdin_holds_no_lock() {
    let yard = Yard::with(&["old"]);
    let mut slow = yard.command("put slow").start_piped();
    // More than a pipe holds, so the put is known to be reading.
    let bytes = noise(2 * MIB);
    assert!(slow.feed(&bytes));
    yard.put("quick", b"quick");
    yard.command("rm old").run().ok();
    slow.finish().ok();
    assert!(yard.get("slow") == bytes);
}

#[test]
fn a_put_that_waits_for_a_fifo_holds_no_lock() {
    let yard = Yard::new();
    yard.shell("mkfifo fifo").run().ok();
    let slow = yard.command("put slow fifo").start();
    let mut fifo = File::create(yard.path("fifo")).unwrap();
    let bytes = noise(2 * MIB);
    fifo.write_all(&bytes).unwrap();
    yard.put("quick", b"quick");
    drop(fifo);
    slow.finish().ok();
    assert!(yard.get("slow") == bytes);
}

#[test]
fn of_two_puts_of_one_id_the_first_to_finish_wins() {
    let yard = Yard::new();
    let mut slow = yard.command("put a").start_piped();
    assert!(slow.feed(&noise(MIB)));
    yard.put("a", b"quick");
    slow.finish().exits(4, "already exists");
    assert_eq!(yard.get("a"), b"quick");
}

#[test]
fn a_doomed_put_fails_without_waiting_for_its_input() {
    let yard = Yard::with(&["a"]);
    assert_eq!(yard.command("put a").start_piped().exit().code(), Some(4));

    let yard = Yard::new();
    fs::write(yard.store(), "a file").unwrap();
    assert_eq!(yard.command("put a").start_piped().exit().code(), Some(1));

    let yard = Yard::new();
    fs::create_dir(yard.store()).unwrap();
    fs::write(yard.path("store/thesis.tex"), "not ours").unwrap();
    assert_eq!(yard.command("put a").start_piped().exit().code(), Some(1));
}

#[test]
fn the_spool_is_a_nameless_file_in_the_store_that_dies_with_the_put() {
    let yard = Yard::with(&["a"]);
    let before = yard.tree();
    let mut put = yard.command("put b").start_piped();
    assert!(put.feed(&noise(3 * MIB)));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", put.0.id())).unwrap();
    let mut open = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let store = yard.store().canonicalize().unwrap();
    assert!(open.any(|path| path.starts_with(&store) && !path.exists()));
    drop(put);
    assert_eq!(yard.tree(), before);
}

#[test]
fn write_commands_say_that_they_wait_and_then_take_their_turn() {
    let yard = Yard::with(&["old"]);
    let writer = yard.writer();
    let mut waiting = ["put new /dev/null", "rm old"].map(|line| yard.command(line).start());
    for command in &mut waiting {
        let mut note = String::new();
        let mut stderr = BufReader::new(command.0.stderr.as_mut().unwrap());
        stderr.read_line(&mut note).unwrap();
        assert!(note.contains("waiting for another writer"), "{note}");
    }
    assert_eq!(yard.ids(), ["old"]);
    drop(writer);
    for command in waiting {
        command.finish().ok();
    }
    assert_eq!(yard.ids(), ["new"]);
}

#[test]
fn read_commands_work_beside_a_writer() {
    let yard = Yard::with(&["a"]);
    let _writer = yard.writer();
    assert_eq!(yard.get("a"), b"a");
    for line in ["ls", "status --check", "verify", "doctor", "rm --dry-run a"] {
        yard.command(line).run().ok();
    }
}

#[test]
fn a_busy_writer_is_not_mistaken_for_damage() {
    let yard = Yard::with(&["a"]);
    let script = "for n in $(seq 200); do blockyard put --replace b /proc/version; done";
    let mut writes = yard.shell(script).start();
    while writes.0.try_wait().unwrap().is_none() {
        for line in ["status --check", "verify"] {
            yard.command(line).run().ok();
        }
        assert_eq!(yard.get("a"), b"a");
    }
    writes.finish().ok();
}

#[test]
fn a_get_keeps_its_bytes_when_the_block_is_removed_under_it() {
    let yard = Yard::new();
    let bytes = noise(20 * MIB);
    yard.put("a", &bytes);
    let script = "blockyard get --memory 1m a | { head -c 1; blockyard rm a; cat; }";
    assert!(yard.shell(script).run().ok() == bytes);
}

#[test]
fn a_reader_that_leaves_ends_the_command_quietly() {
    let yard = Yard::new();
    yard.put("big", &noise(4 * MIB));
    let engine = yard.writer();
    for n in 0..5000 {
        let (id, level) = (BlockId::rdd(1, n), StorageLevel::MEMORY_AND_DISK);
        engine.blocking().put(&id, &b"x"[..], level).unwrap();
    }
    engine.blocking().close().unwrap();
    for command in ["get big", "ls", "ls --json", "rm -q --dry-run --all"] {
        let script = format!("blockyard {command} | head -c 10");
        assert_eq!(yard.shell(&script).run().ok().len(), 10);
    }
}
