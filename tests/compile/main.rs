//! What the derive accepts, and what it says about each mistake.
//!
//! After a change to a message, run with `TRYBUILD=overwrite` and review the `.stderr` files.

use std::{env, io::Write, process::Command};

/// The compiler whose wording the `.stderr` files hold.
const PINNED: &str = "rustc 1.95.";

#[test]
fn valid_input_compiles_and_each_mistake_gives_one_error() {
    // One set of cases, so that the dependencies are built once.
    let cases = trybuild::TestCases::new();
    cases.pass("compile/pass/*.rs");

    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let version = Command::new(rustc).arg("--version").output().expect("rustc runs").stdout;
    if version.starts_with(PINNED.as_bytes()) {
        cases.compile_fail("compile/fail/*.rs");
    } else {
        // Not `eprintln!`, which the harness hides when the test passes.
        writeln!(
            std::io::stderr(),
            "skipping the compile-fail cases: their expected text is that of {PINNED}x"
        )
        .expect("stderr is open");
    }
}
