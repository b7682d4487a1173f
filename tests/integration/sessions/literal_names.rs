//! Literal names in a job's patterns that match nothing.

use crate::support::{Pair, Sink, assert_contains};

const ROUTE: &str = "route: [{source-table: '#.\\.*', sink-table: '@.<>', replace-symbol: '<>'}]";

async fn create_pair(name: &str) -> Pair {
    let pair = Pair::new(Sink::MySql, name).await;
    pair.source
        .run(
            "CREATE TABLE orders (id INT PRIMARY KEY); CREATE TABLE customers LIKE orders; CREATE TABLE secrets LIKE orders;
             CREATE VIEW report AS SELECT 1 AS one; INSERT INTO orders VALUES (1); INSERT INTO customers VALUES (2)",
        )
        .await;
    pair
}

#[tokio::test(flavor = "multi_thread")]
async fn misspelt_name_fails_before_any_write() {
    let pair = create_pair("misspelt").await;
    let misspelt = "names 'custmers', which matches no";
    for (yaml, expected) in [
        (
            "'#.orders, #.custmers'\nROUTE",
            "line 5: 'tables' names 'custmers', which matches no base table; did you mean `customers`?",
        ),
        ("'#.(orders|custmers)'\nROUTE", misspelt),
        ("'#.orders|custmers'\n  scan.binlog.newly-added-table.enabled: true\nROUTE", misspelt),
        ("'#.orders, #.report'\nROUTE", "names 'report', which matches no base table"),
        ("'#.orders, dfm_typo.\\.*'\nROUTE", "names 'dfm_typo', which matches no database"),
        ("'#.\\.*'\n  tables.exclude: '#.secrts'\nROUTE", "line 6: 'tables.exclude' names 'secrts'"),
        ("'#.orders'\nroute: [{source-table: '#.(orders|custmers)', sink-table: '@.all'}]", misspelt),
        ("'#.\\.*'\nROUTE\ntransform: [{source-table: '#.orders, #.custmers', projection: id}]", misspelt),
    ] {
        assert_contains(pair.try_pipeline(&yaml.replace("ROUTE", ROUTE)).await.unwrap_err(), expected);
    }
    for sql in [
        "CREATE DATABASE t.@ AS DATABASE # INCLUDING TABLE 'orders|custmers'",
        "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES EXCLUDING TABLE 'secrets|custmers'",
        "CREATE TABLE t.@.merged AS TABLE `orders|custmers`",
        "EXPLAIN CREATE DATABASE t.@ AS DATABASE # INCLUDING TABLE 'orders|custmers'",
    ] {
        assert_contains(pair.try_catch_up(&[sql]).await.unwrap_err(), misspelt);
    }
    assert!(pair.on_target("SHOW DATABASES LIKE '@'").await.is_empty());

    let session = pair.session("").await;
    let verify = async |source: &str, target: &str| {
        session.verify(&pair.expand(source), &pair.expand(target)).await.unwrap_err().to_string()
    };
    assert_contains(verify("#.`orders|custmers`", "#.orders").await, misspelt);
    pair.on_target("CREATE DATABASE @").await;
    assert_contains(verify("@", "#").await, "has no base table");
}

#[tokio::test(flavor = "multi_thread")]
async fn job_resumes_after_named_table_is_dropped() {
    let pair = create_pair("dropped_name").await;
    let pipeline = |tables: &str| {
        format!(
            "'{tables}, #.later_\\.*'\n  tables.exclude: '#.secrets, #.report, #.not_created_yet, #.tmp_\\.*, sys.\\.*'\n\
             route: [{{source-table: '#.orders|customers', sink-table: '@.<>', replace-symbol: '<>'}}]"
        )
    };
    assert_eq!(pair.try_pipeline(&pipeline("#.Orders, #.customers")).await, Ok(2));
    pair.assert_copied("@", "customers").await;
    pair.source.run("DROP TABLE customers, secrets; INSERT INTO orders VALUES (3)").await;
    assert_eq!(pair.try_pipeline(&pipeline("#.Orders, #.customers")).await, Ok(1));
    assert_eq!(pair.try_pipeline(&pipeline("#.Orders, #.customers")).await, Ok(0));
    assert_contains(pair.try_pipeline(&pipeline("#.Orders, #.customers, #.typo")).await.unwrap_err(), "names 'typo'");
}
