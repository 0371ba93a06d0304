//! Expands `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and a leading `~` in a node-local path.
//! Defaults may nest. Nothing is ever executed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Fails with the name of a variable that is unset or empty and has no default.
pub fn expand(
    text: &[u8],
    lookup: &impl Fn(&OsStr) -> Option<OsString>,
) -> Result<Vec<u8>, String> {
    if text == b"~" || text.starts_with(b"~/") {
        return expand(&[b"${HOME}", &text[1..]].concat(), lookup);
    }
    let (mut rest, mut expanded) = (text, Vec::new());
    while let Some((&first, after)) = rest.split_first() {
        let Some(Reference { name, default, tail }) = reference(rest) else {
            expanded.push(first);
            rest = after;
            continue;
        };
        expanded.extend(match (lookup(OsStr::from_bytes(name)), default) {
            (Some(value), _) if !value.is_empty() => value.into_vec(),
            (_, Some(default)) => expand(default, lookup)?,
            (_, None) => return Err(String::from_utf8_lossy(name).into()),
        });
        rest = tail;
    }
    Ok(expanded)
}

struct Reference<'a> {
    name: &'a [u8],
    default: Option<&'a [u8]>,
    tail: &'a [u8],
}

/// The reference that `text` starts with, if any.
fn reference(text: &[u8]) -> Option<Reference<'_>> {
    let Some(braced) = text.strip_prefix(b"${") else {
        let (name, tail) = split_name(text.strip_prefix(b"$")?)?;
        return Some(Reference { name, default: None, tail });
    };
    let mut depth = 1;
    let close = braced.iter().position(|&byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    let (name, operator) = split_name(&braced[..close])?;
    let default = if operator.is_empty() { None } else { Some(operator.strip_prefix(b":-")?) };
    Some(Reference { name, default, tail: &braced[close + 1..] })
}

fn split_name(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = text.iter().take_while(|&&b| b == b'_' || b.is_ascii_alphanumeric()).count();
    (length > 0 && !text[0].is_ascii_digit()).then(|| text.split_at(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let lookup = |name: &OsStr| match name.to_str()? {
            "HOME" => Some("/home/me".into()),
            "TMP" => Some("/tmp/$HOME".into()),
            "EMPTY" => Some("".into()),
            _ => None,
        };
        expand(text.as_bytes(), &lookup).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn variables_and_nested_defaults_expand_once() {
        assert_eq!(expanded("~/x").unwrap(), "/home/me/x");
        assert_eq!(expanded("${NONE:-${EMPTY:-$TMP}}/x").unwrap(), "/tmp/$HOME/x");
    }

    #[test]
    fn other_text_stays_text() {
        assert_eq!(expanded("/a $(id) $1 ${ ~ $").unwrap(), "/a $(id) $1 ${ ~ $");
    }

    #[test]
    fn an_unset_or_empty_variable_is_named() {
        assert_eq!(expanded("$NONE/x"), Err("NONE".into()));
        assert_eq!(expanded("${EMPTY}/x"), Err("EMPTY".into()));
    }
}
