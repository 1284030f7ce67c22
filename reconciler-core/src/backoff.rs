//! Delays that double.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    pub(crate) fn after(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limit() {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5) };
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|n| backoff.after(n).as_secs()), [1, 2, 4, 5, 5]);
    }
}
