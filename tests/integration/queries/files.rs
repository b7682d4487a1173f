//! The inferred types of CSV and JSON files lose no text and no digit.

use datafusion::parquet::arrow::ArrowWriter;
use tempfile::TempDir;

use crate::support::{Database, Queries, assert_contains};

/// More than a query inspects.
const FILLER_ROW_COUNT: usize = 80_000;

/// Returns the path as an SQL string.
fn write_file(directory: &TempDir, name: &str, content: &str) -> String {
    let path = directory.path().join(name);
    std::fs::write(&path, content).unwrap();
    format!("'{}'", path.display())
}

#[tokio::test(flavor = "multi_thread")]
async fn csv_values_reach_tables_unchanged() {
    let (database, directory) = (Database::new("csv_values").await, TempDir::new().unwrap());
    database
        .run("CREATE TABLE t (zip VARCHAR(9), amount DECIMAL(20, 2), version TEXT, at TEXT, flag TEXT, n INT)")
        .await;
    let session = database.session("").await;
    let content = "zip,amount,version,at,flag,n\n01234,12345678901234567.89,1.10,2024-01-01 10:00:00,TRUE,2.5\n";
    let file = write_file(&directory, "f.csv", content);
    session.rows(&format!("CREATE EXTERNAL TABLE inferred STORED AS CSV LOCATION {file}")).await;
    for source in [&file, "inferred", &format!("(SELECT * FROM {file} WHERE n > 1 LIMIT 5) f")] {
        session.rows(&format!("INSERT OVERWRITE t SELECT * FROM {source}")).await;
        let expected = "01234|12345678901234567.89|1.10|2024-01-01 10:00:00|TRUE|3";
        assert_eq!(session.rows("SELECT * FROM t").await, [expected], "{source}");
    }
    session.rows(&format!("CREATE TABLE copied AS SELECT * FROM {file}")).await;
    for source in [&file, "copied"] {
        let sql = format!("SELECT zip, amount, n * 2 FROM {source}");
        assert_eq!(session.rows(&sql).await, ["01234|12345678901234567.89|5.0"]);
    }

    let codes = write_file(&directory, "codes.csv", "code\n007\n");
    session.rows(&format!("CREATE EXTERNAL TABLE declared (code INT) STORED AS CSV LOCATION {codes}")).await;
    assert_eq!(session.rows("SELECT code FROM declared").await, ["7"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn last_row_decides_types_of_created_table() {
    let (database, directory) = (Database::new("late_values").await, TempDir::new().unwrap());
    let session = database.session("").await;
    let csv = format!(
        "id,zip,amount,note,at\n{}2,01234,12345678901234567.89,late,2024-01-01 10:00:00.25\n",
        "1,1,1.5,,2024-01-01 10:00:00\n".repeat(FILLER_ROW_COUNT)
    );
    let json = format!(
        "{}{}",
        "{\"id\":1,\"n\":1,\"nested\":{\"amounts\":[1.5]}}\n".repeat(FILLER_ROW_COUNT),
        r#"{"id":2,"n":2.7,"nested":{"amounts":[12345678901234567.89]},"big":18446744073709551617}"#
    );
    for (name, content, columns, expected) in [
        ("csv", csv, "zip, amount, note, at", "01234|12345678901234567.89|late|2024-01-01T10:00:00.250"),
        ("json", json, "n, nested['amounts'][1] AS amount, big", "2.7|12345678901234567.89|18446744073709551617"),
    ] {
        let file = write_file(&directory, &format!("f.{name}"), &content);
        session.rows(&format!("CREATE TABLE from_{name} AS SELECT {columns} FROM {file} WHERE id = 2")).await;
        assert_eq!(session.rows(&format!("SELECT * FROM from_{name}")).await, [expected]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_column_names_are_never_dropped() {
    let (database, directory) = (Database::new("repeated_names").await, TempDir::new().unwrap());
    database.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)").await;
    let session = database.session("").await;
    let join = "SELECT * FROM t a JOIN t b ON a.id < b.id";
    let copied = format!("'{}'", directory.path().join("copied.parquet").display());
    session.rows(&format!("COPY ({join}) TO {copied}")).await;
    assert_eq!(session.rows(&format!("SELECT id, id_1 FROM {copied}")).await, ["1|2"]);

    let path = directory.path().join("repeated.parquet");
    let batch = session.try_batches(join).await.unwrap().remove(0);
    let mut writer = ArrowWriter::try_new(std::fs::File::create(&path).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    assert_contains(session.error(&format!("SELECT * FROM '{}'", path.display())).await, "two columns named id");
}
