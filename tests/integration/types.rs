//! Random values of every type come back exactly. The edge cases are in `tests/sql/types.slt`.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, Decimal256Array, DurationMicrosecondArray, Float32Array, Float64Array, Int64Array,
    StringViewArray, TimestampMicrosecondArray, UInt64Array,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, i256};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Database, Queries, Server, assert_contains, on_every_version};

on_every_version!(random_values_come_back_exactly, json_and_geometry_are_tagged);

const ROWS: usize = 300;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A declaration, the values as SQL, and the array that they must read as.
fn column<T: Clone, A: datafusion::arrow::array::Array + 'static>(
    declaration: &'static str,
    value: impl FnMut() -> T,
    sql: impl Fn(&T) -> String,
    array: impl Fn(Vec<T>) -> A,
) -> (&'static str, Vec<String>, ArrayRef) {
    let values: Vec<T> = std::iter::repeat_with(value).take(ROWS).collect();
    (declaration, values.iter().map(sql).collect(), Arc::new(array(values)))
}

async fn random_values_come_back_exactly(version: &str) {
    let random = &mut StdRng::seed_from_u64(1);
    let after_epoch = |micros: &i64| format!("TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {micros} MICROSECOND");
    let columns = [
        column("BIGINT", || random.random::<i64>(), i64::to_string, Int64Array::from),
        column("BIGINT UNSIGNED", || random.random::<u64>(), u64::to_string, UInt64Array::from),
        column("BIT(64)", || random.random::<u64>(), u64::to_string, UInt64Array::from),
        column(
            "FLOAT",
            || f32::from_bits(random.random::<u32>() & !(1 << 23)),
            |f| format!("{:e}", f64::from(*f)),
            Float32Array::from,
        ),
        column(
            "DOUBLE",
            || f64::from_bits(random.random::<u64>() & !(1 << 52)),
            |f| format!("{f:e}"),
            Float64Array::from,
        ),
        column(
            "DECIMAL(65,30)",
            || i256::from_parts(random.random(), random.random::<i64>().into()),
            |unscaled| format!("'{unscaled}e-30'"),
            |values| Decimal256Array::from(values).with_precision_and_scale(65, 30).unwrap(),
        ),
        column(
            "DATETIME(6)",
            || random.random_range(-60e15 as i64..250e15 as i64),
            after_epoch,
            TimestampMicrosecondArray::from,
        ),
        column(
            "TIMESTAMP(6) NULL",
            || random.random_range(1_000_000..2e15 as i64),
            after_epoch,
            |values| TimestampMicrosecondArray::from(values).with_timezone("UTC"),
        ),
        column(
            "TIME(6)",
            || random.random_range(-3e12 as i64..3e12 as i64),
            |micros| format!("SEC_TO_TIME({micros} * 0.000001)"),
            DurationMicrosecondArray::from,
        ),
        column(
            "TEXT CHARSET utf16",
            || (0..random.random_range(0..30)).map(|_| random.random::<char>()).collect::<String>(),
            |text| format!("_utf8mb4 x'{}'", hex(text.as_bytes())),
            StringViewArray::from,
        ),
        column(
            "BLOB",
            || (0..random.random_range(0..300)).map(|_| random.random()).collect::<Vec<u8>>(),
            |bytes| format!("x'{}'", hex(bytes)),
            BinaryArray::from_iter_values,
        ),
    ];

    let database = Database::on(&Server::shared(version), "random_values").await;
    let declarations: Vec<_> = columns.iter().enumerate().map(|(n, column)| format!("c{n} {}", column.0)).collect();
    let row = |row: usize| {
        format!("({row}, {})", columns.iter().map(|column| column.1[row].as_str()).collect::<Vec<_>>().join(", "))
    };
    database
        .run(&format!("SET time_zone = '+00:00'; CREATE TABLE t (id INT PRIMARY KEY, {})", declarations.join(", ")))
        .await;
    database.run(&format!("INSERT INTO t VALUES {}", (0..ROWS).map(row).collect::<Vec<_>>().join(", "))).await;

    let batches = database.plain("").await.try_batches("SELECT * FROM t ORDER BY id").await.unwrap();
    let read = concat_batches(&batches[0].schema(), &batches).unwrap();
    for ((declaration, _, expected), actual) in columns.iter().zip(&read.columns()[1..]) {
        assert_eq!(actual, expected, "{declaration}");
    }
}

async fn json_and_geometry_are_tagged(version: &str) {
    let database = Database::on(&Server::shared(version), "tags").await;
    database.run("CREATE TABLE t (j JSON, g POINT, d DATE NOT NULL, n INT NOT NULL)").await;
    let schema = database.plain("").await.table_provider("t").await.unwrap().schema();
    let tags: Vec<_> = schema.fields().iter().map(|field| field.extension_type_name()).collect();
    assert_eq!(tags, [Some("arrow.json"), Some("geoarrow.wkb"), None, None]);
    assert_eq!(schema.field(2), &Field::new("d", DataType::Date32, true));
    assert_eq!(schema.field(3), &Field::new("n", DataType::Int32, false));
}

#[tokio::test]
async fn a_value_that_no_longer_fits_the_plan_is_an_error() {
    let database = Database::new("altered_after_planning").await;
    database.run("CREATE TABLE t (a TINYINT, b DECIMAL(3,1), c DATE, d INT NOT NULL)").await;
    let context = database.plain("").await;
    let planned = context.table("t").await.unwrap();
    database.run("ALTER TABLE t MODIFY a INT, MODIFY b DECIMAL(4,2), MODIFY c DATETIME, MODIFY d INT NULL").await;
    database.run("INSERT INTO t VALUES (300, 1.25, '2020-01-01 10:00:00', NULL)").await;
    for column in ["a", "b", "c", "d"] {
        let error = planned.clone().select_columns(&[column]).unwrap().collect().await.unwrap_err().to_string();
        assert_contains(&error, &format!("column `{column}`"));
        assert_contains(&error, "run the query again");
    }
}
