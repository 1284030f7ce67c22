//! One scenario, two tests.

use tokio::runtime::Builder;

use crate::{World, shared_kubeconfig};

/// Makes tests of each named `async fn(World)`: `NAME::embedded`, and `NAME::real`, which is ignored by default.
///
/// | Form | Tests |
/// |---|---|
/// | `scenario!(a, b)` | both |
/// | `scenario!(gc: a)` | both; the real one needs the garbage collector or the namespace controller |
/// | `scenario!(real: a)`, `scenario!(embedded: a)` | that one alone |
#[macro_export]
macro_rules! scenario {
    (@embedded $name:ident) => {
        #[test]
        fn embedded() {
            $crate::run_embedded(super::$name);
        }
    };
    (@real $name:ident as $test:ident) => {
        #[test]
        #[ignore = "needs a control plane: use tests/run"]
        fn $test() {
            $crate::run_real(super::$name);
        }
    };
    (embedded: $($name:ident),+ $(,)?) => {
        $(mod $name { $crate::scenario!(@embedded $name); })+
    };
    (real: $($name:ident),+ $(,)?) => {
        $(mod $name { $crate::scenario!(@real $name as real); })+
    };
    (gc: $($name:ident),+ $(,)?) => {
        $(mod $name { $crate::scenario!(@embedded $name); $crate::scenario!(@real $name as real_with_gc); })+
    };
    ($($name:ident),+ $(,)?) => {
        $(mod $name { $crate::scenario!(@embedded $name); $crate::scenario!(@real $name as real); })+
    };
}

/// Runs a scenario on an embedded cluster of its own, with the clock paused.
pub fn run_embedded(scenario: impl AsyncFnOnce(World)) {
    let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async { scenario(World::embedded().await).await });
}

/// Runs a scenario on the shared control plane.
pub fn run_real(scenario: impl AsyncFnOnce(World)) {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { scenario(World::real(&shared_kubeconfig()).await).await });
}
