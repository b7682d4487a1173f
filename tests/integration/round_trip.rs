//! What is written reads back the same, by both ways of writing and whatever the server's settings,
//! from the table and from the binlog.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal256Array, DurationMicrosecondArray, Float32Array,
    Float64Array, Int8Array, Int16Array, Int32Array, Int64Array, ListArray, RecordBatch, StringViewArray,
    TimestampMicrosecondArray, UInt32Array, UInt64Array,
};
use datafusion::arrow::compute::{concat_batches, take};
use datafusion::arrow::datatypes::{Float32Type, i256};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Database, Queries, Server, on_every_version, since};

on_every_version!(edge_values_read_back_the_same);

const ROWS: usize = 400;

fn awkward_text(random: &mut StdRng, extra: &[&'static str]) -> Vec<String> {
    let pieces = [
        &[
            "'", "\"", "`", "\\", "\\\\", "\0", "\t", "\n", "\r", "\x1a", "\\N", "NULL", "N", " ", "%", "?", ":a", ";",
            "-- ", "/*",
        ],
        extra,
    ]
    .concat();
    let random_text =
        (0..200).map(|_| (0..random.random_range(0..8)).map(|_| *pieces.choose(random).unwrap()).collect());
    pieces.iter().map(|piece| (*piece).to_owned()).chain(random_text).collect()
}

/// Each declaration with the values to draw from.
fn columns(random: &mut StdRng, version: &str) -> Vec<(&'static str, ArrayRef)> {
    let largest_decimal = i256::from(10).wrapping_pow(65) - i256::ONE;
    let decimals = Decimal256Array::from(vec![largest_decimal, -largest_decimal, i256::ZERO, i256::MINUS_ONE]);
    let bytes = (0..=255)
        .map(|byte| vec![byte])
        .chain((0..100).map(|n| (0..n).map(|_| *b"\\'\t\n\0\xff\xe4N".choose(random).unwrap()).collect()));
    let bytes = BinaryArray::from_iter_values(bytes.collect::<Vec<_>>());
    let point = b"\x01\x01\0\0\0\0\0\0\0\0\0\x24\x40\x5c\x27\x09\x0a\0\0\x34\x40";
    let text = |values: Vec<String>| Arc::new(StringViewArray::from(values));
    let labels = |values: &[&str]| Arc::new(StringViewArray::from(values.to_vec()));
    let mut columns: Vec<(_, ArrayRef)> = vec![
        ("TINYINT", Arc::new(Int8Array::from(vec![i8::MIN, i8::MAX, 0]))),
        ("MEDIUMINT", Arc::new(Int32Array::from(vec![-8_388_608, 8_388_607]))),
        ("BIGINT", Arc::new(Int64Array::from(vec![i64::MIN, i64::MAX]))),
        ("BIGINT UNSIGNED", Arc::new(UInt64Array::from(vec![0, u64::MAX]))),
        ("BIT(1)", Arc::new(BooleanArray::from(vec![true, false]))),
        ("BIT(64)", Arc::new(UInt64Array::from(vec![0, 48, 0x5c09, u64::MAX]))),
        ("YEAR", Arc::new(Int16Array::from(vec![0, 1901, 2155]))),
        ("DECIMAL(65,30)", Arc::new(decimals.with_precision_and_scale(65, 30).unwrap())),
        (
            "FLOAT",
            Arc::new(Float32Array::from(vec![f32::MAX, f32::MIN, f32::MIN_POSITIVE, 1e-45, 0.1, -0.0, 1_234_567.0])),
        ),
        ("DOUBLE", Arc::new(Float64Array::from(vec![f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324, 0.1 + 0.2, -0.0]))),
        ("DATE", Arc::new(Date32Array::from(vec![-719_162, -1, 0, 2_932_896]))),
        (
            "DATETIME(6)",
            Arc::new(TimestampMicrosecondArray::from(vec![-62_135_596_800_000_000, -1, 253_402_300_799_999_999])),
        ),
        (
            "TIMESTAMP(6) NULL",
            Arc::new(TimestampMicrosecondArray::from(vec![1_000_000, 2_147_483_647_999_999]).with_timezone("UTC")),
        ),
        (
            "TIME(6)",
            Arc::new(DurationMicrosecondArray::from(vec![
                -3_020_399_000_000,
                -1,
                0,
                86_400_000_000,
                3_020_399_000_000,
            ])),
        ),
        ("VARCHAR(40)", text(awkward_text(random, &["😀", "é", "数"]))),
        ("TEXT CHARSET latin1", text(awkward_text(random, &["é", "€"]))),
        // The second byte of this character is a backslash.
        ("VARCHAR(40) CHARSET gbk", text(awkward_text(random, &["數", "縗"]))),
        ("VARCHAR(40) CHARSET utf16", text(awkward_text(random, &["😀"]))),
        ("ENUM('it''s', 'a,b', '2', '😀', '')", labels(&["it's", "a,b", "2", "😀", ""])),
        ("SET('x', 'é') CHARSET latin1", labels(&["", "x,é"])),
        ("JSON", labels(&["null", r#"{"a": "\\\"\t😀'", "b": [18446744073709551615, 1.5]}"#])),
        ("BLOB", Arc::new(bytes)),
        ("POINT", Arc::new(BinaryArray::from_iter_values([point]))),
    ];
    let vectors = [Some([Some(1.5), Some(f32::MAX), Some(f32::from_bits(0x095c_270a))])];
    columns.extend(
        (version == "9.6")
            .then(|| ("VECTOR(3)", Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(vectors)) as _)),
    );
    columns
}

async fn edge_values_read_back_the_same(version: &str) {
    let database = Database::on(&Server::private(version, &["--default-time-zone=+08:00"]), "round_trip").await;
    let random = &mut StdRng::seed_from_u64(4);
    let columns = columns(random, version);
    let declarations: String =
        columns.iter().enumerate().map(|(n, (declaration, _))| format!(", c{n} {declaration}")).collect();
    database.run(&format!("CREATE TABLE t (id INT UNSIGNED PRIMARY KEY{declarations})")).await;

    for mode in ["", "NO_BACKSLASH_ESCAPES,ANSI_QUOTES", "TRADITIONAL"] {
        for (local_infile, verb, loads) in
            [("ON", "INSERT INTO", 1), ("OFF", "INSERT OVERWRITE", 0), ("ON", "REPLACE INTO", 0)]
        {
            database.run(&format!("SET GLOBAL sql_mode = '{mode}', GLOBAL local_infile = {local_infile}")).await;
            let drawn = columns.iter().enumerate().map(|(n, (_, values))| {
                let mut index = |row: usize| (!random.random_bool(0.1)).then(|| ((row + n) % values.len()) as u32);
                (format!("c{n}"), take(values, &(0..ROWS).map(&mut index).collect::<UInt32Array>(), None).unwrap())
            });
            let ids = ("id".to_owned(), Arc::new(UInt32Array::from_iter_values(0..ROWS as u32)) as ArrayRef);
            let written = RecordBatch::try_from_iter([ids].into_iter().chain(drawn)).unwrap();

            let context = database.plain("").await;
            context.register_batch("datafusion.public.given", written.clone()).unwrap();
            let position = database.position().await;
            let before = database.statements("load").await;
            assert_eq!(
                context.rows(&format!("{verb} t SELECT * FROM datafusion.public.given")).await,
                [ROWS.to_string()]
            );
            assert_eq!(database.statements("load").await - before, loads);

            let read = context.try_batches("SELECT * FROM t ORDER BY id").await.unwrap();
            let read = concat_batches(&read[0].schema(), &read).unwrap();
            for (n, (declaration, _)) in columns.iter().enumerate() {
                assert_eq!(read.column(n + 1), written.column(n + 1), "{declaration}, {verb}, {mode}");
            }

            // An upsert does not log the rows that it leaves as they were.
            if verb == "REPLACE INTO" {
                continue;
            }
            let sql = "SELECT * FROM `t$changes` WHERE _op_type = '+I' ORDER BY id";
            let logged = database.plain(&since(&position)).await.try_batches(sql).await.unwrap();
            let logged = concat_batches(&logged[0].schema(), &logged).unwrap();
            for (n, (declaration, _)) in columns.iter().enumerate() {
                assert_eq!(logged.column(n + 1), read.column(n + 1), "{declaration} in the binlog, {verb}");
            }
        }
        database.run("DELETE FROM t").await;
    }
}
