//! `--compress` changes how much disk a block takes, and nothing else.

use std::fs;

use crate::process::Run;
use crate::yard::{MIB, Yard, noise};

/// It shrinks to about an eighth.
fn sparse(size_bytes: usize) -> Vec<u8> {
    let mut bytes = noise(size_bytes);
    bytes.chunks_exact_mut(1024).for_each(|run| run[128..].fill(0));
    bytes
}

#[test]
fn input_above_the_disk_limit_fits_when_compressed() {
    let bytes = sparse(17 * MIB + 5);
    for compression in ["lz4", "zstd"] {
        let yard = Yard::new();
        fs::write(yard.path("in"), &bytes).unwrap();
        yard.command("put --disk 16m plain in").run().exits(5, "limit");
        let put = || yard.command(&format!("put --disk 16m --compress {compression}"));
        put().args(["file", "in"]).run().ok();
        put().arg("pipe").pipe(&bytes).ok();
        // The store's blocks add up to more than the limit, yet leave room.
        yard.command("put --disk 16m plain").pipe(&noise(2 * MIB)).ok();

        assert!(yard.get("file") == bytes && yard.get("pipe") == bytes);
        let range = yard.command("get pipe --range 65000..200000").run().ok();
        assert!(range == bytes[65_000..200_000]);
        let row = &yard.command("ls --json file").run().json_lines()[0];
        assert_eq!(row["compression"], compression);
        assert_eq!(row["size"], bytes.len());
        yard.command("verify").run().ok();
    }
}

#[test]
fn piped_input_that_does_not_shrink_stops_at_the_limit() {
    let yard = Yard::new();
    let mut put = yard.command("put --disk 4m --compress lz4 a").start_piped();
    assert!(!put.feed(&noise(8 * MIB)));
    put.finish().exits(5, "raise --disk");
    assert_eq!(yard.tree(), []);
}
