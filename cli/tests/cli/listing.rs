//! `ls` and `status` tell the truth in forms that scripts can read.

use std::fs;
use std::time::SystemTime;

use crate::process::Run;
use crate::yard::{Yard, io_modes};

fn now_unix() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn ls_gives_the_same_facts_as_json_lines_and_as_columns() {
    let start = now_unix();
    let yard = Yard::with(&["b two", "a"]);
    let rows = yard.command("ls --json").run().json_lines();
    let [first, second] = &rows[..] else {
        panic!("{rows:?}");
    };
    assert_eq!(first["id"], "a");
    assert_eq!(second["size"], 5);
    assert_eq!(second["level"], "disk-only");
    assert_eq!(second["tier"], "disk");
    assert_eq!(second["compression"], "none");
    assert_eq!(second["evictable"], false);
    assert_eq!(second.get("type"), Some(&serde_json::Value::Null));
    let created_unix = second["created_unix"].as_u64().unwrap();
    assert!((start..=now_unix()).contains(&created_unix));
    let created = second["created"].as_str().unwrap();
    let parsed = humantime::parse_rfc3339(created).unwrap();
    let since_epoch = parsed.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(since_epoch.as_secs(), created_unix);

    let columns = yard.command("ls --prefix b").run().text();
    assert_eq!(columns, format!("b two\t5\tdisk-only\tdisk\t{created}\n"));
}

#[test]
fn ls_of_named_blocks_shows_those_that_exist_and_fails_for_the_rest() {
    let yard = Yard::with(&["a", "ab"]);
    let listed = yard.command("ls x a").run().exits(3, "no block 'x'");
    assert!(listed.starts_with("a\t") && listed.lines().count() == 1);
}

#[test]
fn status_counts_blocks_and_reports_the_settings() {
    let yard = Yard::with(&["a", "bcd"]);
    for io in io_modes() {
        let mut status = yard.command("status --json --check --cores 2 --io");
        let status = &status.args([io, "--disk", "1 GiB"]).run().json_lines()[0];
        assert_eq!(status["blocks"], 2);
        assert_eq!(status["block_bytes"], 4);
        assert_eq!(status["lost_blocks"], 0);
        assert_eq!(status["folders"][0]["state"], "healthy");
        assert_eq!(status["io_mode"], io);
        assert_eq!(status["folders"][0]["limit_bytes"], 1 << 30);
        assert_eq!(status["damage"], serde_json::json!([]));
    }
    let text = yard.command("status").run().text();
    assert!(text.contains("blocks  2 (4 B)"), "{text}");
}

#[test]
fn only_put_creates_a_store() {
    let yard = Yard::new();
    let try_all = || {
        let before = yard.tree();
        for line in ["get a", "ls", "status", "verify", "rm a", "rm --all"] {
            yard.command(line).run().exits(3, "store");
        }
        for line in ["rm -f a", "rm -f --all", "doctor"] {
            yard.command(line).run().ok();
        }
        assert_eq!(yard.tree(), before);
    };
    try_all();
    fs::create_dir(yard.store()).unwrap();
    try_all();
}
