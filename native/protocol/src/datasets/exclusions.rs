//! The patterns of `--exclude`, which are read as rsync reads them.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use glob::{MatchOptions, Pattern};

#[derive(Default)]
pub struct Exclusions(Vec<Rule>);

struct Rule {
    text: String,
    pattern: Pattern,
    folders_only: bool,
    has_matched: AtomicBool,
}

impl Exclusions {
    /// The error is a line for the user.
    pub fn parse(patterns: &[String]) -> Result<Self, String> {
        patterns.iter().map(|text| Rule::parse(text)).collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern names this very path, which is relative to the root.
    pub fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut matched = false;
        for rule in self.0.iter().filter(|rule| is_folder || !rule.folders_only) {
            if rule.pattern.matches_with(&path.to_string_lossy(), options) {
                rule.has_matched.store(true, Relaxed);
                matched = true;
            }
        }
        matched
    }

    /// Whether a pattern names this path or a folder above it.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let mut paths = path.ancestors().filter(|path| !path.as_os_str().is_empty()).enumerate();
        !self.is_empty() && paths.any(|(up, path)| self.matches(path, is_folder || up > 0))
    }

    /// The patterns that have matched nothing so far.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|rule| !rule.has_matched.load(Relaxed)).map(|rule| &rule.text[..])
    }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        let body = text.trim_end_matches('/');
        let from_root = body.strip_prefix("./").or(body.strip_prefix('/'));
        let pattern = Pattern::new(&from_root.map_or_else(|| format!("**/{body}"), str::to_owned));
        let pattern = pattern.map_err(|error| {
            format!("--exclude {text:?} is not a pattern ({}). Correct it.", error.msg)
        })?;
        if body.is_empty() {
            return Err(format!("--exclude {text:?} names no file. Give it a pattern."));
        }
        let folders_only = text.ends_with('/');
        Ok(Self { text: text.into(), pattern, folders_only, has_matched: false.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_the_end_of_a_path_unless_they_start_at_the_root() {
        for (pattern, file, expected) in [
            ("*.tmp", "a/b/.c.tmp", true),
            ("*.tmp", "a.tmpx", false),
            (".git", "a/.git/config", true),
            ("git", "a/.git/config", false),
            ("b/*.txt", "a/b/c.txt", true),
            ("a/*.txt", "a/b/c.txt", false),
            ("a/**/*.txt", "a/b/c.txt", true),
            ("/b", "a/b", false),
            ("./a", "a/b", true),
            ("b/", "a/b", false),
            ("b/", "a/b/c", true),
        ] {
            let exclusions = Exclusions::parse(&[pattern.into()]).unwrap();
            assert_eq!(exclusions.covers(file.as_ref(), false), expected, "{pattern} {file}");
        }
    }
}
