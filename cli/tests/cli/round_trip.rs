//! What goes in comes out, whatever its size, name or way in.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, PermissionsExt};

use crate::process::Run;
use crate::yard::{BINARY, MIB, Yard, io_modes, noise};

#[test]
fn every_size_survives_a_file_and_a_pipe() {
    for io in io_modes() {
        let yard = Yard::new();
        let command = |line: &str| yard.command(&format!("{line} --io {io} --memory 2m"));
        for size in [0, 1, 4095, 4097, 65_537, MIB, MIB + 1, 9 * MIB + 7] {
            let bytes = noise(size);
            fs::write(yard.path("in"), &bytes).unwrap();
            command(&format!("put file{size} in")).run().ok();
            command(&format!("put pipe{size}")).pipe(&bytes).ok();
            for way in ["file", "pipe"] {
                let fetched = command(&format!("get {way}{size}")).run().ok();
                assert!(fetched == bytes, "{way} of {size} bytes with --io {io}");
            }
        }
        command("verify").run().ok();
    }
}

#[test]
fn redirected_stdin_is_read_from_where_it_stands() {
    let yard = Yard::new();
    fs::write(yard.path("in"), "header\nbody").unwrap();
    let mut file = File::open(yard.path("in")).unwrap();
    file.seek(SeekFrom::Start(7)).unwrap();
    yard.command("put a -").stdin(file).run().ok();
    assert_eq!(yard.get("a"), b"body");
}

#[test]
fn a_file_that_misstates_its_size_is_stored_whole() {
    let yard = Yard::new();
    yard.command("put a /proc/version").run().ok();
    assert_eq!(yard.get("a"), fs::read("/proc/version").unwrap());
}

#[test]
fn a_range_gives_just_its_bytes() {
    let yard = Yard::new();
    let bytes = noise(200_000);
    yard.put("a", &bytes);
    for (range, expected) in [
        ("10..20", 10..20),
        ("10..", 10..200_000),
        ("..20", 0..20),
        ("63K .. 129 KiB", 64_512..132_096),
        ("200kB..", 0..0),
    ] {
        let fetched = yard.command("get a --range").arg(range).run().ok();
        assert!(fetched == bytes[expected], "{range}");
    }
    let past_the_end = yard.command("get a --range 10..200001").run();
    assert_eq!(past_the_end.exits(1, "200000"), "");
}

#[test]
fn only_replace_overwrites() {
    let yard = Yard::with(&["a"]);
    fs::write(yard.path("in"), "new").unwrap();
    yard.command("put a in").run().exits(4, "--replace");
    assert_eq!(yard.get("a"), b"a");
    yard.command("put --replace a in").run().ok();
    assert_eq!(yard.get("a"), b"new");
    yard.command("put --replace a").pipe(b"newer").ok();
    assert_eq!(yard.get("a"), b"newer");
}

#[test]
fn a_memory_and_disk_block_is_on_disk_at_exit() {
    let yard = Yard::new();
    let mut put = yard.command("put a --level MEMORY_AND_DISK_SER");
    put.pipe(b"kept").ok();
    assert_eq!(yard.get("a"), b"kept");
    let rows = yard.command("ls --json").run().json_lines();
    assert_eq!(rows[0]["level"], "memory-and-disk-ser");
}

#[test]
fn ids_stay_text() {
    let long = "x".repeat(1024);
    let mut ids = [
        "two words",
        " padded ",
        "it's \"quoted\" \\n",
        "../escape",
        "/etc/absolute",
        "данные/数据 🧱",
        "-rf",
        "--help",
        "-",
        "$(echo) *",
        "rdd_01_0",
        "rdd_1_0",
        &long,
    ];
    let yard = Yard::with(&ids);
    ids.sort();
    assert_eq!(yard.ids(), ids);
    assert_eq!(fs::read_dir(yard.root()).unwrap().count(), 1);
    let listed = yard.command("ls --prefix -r").run().text();
    assert!(listed.starts_with("-rf\t3\t"), "{listed}");
    for id in ids {
        assert_eq!(yard.get(id), id.as_bytes());
        yard.command("rm --").arg(id).run().ok();
    }
    assert_eq!(yard.ids(), [""; 0]);
}

#[test]
fn the_default_store_is_private_and_in_the_data_folder() {
    let yard = Yard::new();
    let blockyard = |data_home: &str, arguments: [&str; 2]| {
        let mut command = yard.program(BINARY);
        command.env("XDG_DATA_HOME", data_home).args(arguments);
        command
    };
    blockyard("", ["put", "a"]).pipe(b"home").ok();
    assert_eq!(blockyard("relative", ["get", "a"]).run().ok(), b"home");
    let store = yard.path(".local/share/blockyard").metadata().unwrap();
    assert_eq!(store.permissions().mode() & 0o077, 0);

    let data_home = yard.path("data").display().to_string();
    blockyard(&data_home, ["put", "a"]).pipe(b"data").ok();
    assert!(yard.path("data/blockyard/blockyard.store").exists());
}

#[test]
fn a_block_larger_than_memory_streams() {
    const SIZE_BYTES: usize = 96 * MIB;
    const RESIDENT_BYTES_MAX: u64 = 48 << 20;

    let piece = noise(MIB);
    for io in io_modes() {
        let yard = Yard::new();
        let command = |line: &str| yard.command(&format!("{line} --io {io} --memory 4m"));
        let mut put = command("put a").start_piped();
        (0..SIZE_BYTES / MIB).for_each(|_| assert!(put.feed(&piece)));
        assert!(put.peak_memory_bytes() < RESIDENT_BYTES_MAX);
        put.finish().ok();

        // The last piece stays unread so that the process is still there to measure.
        let mut get = command("get a").start();
        let mut fetched = vec![0; MIB];
        for _ in 1..SIZE_BYTES / MIB {
            let stdout = get.0.stdout.as_mut().unwrap();
            stdout.read_exact(&mut fetched).unwrap();
            assert!(fetched == piece);
        }
        assert!(get.peak_memory_bytes() < RESIDENT_BYTES_MAX);
        assert!(get.finish().ok() == piece);
    }
}

#[test]
#[ignore = "writes 12 GiB"]
fn a_block_larger_than_4_gib_streams() {
    let yard = Yard::new();
    let sparse = File::create(yard.path("in")).unwrap();
    sparse.write_all_at(b"start", 0).unwrap();
    sparse.write_all_at(b"the end", (1 << 32) - 3).unwrap();
    let script = "
        blockyard put file in
        blockyard get file | blockyard put pipe
        blockyard get pipe | cmp - in
        blockyard get pipe --range 4g..";
    assert_eq!(yard.shell(script).run().text(), " end");
    let rows = yard.command("ls --json pipe").run().json_lines();
    assert_eq!(rows[0]["size"], (1u64 << 32) + 4);
}
