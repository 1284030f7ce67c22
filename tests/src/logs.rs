//! The log lines of one test.

use std::{
    cell::RefCell,
    io,
    sync::{Arc, Mutex, Once},
};

use tracing_subscriber::EnvFilter;

thread_local! {
    static CURRENT: RefCell<Logs> = RefCell::default();
}

/// What was logged on this test's thread, where all its tasks run. A failed test shows it.
///
/// The library is heard from `DEBUG` up, other crates from `WARN`.
#[derive(Clone, Debug, Default)]
pub struct Logs(Arc<Mutex<Vec<String>>>);

impl Logs {
    /// Starts to collect this thread's lines.
    pub fn capture() -> Self {
        subscribe_once("warn,reconciler_core=debug");
        CURRENT.set(Self::default());
        CURRENT.with_borrow(Self::clone)
    }

    /// For a benchmark, before its first `World`: the library too is heard only from `WARN` up.
    pub fn quieten() {
        subscribe_once("warn");
    }

    /// All lines, oldest first. Each begins with its level.
    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    /// The lines that contain `text`.
    pub fn containing(&self, text: &str) -> Vec<String> {
        self.lines().into_iter().filter(|line| line.contains(text)).collect()
    }

    /// The warnings and errors.
    pub fn complaints(&self) -> Vec<String> {
        self.lines()
            .into_iter()
            .filter(|line| line.starts_with("WARN") || line.starts_with("ERROR"))
            .collect()
    }
}

/// One global subscriber: with one per thread, tracing may cache "nobody listens" for a line that another test needs.
fn subscribe_once(filter: &str) {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::new(filter))
            .with_ansi(false)
            .without_time()
            .with_writer(|| ToCurrentTest)
            .init();
    });
}

struct ToCurrentTest;

impl io::Write for ToCurrentTest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes).trim().to_owned();
        println!("{line:.2000}");
        CURRENT.with_borrow(|logs| logs.0.lock().unwrap().push(line));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
