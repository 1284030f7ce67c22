//! The API server's rules for names.

const MAX_NAME: usize = 63;
const MAX_PREFIX: usize = 253;
const MAX_CONDITION_TYPE: usize = 316;

/// Checks a finalizer or an annotation key: `name` or `prefix/name`. The error is the rule that it breaks.
pub(crate) fn check_qualified(text: &str) -> Result<(), String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if let Some(prefix) = prefix {
        let is_label = |label| is_word(label, "-") && !label.contains(char::is_uppercase);
        if !prefix.split('.').all(is_label) {
            return Err("the part before the slash must be a lower-case domain name".into());
        }
        if prefix.len() > MAX_PREFIX {
            return Err(format!("the part before the slash can have at most {MAX_PREFIX} characters"));
        }
    }
    let part = if prefix.is_some() { "the part after the slash" } else { "a name without a slash" };
    if !is_word(name, "-_.") {
        return Err(format!(
            "{part} must consist of letters, digits, `-`, `_` and `.`, and start and end with a letter or digit"
        ));
    }
    if name.len() > MAX_NAME {
        return Err(format!("{part} can have at most {MAX_NAME} characters"));
    }
    Ok(())
}

/// Whether `name` serves as an enum variant, a condition's type and its default reason.
pub(crate) fn is_condition_type(name: &str) -> bool {
    is_word(name, "") && name.starts_with(char::is_uppercase) && name.len() <= MAX_CONDITION_TYPE
}

/// ASCII letters and digits, with `punctuation` allowed between them.
fn is_word(text: &str, punctuation: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_what_the_api_server_accepts() {
        let longest = format!("{}/{}", "a".repeat(253), "b".repeat(63));
        for name in ["a", "buckets.example.com", "example.com/Clean_up-2.x", "1-a.b/c", &longest] {
            assert_eq!(check_qualified(name), Ok(()), "{name}");
        }
    }

    #[test]
    fn refuses_what_the_api_server_refuses() {
        let (long_prefix, long_name) = (format!("{}/b", "a".repeat(254)), "b".repeat(64));
        let malformed =
            ["", "/", "a/", "/a", "a/b/c", "A.com/b", "a..b/c", "a_b/c", "a-.b/c", "a/-b", "a b", "é"];
        for name in malformed.into_iter().chain([&*long_prefix, &*long_name]) {
            assert!(check_qualified(name).is_err(), "{name}");
        }
    }
}
