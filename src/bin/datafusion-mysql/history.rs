//! Keeps passwords out of the history.

use std::sync::LazyLock;

use regex::Regex;

/// Errs towards forgetting: a mistyped statement holds a password as well as a correct one does.
static SENSITIVE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let patterns = [
        // An option list of a catalog, whatever its keys are called.
        r"\bcatalog\b.*\(",
        // A quoted key, as in object stores' options.
        r#"['"`][\w.-]*(pass|pwd|secret|token|_key)[\w.-]*['"`]\s*=?\s*['"]"#,
        r"\bidentified\s+(with|by)\b",
        r"://[^\s/]*:\S*@",
        r"[?&]password=",
    ];
    Regex::new(&format!("(?is){}", patterns.join("|"))).ok()
});

/// A pair that is safe to keep: a key that holds no secret, or a reference to a secret.
static HARMLESS_PAIR: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let keys = r"type|hostname|port|username|default-database|property-version|ssl-mode|ssl-ca|(catalog|connect|connection|read|scan)\.[\w.-]+";
    Regex::new(&format!(r"(?i)\(?\s*('({keys})'\s*=\s*'[^'@]*'|'[\w.-]+'\s*=\s*'\$\{{secret_values\.[\w.-]+\}}')\s*,?"))
        .ok()
});

pub(crate) fn may_keep(entry: &str) -> bool {
    let (Some(sensitive), Some(harmless)) = (&*SENSITIVE, &*HARMLESS_PAIR) else { return false };
    if !sensitive.is_match(entry) {
        return true;
    }
    // All the pairs are harmless if nothing but the closing bracket follows the first of them.
    let Some(first) = harmless.find(entry) else { return false };
    let (head, pairs) = entry.split_at(first.start());
    !sensitive.is_match(head) && harmless.replace_all(pairs, "").chars().all(|c| c.is_whitespace() || ");".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_without_passwords_are_kept() {
        for entry in [
            "SELECT password_hash FROM users WHERE name = 'x';",
            "USE CATALOG prod;",
            "CREATE CATALOG c WITH ('type' = 'mysql',\n 'password' = '${secret_values.pw}', 'port' = '1');",
        ] {
            assert!(may_keep(entry), "{entry}");
        }
        for entry in [
            "CREATE CATALOG c WITH ('type' = 'mysql', 'password' = 'hunter2');",
            "create catalog c with ('pw' = 'hunter2', 'type' = 'mysql');",
            "create catalog c with ('type' = 'mysql', password = hunter2);",
            "CREAT CATALG c WITH ('PASSWORD'='hunter2",
            "ALTER CATALOG c SET ('password' = '${secret_values.pw}hunter2');",
            "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://b' OPTIONS ('aws.secret_access_key' 'hunter2');",
            "mysql://app:hunter2@localhost/shop;",
        ] {
            assert!(!may_keep(entry), "{entry}");
        }
    }
}
