//! Paths as Kubernetes writes them: `spec.ports[0].name`, `spec.labels[example.com/tier]`.

use serde_json::Value;

/// What `value` has at `path`. A key is not escaped and may hold any character, so the data says where it ends.
pub(super) fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if path.is_empty() {
        return Some(value);
    }
    let Some(inside) = path.strip_prefix('[') else {
        let path = path.strip_prefix('.').unwrap_or(path);
        let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        return find(value.get(name)?, rest);
    };
    inside.match_indices(']').find_map(|(end, _)| {
        let key = &inside[..end];
        let inner = if value.is_array() { value.get(key.parse::<usize>().ok()?) } else { value.get(key) };
        find(inner?, &inside[end + 1..])
    })
}

pub(super) fn join(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() || inner.starts_with('[') { "" } else { "." };
    [outer, dot, inner].concat()
}

/// The same for every item of a list.
pub(super) fn without_indexes(path: &str) -> String {
    let unnumbered = |part| match str::trim_start_matches(part, |c: char| c.is_ascii_digit()) {
        rest if rest.starts_with(']') => rest,
        _ => part,
    };
    Vec::from_iter(path.split('[').map(unnumbered)).join("[")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_may_hold_any_character() {
        let object = json!({"spec": {"ports": [{"port": 80}], "tags": {"a": 1, "a].b[0": {"c": 2}, "": 3}}});
        let at = |path| find(&object, path).cloned();
        assert_eq!(at("spec.ports[0].port"), Some(json!(80)));
        assert_eq!(at("spec.tags[a].b[0].c"), Some(json!(2)));
        assert_eq!(at("spec.tags[]"), Some(json!(3)));
        assert_eq!(
            ["spec.ports[1]", "spec.ports[x]", "spec.ports[0", "spec..", "nothing"].map(at),
            [const { None }; 5]
        );
    }

    #[test]
    fn only_numbers_are_indexes() {
        assert_eq!(without_indexes("spec.a[12].b[1x].c[k]"), "spec.a[].b[1x].c[k]");
    }
}
