//! What this replica has seen of the Leases, and when.
//!
//! The times inside a Lease come from other machines' clocks. They serve only to tell that it changed.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use super::{Rules, seat::Seat};
use crate::api::Version;

#[derive(Clone, Debug)]
pub(super) struct Board {
    election: String,
    /// For a Lease that states no duration.
    lease_seconds: i32,
    seats: BTreeMap<Seat, Sighting>,
    buckets: u32,
    /// The newest version that was seen of any bucket of another count.
    rivals_until: Option<Version>,
}

#[derive(Clone, Debug)]
pub(super) struct Sighting {
    lease: Lease,
    expires: Instant,
    /// The holder of a deleted Lease may not know yet, so its claim stands until it expires.
    deleted: bool,
}

impl Sighting {
    /// Who may still be acting on this Lease.
    pub(super) fn holder(&self, now: Instant) -> Option<&str> {
        holder(&self.lease).filter(|_| now < self.expires)
    }

    pub(super) fn stored(&self) -> Option<&Lease> {
        (!self.deleted).then_some(&self.lease)
    }
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(super) fn version_of(lease: &Lease) -> Option<Version> {
    lease.metadata.resource_version.as_deref().map(Version::from)
}

impl Board {
    pub(super) fn new(rules: &Rules) -> Self {
        Self {
            election: rules.name.clone(),
            lease_seconds: rules.lease_seconds,
            seats: BTreeMap::new(),
            buckets: rules.buckets.get(),
            rivals_until: None,
        }
    }

    pub(super) fn saw(&mut self, lease: Lease, now: Instant) {
        self.record(lease, false, now);
    }

    pub(super) fn saw_deleted(&mut self, lease: Lease, now: Instant) {
        self.record(lease, true, now);
        self.forget_the_gone(now);
    }

    pub(super) fn saw_list(&mut self, leases: Vec<Lease>, now: Instant) {
        let listed: BTreeMap<_, _> =
            leases.into_iter().filter_map(|lease| Some((self.seat_of(&lease)?, lease))).collect();
        for (seat, sighting) in &mut self.seats {
            if !sighting.deleted && !listed.contains_key(seat) {
                // It may have been renewed, unseen, until a moment ago.
                sighting.expires = now + duration(&sighting.lease, self.lease_seconds);
                sighting.deleted = true;
            }
        }
        listed.into_values().for_each(|lease| self.saw(lease, now));
        self.forget_the_gone(now);
    }

    pub(super) fn get(&self, seat: Seat) -> Option<&Sighting> {
        self.seats.get(&seat)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Seat, &Sighting)> {
        self.seats.iter().map(|(seat, sighting)| (*seat, sighting))
    }

    /// The number of buckets of a holder that divides the keys in another way than into `buckets`.
    pub(super) fn rival(&self, buckets: u32, now: Instant) -> Option<u32> {
        self.iter().find_map(|(seat, sighting)| match seat {
            Seat::Bucket { of, .. } if of != buckets => sighting.holder(now).map(|_| of),
            _ => None,
        })
    }

    /// Whether no replica with another number of buckets can have worked on the keys since `lease` was written.
    pub(super) fn is_after_rivals(&self, lease: &Lease) -> bool {
        version_of(lease) > self.rivals_until
    }

    pub(super) fn next_expiry(&self, now: Instant) -> Option<Instant> {
        self.seats.values().map(|sighting| sighting.expires).filter(|&expires| now < expires).min()
    }

    fn seat_of(&self, lease: &Lease) -> Option<Seat> {
        Seat::parse(&self.election, lease.metadata.name.as_deref()?)
    }

    fn record(&mut self, lease: Lease, deleted: bool, now: Instant) {
        let Some(seat) = self.seat_of(&lease) else { return };
        if matches!(seat, Seat::Bucket { of, .. } if of != self.buckets)
            && version_of(&lease) > self.rivals_until
        {
            self.rivals_until = version_of(&lease);
        }
        let expires = match self.seats.get(&seat) {
            Some(known) if !known.deleted && known.lease.spec == lease.spec => known.expires,
            _ => now + duration(&lease, self.lease_seconds),
        };
        self.seats.insert(seat, Sighting { lease, expires, deleted });
    }

