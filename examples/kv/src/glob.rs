//! Redis's patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.

/// Whether all of `text` matches. It backtracks only to the last star, so the time is at worst the
/// product of the two lengths.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // In Redis not even a star matches the empty text.
    if text.is_empty() {
        return pattern.is_empty();
    }
    let mut last_star = None;
    while let [byte, rest @ ..] = text {
        if let [b'*', after @ ..] = pattern {
            (pattern, last_star) = (after, Some((after, rest)));
        } else if let Some(after) = match_one(pattern, *byte) {
            (pattern, text) = (after, rest);
        } else if let Some(retry @ (after, skipped)) = last_star {
            (pattern, text) = retry;
            last_star = skipped.get(1..).map(|skipped| (after, skipped));
        } else {
            return false;
        }
    }
    pattern.iter().all(|byte| *byte == b'*')
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (wanted, mut class) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => return Some(rest),
        [b'[', b'^', class @ ..] => (false, class),
        [b'[', class @ ..] => (true, class),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
            return (*literal == byte).then_some(rest);
        }
    };
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] | rest @ [] => return (found == wanted).then_some(rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, yes, no) in [
            ("h?llo", "hello", "hllo"),
            ("*a*b", "xaxbab", "xaxba"),
            ("a**", "a", "b"),
            ("[c-a]x", "bx", "dx"),
            ("[^a\\]]", "b", "]"),
            ("\\*", "*", "a"),
            ("[ab", "b", "["),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern} {yes}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern} {no}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!matches(&[&b"a*".repeat(200)[..], b"b"].concat(), &[b'a'; 2000]));
    }
}
