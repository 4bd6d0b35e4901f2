//! A damaged compressed frame is an error, and never other bytes or more of them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use blockyard::codec::{Body, Compressor, FrameTable, Framer, checksum};
use blockyard::{Error, StorageLevel};

use crate::sample::{ALGORITHMS, FRAME_BYTES, Sample, Texture};
use crate::site::{each_mode, files_ending};
use crate::support::{KIB, MIB};

#[test]
fn a_flipped_bit_gives_an_error_or_the_right_bytes() {
    each_mode(|site| {
        let mut rng = fastrand::Rng::with_seed(1);
        for compression in ALGORITHMS {
            for (len, extension) in [(20 * KIB, "seg"), (100 * KIB, "seg"), (300 * KIB, "blk")] {
                let folder = site.root.join(format!("{compression}-{len}"));
                let builder = site.builder(MIB).dir(&folder);
                let (engine, block) =
                    (builder.clone().open().unwrap(), Sample::new(0, len, Texture::Sparse));
                block.put(&engine, StorageLevel::DISK_ONLY.compressed(compression)).unwrap();
                engine.blocking().close().unwrap();

                let engine = builder.read_only(true).open().unwrap();
                let path = &files_ending(&folder, extension)[0];
                let (file, sound) =
                    (File::options().write(true).open(path).unwrap(), fs::read(path).unwrap());
                let (bytes, mut noticed) = (block.bytes(), 0);
                for _ in 0..40 {
                    let at = rng.usize(..sound.len());
                    file.write_all_at(&[sound[at] ^ 1 << rng.u8(..8)], at as u64).unwrap();
                    let whole = engine.blocking().get(&block.id).map(|got| got.unwrap().to_vec());
                    let damage = engine.blocking().verify(|_| ()).unwrap().damage;
                    assert!(whole.is_ok() || !damage.is_empty(), "verify missed byte {at}");
                    for outcome in [whole, block.read(&engine, 0..len)] {
                        match outcome {
                            Ok(read) => assert!(read == bytes, "byte {at} of {path:?}"),
                            Err(Error::Corrupt(_)) => noticed += 1,
                            Err(error) => panic!("{error}"),
                        }
                    }
                    file.write_all_at(&sound[at..=at], at as u64).unwrap();
                }
                assert!(noticed > 0, "no flip hit the frames in {path:?}");
            }
        }
    });
}

#[test]
fn a_frame_that_does_not_expand_to_its_stated_size_is_corrupt() {
    const LEN: usize = 10_000;
    let zeros = [0; FRAME_BYTES];
    for compression in ALGORITHMS {
        let (mut framer, mut stored) = (Framer::default(), Vec::new());
        framer.update(&zeros[..LEN]);
        let compressor = (&mut Compressor::default(), compression);
        let emit = |frame: &[u8]| stored.extend_from_slice(frame);
        let body = framer.finish().compress(compressor, &zeros[..LEN], emit).body_at(0);

        for stated_len in [100, LEN - 1, LEN, LEN + 1, FRAME_BYTES] {
            // The checksum agrees with the stated size, so only the size can give the frame away.
            let body = Body { checksum: checksum(&zeros[..stated_len]), ..body };
            let table = FrameTable::decode(&[], body, stated_len as u64).unwrap();
            let (span, mut emitted_bytes) = (table.spans(FRAME_BYTES).next().unwrap(), 0);
            let outcome =
                table.expand(&span, compression, &stored, |frame| emitted_bytes += frame.len());
            let expected = if stated_len == LEN { (true, LEN) } else { (false, 0) };
            assert_eq!((outcome.is_ok(), emitted_bytes), expected, "{stated_len}, {compression}");
        }
    }
}