    fn forget_the_gone(&mut self, now: Instant) {
        self.seats.retain(|seat, sighting| {
            !sighting.deleted || (matches!(seat, Seat::Bucket { .. }) && sighting.holder(now).is_some())
        });
    }
}

/// The holder's own duration counts: its renew deadline was chosen to fit that one.
fn duration(lease: &Lease, fallback_seconds: i32) -> Duration {
    let stated = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(
        stated.filter(|&seconds| seconds > 0).unwrap_or(fallback_seconds).unsigned_abs().into(),
    )
}

#[cfg(test)]
pub(super) mod tests {
    use k8s_openapi::{
        api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
    };
    use kube::core::ObjectMeta;

    use super::*;
    use crate::operator::election::Election;

    const ONLY: Seat = Seat::Bucket { index: 0, of: 1 };

    pub fn board() -> Board {
        Board::new(&Election::new().rules("shop", "system").unwrap())
    }

    /// Lasts 20 s.
    pub fn lease(seat: Seat, holder: &str, renewed_at_second: i64) -> Lease {
        Lease {
            metadata: ObjectMeta { name: Some(seat.lease_name("shop")), ..ObjectMeta::default() },
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(20),
                renew_time: Some(MicroTime(Timestamp::from_second(renewed_at_second).unwrap())),
                ..LeaseSpec::default()
            }),
        }
    }

    pub fn seconds() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs(seconds)
    }

    fn holder_at(board: &Board, now: Instant) -> Option<&str> {
        board.get(ONLY)?.holder(now)
    }

    #[test]
    fn a_lease_expires_its_own_duration_after_we_saw_it_change() {
        let (mut board, at) = (board(), seconds());
        board.saw(lease(ONLY, "a", 1000), at(0));
        // The holder's wall clock jumps back; then a list shows nothing new.
        board.saw(lease(ONLY, "a", 0), at(5));
        board.saw_list(vec![lease(ONLY, "a", 0)], at(10));
        assert_eq!(holder_at(&board, at(24)), Some("a"));
        assert_eq!(board.next_expiry(at(24)), Some(at(25)));
        assert_eq!(holder_at(&board, at(25)), None);
        assert_eq!(board.next_expiry(at(25)), None);
    }

    #[test]
    fn a_released_lease_is_free_at_once() {
        let (mut board, at) = (board(), seconds());
        board.saw(lease(ONLY, "", 0), at(0));
        assert_eq!(holder_at(&board, at(0)), None);
    }

    #[test]
    fn a_deleted_lease_is_held_until_it_would_have_expired() {
        let (mut board, at) = (board(), seconds());
        board.saw(lease(ONLY, "a", 0), at(0));
        board.saw_deleted(lease(ONLY, "a", 0), at(1));
        board.saw_list(vec![], at(2));
        assert_eq!(board.get(ONLY).unwrap().stored(), None);
        assert_eq!(holder_at(&board, at(19)), Some("a"));
        board.saw_list(vec![], at(20));
        assert!(board.get(ONLY).is_none());
    }

    #[test]
    fn a_lease_that_vanished_unwatched_may_just_have_been_renewed() {
        let (mut board, at) = (board(), seconds());
        board.saw(lease(ONLY, "a", 0), at(0));
        board.saw_list(vec![], at(100));
        assert_eq!(holder_at(&board, at(119)), Some("a"));
    }

    #[test]
    fn a_release_is_outdated_by_a_later_bucket_of_another_count_even_when_that_is_gone() {
        let stored = |seat, version: &str| {
            let mut lease = lease(seat, "", 0);
            lease.metadata.resource_version = Some(version.into());
            lease
        };
        let (mut board, at) = (board(), seconds());
        assert!(board.is_after_rivals(&stored(ONLY, "9")));
        board.saw_deleted(stored(Seat::Bucket { index: 0, of: 2 }, "10"), at(0));
        assert!(!board.is_after_rivals(&stored(ONLY, "9")) && board.is_after_rivals(&stored(ONLY, "11")));
    }

    #[test]
    fn only_a_held_bucket_of_another_count_is_a_rival() {
        let (mut board, at) = (board(), seconds());
        board.saw(lease(Seat::Member { id: 1, of: 3 }, "b", 0), at(0));
        board.saw(lease(Seat::Bucket { index: 1, of: 2 }, "a", 0), at(0));
        assert_eq!(board.rival(2, at(0)), None);
        assert_eq!(board.rival(1, at(0)), Some(2));
        assert_eq!(board.rival(1, at(20)), None);
    }
}
