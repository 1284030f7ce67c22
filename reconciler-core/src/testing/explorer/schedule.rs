//! Which faults strike at which calls, and the text that stands for it.

use std::{fmt, str::FromStr};

use super::fault::{Fault, FaultSet};

/// A call that a run has made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    /// Those of the faults asked for that could be added here.
    pub(super) possible: FaultSet,
    /// Of this call and all before it, with their times.
    pub(super) fingerprint: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Strike {
    /// Calls are counted from 1, over all lives of the operator.
    pub(super) call: usize,
    pub(super) fault: Fault,
}

impl Strike {
    fn can_follow(self, earlier: Self) -> bool {
        let shares_the_call = !earlier.fault.is_fate() && self.fault.rank() > earlier.fault.rank();
        self.call > earlier.call || (self.call == earlier.call && shares_the_call)
    }
}

impl fmt::Display for Strike {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.fault, self.call)
    }
}

/// Reads and displays as `conflict@4 crash-after@9`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Schedule(pub(super) Vec<Strike>);

impl Schedule {
    /// Every schedule with one more fault, given the calls that this one has led to. Each comes with the
    /// fingerprint that its run must have where the new fault strikes.
    pub(super) fn extensions(&self, points: &[Point]) -> impl Iterator<Item = (Self, u64)> {
        (1..).zip(points).flat_map(move |(call, point)| {
            (point.possible.iter())
                .map(move |fault| Strike { call, fault })
                .filter(|strike| self.0.last().is_none_or(|last| strike.can_follow(*last)))
                .map(|strike| (Self([&self.0[..], &[strike]].concat()), point.fingerprint))
        })
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Strike::to_string)).join(" "))
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut strikes: Vec<Strike> = Vec::new();
        for word in text.split_whitespace() {
            let strike = word.split_once('@').and_then(|(name, call)| {
                let fault = Fault::ALL.into_iter().find(|fault| fault.name() == name)?;
                Some(Strike { call: call.parse().ok().filter(|&call| call > 0)?, fault })
            });
            let strike = strike.ok_or_else(|| {
                let names = Fault::ALL.map(Fault::name).join(", ");
                format!("{word:?} is not FAULT@CALL, with a call from 1 and one of {names}")
            })?;
            if let Some(earlier) = strikes.last().filter(|earlier| !strike.can_follow(**earlier)) {
                return Err(format!("{strike} cannot follow {earlier}"));
            }
            strikes.push(strike);
        }
        Ok(Self(strikes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extensions(of: &str) -> Vec<String> {
        let possible = FaultSet::from_iter([Fault::Deletion, Fault::Error, Fault::CrashAfter]);
        let points = [Point { possible, fingerprint: 0 }; 2];
        of.parse::<Schedule>().unwrap().extensions(&points).map(|(next, _)| next.to_string()).collect()
    }

    #[test]
    fn a_second_fault_comes_later_or_shares_a_call_that_has_no_fate_yet() {
        assert_eq!(extensions("").len(), 6);
        assert_eq!(extensions("error@1"), ["error@1 deletion@2", "error@1 error@2", "error@1 crash-after@2"]);
        assert_eq!(extensions("deletion@2"), ["deletion@2 error@2", "deletion@2 crash-after@2"]);
    }

    #[test]
    fn text_that_is_no_schedule_is_refused() {
        for text in ["error", "error@0", "error@x", "boom@1", "error@2 error@1", "error@1 crash-after@1"] {
            assert!(text.parse::<Schedule>().is_err(), "{text}");
        }
    }
}
