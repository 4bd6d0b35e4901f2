//! The `sort` and `wordcount` examples agree with coreutils.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::{KIB, MIB, payload};

fn example(name: &str) -> PathBuf {
    let path = env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "{path:?} is not built; run `cargo build --examples` first");
    path
}

fn stdout_of(command: &mut Command, file: &Path) -> Vec<u8> {
    let command = command.arg(file).env("LC_ALL", "C").env("TMPDIR", file.parent().unwrap());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// The lines of `count<TAB>word` that coreutils gives.
fn reference_counts(file: &Path) -> Vec<Vec<u8>> {
    const COUNT: &str = r#"tr -s ' \t\n\v\f\r' '\n' < "$0" | sort | uniq -c"#;
    let counted = stdout_of(Command::new("sh").args(["-c", COUNT]), file);
    let with_tab = |line: &[u8]| {
        let mut line = line.trim_ascii_start().to_vec();
        let gap = line.iter().position(|&byte| byte == b' ').unwrap();
        line[gap] = b'\t';
        line
    };
    // White space at the start of the file leaves one empty word.
    lines(&counted).map(with_tab).filter(|line| !line.ends_with(b"\t\n")).collect()
}

fn assert_agree(name: &str, input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input");
    fs::write(&file, input).unwrap();

    let sorted = stdout_of(&mut Command::new(example("sort")), &file);
    assert!(sorted == stdout_of(&mut Command::new("sort"), &file), "sort differs on {name}");

    let counted = stdout_of(&mut Command::new(example("wordcount")), &file);
    let (mut found, mut expected) = (Vec::from_iter(lines(&counted)), reference_counts(&file));
    found.sort_unstable();
    expected.sort_unstable();
    assert!(found == expected, "wordcount differs on {name}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "scratch files remain after {name}");
}

#[test]
fn on_awkward_inputs() {
    assert_agree("an empty file", b"");
    assert_agree("only white space", b"\n\n \t\x0b\x0c\r\n");
    assert_agree("no final newline", b"b a\na\nb a");
    assert_agree("CRLF", b"b\r\na\r\n\r\na\nb \r");
    assert_agree("NUL and non-UTF-8", b"a\0b\na\0a\na\n\0\n\xff\xfe \x85 \xa0\x1c\n\xc3\na\0b\n");
    assert_agree("random bytes", &payload(0, 300 * KIB));
}

#[test]
fn on_a_line_longer_than_the_budget_of_wordcount() {
    assert_agree("a long line", &[b"z x\n", &*vec![b'x'; 17 * MIB], b" z\nx"].concat());
}

#[test]
fn on_a_file_several_times_the_budget_of_wordcount() {
    let (mut random, mut input) = (fastrand::Rng::with_seed(1), Vec::new());
    while input.len() < 50 * MIB {
        let bits = random.u32(..16);
        let word = random.usize(..1 << bits);
        input.extend(format!("{word}é").repeat(1 + word % 60).bytes());
        input.push(b" \t\n\x0b\x0c\r"[random.usize(..6)]);
    }
    assert_agree("a large file", &input);
}
