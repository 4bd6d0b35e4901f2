//! The output of a map task is one block, and `get` reads its parts by Spark's names.

use blockyard::{BlockId, Compression, StorageLevel};

use crate::process::Run;
use crate::yard::Yard;

#[test]
fn get_reads_partitions_the_data_and_the_index() {
    for compression in [Compression::None, Compression::Zstd] {
        let yard = Yard::new();
        let (engine, options) = (yard.writer(), StorageLevel::DISK_ONLY.compressed(compression));
        let mut map = engine.blocking().shuffle_writer(7, 1, 3, options).unwrap();
        let (first, last) = (&b"first"[..], &b"last".repeat(100)[..]);
        map.write(2, last).unwrap();
        map.write(0, first).unwrap();
        map.commit().unwrap();
        engine.blocking().close().unwrap();

        assert_eq!(yard.get("shuffle_7_1_0"), first);
        assert_eq!(yard.get("shuffle_7_1_1"), b"");
        assert_eq!(yard.get("shuffle_7_1_1_3"), last);
        assert_eq!(yard.get("shuffle_7_1_0.data"), [first, last].concat());
        assert_eq!(yard.get("shuffle_7_1_0.index"), [0, 5, 5, 405].map(u64::to_be_bytes).concat());
        assert_eq!(yard.command("get shuffle_7_1_2 --range 1..4").run().ok(), b"ast");
        yard.command("get shuffle_7_1_3").run().exits(3, "no block");
        yard.command("get shuffle_7_2_0").run().exits(3, "no block");

        let row = &yard.command("ls --json").run().json_lines()[0];
        assert_eq!(row["id"], BlockId::map_output(7, 1).to_string());
        assert_eq!(row["type"], "map output");
        yard.command("rm --prefix shuffle_7_").run().exits(0, "removed 1 block ");
        yard.command("get shuffle_7_1_0").run().exits(3, "no block");
    }
}
