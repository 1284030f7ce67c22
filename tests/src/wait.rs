//! Waiting for a condition.

use std::{fmt::Display, time::Duration};

use tokio::time::{Instant, sleep, timeout};

/// How long anything is waited for. It is long because a test must pass on a loaded machine; only a failing one pays.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `check` holds. `what` names the thing awaited.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually_ok(what, async || if check().await { Ok(()) } else { Err("not yet") }).await;
}

/// Waits until `attempt` succeeds. If it never does, the test fails with its last error.
pub async fn eventually_ok<T, E: Display>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    loop {
        match within(PATIENCE, what, attempt()).await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}: {last}"),
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
}

/// Awaits `future`, and fails the test if that takes longer than `limit`.
pub async fn within<T>(limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    timeout(limit, future).await.unwrap_or_else(|_| panic!("waited {limit:?} for {what}"))
}
