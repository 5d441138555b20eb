//! Quoting for the commands that messages suggest. A word may come from a file's contents, so
//! pasting it must run nothing.

use std::fmt::Write;

use crate::message::is_active;

/// One word of a command line, for this system's shells.
pub fn quoted(text: &str) -> String {
    if cfg!(windows) { for_windows(text) } else { for_posix(text) }
}

fn for_posix(text: &str) -> String {
    if text.contains(is_active) {
        let mut quoted = String::from("$'");
        for c in text.chars() {
            if is_active(c) || matches!(c, '\'' | '\\') {
                for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                    let _ = write!(quoted, "\\{byte:03o}");
                }
            } else {
                quoted.push(c);
            }
        }
        quoted + "'"
    } else if text.contains(['$', '`', '\\', '"', '!']) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("\"{text}\"")
    }
}

/// cmd and PowerShell share double quotes, and no way to escape within them. A character that
/// cannot be quoted becomes `?`, which matches it in a pattern, and names no file.
fn for_windows(text: &str) -> String {
    let has_cmd_variable = text.matches('%').count() > 1;
    let word = text.replace(|c| is_active(c) || c == '"' || c == '%' && has_cmd_variable, "?");
    // PowerShell takes typographic quotes as plain ones, and leaves the `$` of `\\wsl$\` alone.
    if word.replace(r"$\", "").contains(['$', '`', '“', '”', '„']) {
        // Only PowerShell knows single quotes, so cmd must find no operator in them.
        let word = word.replace(['&', '|', '<', '>'], "?");
        let doubled = |c| std::iter::repeat_n(c, if "'‘’‚‛".contains(c) { 2 } else { 1 });
        return format!("'{}'", String::from_iter(word.chars().flat_map(doubled)));
    }
    // A program halves the backslashes before a quote.
    let backslashes = &word[word.trim_end_matches('\\').len()..];
    format!("\"{word}{backslashes}\"")
}

#[cfg(test)]
mod tests {
    use super::for_windows;

    #[test]
    fn windows_gets_words_that_its_shells_leave_alone() {
        for (text, expected) in [
            (r"C:\my models\R&D 100%!", r#""C:\my models\R&D 100%!""#),
            (r"out\", r#""out\\""#),
            (r"\\wsl$\Debian\it's", r#""\\wsl$\Debian\it's""#),
            ("a\"&b\n%PATH%", r#""a?&b??PATH?""#),
            (r"D:\$work\it's", r"'D:\$work\it''s'"),
            ("”;`a’&b", "'”;`a’’?b'"),
        ] {
            assert_eq!(for_windows(text), expected);
        }
    }
}
