//! Keeps two objects from getting one resource.
//!
//! An object first stores its claim, and then lists the others from the API server, never from a cache. It
//! goes on only if none has or claims the id. Of two that claim at once, the later list shows the other's
//! claim, so both cannot go on. Where each sees the other, the greater UID withdraws.

use std::collections::BTreeSet;

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::Value;

use super::{ExternalResource, ExternalStatus, status::Address, steps::Steps};
use crate::{Failure, Object, ObjectKey};

const PAGE: u32 = 500;

/// What another object has to do with an id, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stake {
    /// It claims the id, and will withdraw when it sees our claim.
    Yields,
    /// It claims the id, and waits for us to withdraw.
    Insists,
    Holds,
}

type Rival = (Stake, ObjectKey);

impl<K: Object, Ctx: Sync, R: ExternalResource<K, Ctx>> Steps<'_, K, Ctx, R> {
    /// Succeeds if no other object can get `id`. The claim is then stored, and the caller must replace it by
    /// the id or the mark in one write.
    pub(super) async fn win(
        &self,
        object: &mut K,
        id: &str,
        address: &Address,
        refused: impl Fn(&str) -> Failure,
    ) -> Result<(), Failure> {
        let Some(scope) = &address.scope else { return Ok(()) };
        // Spares an object that is sure to lose the two writes of a claim, at each poll.
        if let Some(rival @ (Stake::Holds, _)) = self.strongest_rival(object, id, scope).await? {
            return Err(self.beaten(&rival, id, refused));
        }
        self.ctx.save_intent_for_spec(object, |object| R::record(object).begin_claim(id, scope)).await?;
        let rival = self.strongest_rival(object, id, scope).await;
        if !matches!(rival, Ok(None | Some((Stake::Yields, _)))) {
            R::record(object).withdraw_claim();
        }
        rival?.map_or(Ok(()), |rival| Err(self.beaten(&rival, id, refused)))
    }

    fn beaten(&self, (stake, key): &Rival, id: &str, refused: impl Fn(&str) -> Failure) -> Failure {
        let kind = K::kind(&());
        match stake {
            Stake::Holds => refused(&format!("it belongs to {kind} {key}")).after(self.external.poll),
            Stake::Yields | Stake::Insists => {
                // The one that insists comes back first, or the other's next claim would meet it again.
                let delay = self.external.recheck / if *stake == Stake::Yields { 3 } else { 1 };
                Failure::waiting("Contested", format!("{kind} {key} also asks for {id:?}")).after(delay)
            }
        }
    }

    async fn strongest_rival(&self, object: &K, id: &str, scope: &str) -> Result<Option<Rival>, Failure> {
        let (client, kind) = (self.ctx.client(), ApiResource::erase::<K>(&()));
        let places: Vec<Api<DynamicObject>> = match (&self.external.rivals_in, &object.meta().namespace) {
            (Some(others), Some(own)) => BTreeSet::from_iter(others.iter().chain([own]))
                .into_iter()
                .map(|namespace| Api::namespaced_with(client.clone(), namespace, &kind))
                .collect(),
            _ => vec![Api::all_with(client.clone(), &kind)],
        };
        let mut strongest = None;
        for place in places {
            let mut params = ListParams::default().limit(PAGE);
            loop {
                let page = place.list(&params).await.map_err(unlisted)?;
                let rivals = page.items.iter().filter_map(|other| self.rival(other, id, scope));
                strongest = strongest.max(rivals.max());
                params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    break;
                }
            }
        }
        Ok(strongest)
    }

    fn rival(&self, other: &DynamicObject, id: &str, scope: &str) -> Option<Rival> {
        let uid = other.uid().unwrap_or_default();
        if uid == self.ctx.token() || !mentions(&other.data["status"], id) {
            return None;
        }
        let stake = match other.clone().try_parse::<K>() {
            Ok(mut typed) => stake(R::record(&mut typed), id, scope, uid.as_str() > self.ctx.token())?,
            // Its record is out of reach, and somewhere its status has the id.
            Err(_) => Stake::Holds,
        };
        Some((stake, ObjectKey::of(other)))
    }
}

/// A record without a scope is from before the operator gave one, and may be in any.
fn stake(record: &ExternalStatus, id: &str, scope: &str, yields: bool) -> Option<Stake> {
    if record.scope().is_some_and(|theirs| theirs != scope) {
        None
    } else if record.held() == Some(id) {
        Some(Stake::Holds)
    } else {
        (record.claim() == Some(id)).then_some(if yields { Stake::Yields } else { Stake::Insists })
    }
}

fn mentions(value: &Value, id: &str) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|value| mentions(value, id)),
        Value::Array(items) => items.iter().any(|value| mentions(value, id)),
        other => other == id,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot tell whether another object has the resource{advice}")]
struct Unlisted {
    advice: &'static str,
    source: kube::Error,
}

fn unlisted(source: kube::Error) -> Failure {
    let advice = match &source {
        kube::Error::Api(status) if status.code == 403 => {
            " (allow the list, or name the operator's namespaces with `External::rivals_in`)"
        }
        _ => "",
    };
    Failure::from(Unlisted { advice, source }).reason("ReadFailed")
}
