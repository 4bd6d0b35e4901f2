//! Child processes that cannot hang a test or outlive it.

use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Long enough for the slowest machine: this tells a hang from progress, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(300);

#[track_caller]
pub(crate) fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) trait Run {
    fn start(&mut self) -> Running;

    /// Starts with stdin as a pipe that stays open until [`Running::finish`].
    fn start_piped(&mut self) -> Running;

    fn run(&mut self) -> Outcome {
        self.start().finish()
    }

    /// Runs with `input` coming through a pipe.
    fn pipe(&mut self, input: &[u8]) -> Outcome {
        let mut running = self.start_piped();
        running.feed(input);
        running.finish()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        Running(self.spawn().unwrap())
    }

    fn start_piped(&mut self) -> Running {
        self.stdin(Stdio::piped()).start()
    }
}

pub(crate) struct Running(pub(crate) Child);

impl Running {
    /// Returns whether the child took it all. One that failed early does not.
    pub(crate) fn feed(&mut self, input: &[u8]) -> bool {
        self.0.stdin.as_mut().unwrap().write_all(input).is_ok()
    }

    /// Waits for the exit without ending the child's input.
    pub(crate) fn exit(&mut self) -> ExitStatus {
        wait_until("the command to exit", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }

    pub(crate) fn finish(mut self) -> Outcome {
        drop(self.0.stdin.take());
        let stdout = self.0.stdout.take().map(collect);
        let stderr = self.0.stderr.take().map(collect);
        let status = self.exit();
        let [stdout, stderr] =
            [stdout, stderr].map(|pipe| pipe.map_or(Vec::new(), |pipe| pipe.join().unwrap()));
        let stderr = String::from_utf8(stderr).unwrap();
        Outcome { status, stdout, stderr }
    }

    pub(crate) fn peak_memory_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:"));
        let kibibytes = line.unwrap().split_whitespace().nth(1).unwrap();
        kibibytes.parse::<u64>().unwrap() << 10
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn collect(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).unwrap();
        bytes
    })
}

#[must_use]
pub(crate) struct Outcome {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    /// Asserts success with nothing on stderr, and returns stdout.
    #[track_caller]
    pub(crate) fn ok(self) -> Vec<u8> {
        assert_eq!((self.status.code(), &*self.stderr), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.ok()).unwrap()
    }

    #[track_caller]
    pub(crate) fn json_lines(self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        self.text().lines().map(parse).collect()
    }

    /// Asserts the exit code and a part of stderr, and returns stdout.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, message: &str) -> String {
        assert_eq!(self.status.code(), Some(code), "{}", self.stderr);
        assert!(self.stderr.contains(message), "{}", self.stderr);
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}
