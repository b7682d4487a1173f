//! Lists, saves, checks and drops catalogs.

use std::collections::BTreeMap;

use axum::Json;
use datafusion::config::CatalogOptions;
use datafusion_mysql::{CatalogDraft, Purpose, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Answer, Given, message};
use super::statements::{Statements, quoted};
use crate::failure::Outcome;

#[derive(Deserialize)]
#[serde(remote = "CatalogDraft", rename_all = "camelCase")]
struct DraftFields {
    name: String,
    comment: Option<String>,
    options: Vec<(String, String)>,
    replaces: bool,
    keeps_password: bool,
}

#[derive(Deserialize)]
pub(super) struct Draft(#[serde(with = "DraftFields")] CatalogDraft);

#[derive(Deserialize)]
pub(super) struct Place {
    pub(super) catalog: String,
    database: Option<String>,
}

pub(super) async fn list(statements: Statements) -> Answer {
    let mut catalogs = Vec::new();
    for name in statements.names("SHOW CATALOGS").await? {
        // One damaged file must not hide the other catalogs.
        let damaged = |failure| json!({ "name": name, "type": "", "options": {}, "problem": message(failure) });
        catalogs.push(described(&statements, &name).await.unwrap_or_else(damaged));
    }
    let (catalog, database) = statements.session().current();
    Ok(Json(json!({ "catalogs": catalogs, "current": { "catalog": catalog, "database": database } })))
}

async fn described(statements: &Statements, name: &str) -> Outcome<Value> {
    let rows = statements.rows(&format!("DESCRIBE CATALOG EXTENDED {}", quoted(&[name]))).await?;
    let facts: BTreeMap<_, _> =
        rows.iter().filter_map(|row| row.first()?.as_deref().zip(row.get(1)?.as_deref())).collect();
    let mut options: BTreeMap<_, _> =
        facts.iter().filter_map(|(key, value)| Some((key.strip_prefix("option:")?, *value))).collect();
    // The statement has masked a literal password. The page gets even less: that there is one, and its secret's name.
    let password = options.remove("password").filter(|password| !password.is_empty());
    let secret = password.and_then(|password| password.strip_prefix("${secret_values.")?.strip_suffix('}'));
    Ok(json!({
        "name": name,
        "type": facts.get("type"),
        "comment": facts.get("comment"),
        "options": options,
        "hasPassword": password.is_some(),
        "secret": secret,
    }))
}

pub(super) async fn save(statements: Statements, Given(Draft(draft)): Given<Draft>) -> Answer {
    statements.session().save_catalog(draft).await?;
    Ok(Json(Value::Null))
}

pub(super) async fn check(statements: Statements, Given(Draft(draft)): Given<Draft>) -> Answer {
    let Some(report) = statements.session().check_catalog(draft).await? else { return Ok(Json(Value::Null)) };
    let uses = [(Purpose::Scans, "Scans"), (Purpose::Writes, "Writes"), (Purpose::ChangeStreams, "Change streams")];
    let uses = uses.map(|(purpose, title)| {
        let findings = report.findings.iter().filter(|finding| finding.purpose == purpose).map(|finding| {
            json!({ "isNote": finding.verdict == Verdict::Limited, "problem": finding.problem, "cure": finding.cure })
        });
        json!({ "title": title, "isFit": report.is_fit_for(purpose), "findings": findings.collect::<Value>() })
    });
    Ok(Json(json!({ "version": report.version, "account": report.account, "tls": report.tls, "uses": uses })))
}

pub(super) async fn drop(statements: Statements, Given(Place { catalog, .. }): Given<Place>) -> Answer {
    // The current catalog cannot be dropped.
    if statements.session().current().0 == catalog {
        let local = CatalogOptions::default().default_catalog;
        statements.rows(&format!("USE CATALOG {}", quoted(&[&local]))).await?;
    }
    statements.rows(&format!("DROP CATALOG {}", quoted(&[&catalog]))).await?;
    Ok(Json(Value::Null))
}

pub(super) async fn make_current(statements: Statements, Given(Place { catalog, database }): Given<Place>) -> Answer {
    let sql = match database {
        Some(database) => format!("USE {}", quoted(&[&catalog, &database])),
        None => format!("USE CATALOG {}", quoted(&[&catalog])),
    };
    statements.rows(&sql).await?;
    Ok(Json(Value::Null))
}
