//! Reads the row events of one table, with the formats chosen once for each table map.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use mysql_async::Value;

use super::charset::{Charset, Charsets};
use super::format::{Extent, Format};
use super::json::Json;
use super::json_diff;
use crate::cdc::bytes::{Malformed, Read, bit, take, take_packed};
use crate::cdc::event::{Operation, RowsEvent, TableMap};
use crate::cdc::schema::TableSchema;
use crate::cdc::tracker::START_AGAIN;
use crate::error::{Error, Result};
use crate::options::MySqlOptions;
use crate::types::{ColumnType, Decoder, MySqlColumn, RowKind, TableName, TextKind, widens_to};

pub(in crate::cdc) struct ImageReader {
    name: TableName,
    options: MySqlOptions,
    extents: Vec<Extent>,
    /// The columns that are decoded. The others are only stepped over.
    wanted: Vec<Wanted>,
    key: Vec<usize>,
    json: Vec<usize>,
    /// Always bytes. It is kept for its buffer.
    scratch: Value,
    pub(in crate::cdc) kinds: Vec<RowKind>,
    pub(in crate::cdc) lacks_labels: bool,
}

struct Wanted {
    index: usize,
    id: usize,
    column: MySqlColumn,
    format: Format,
    decoder: Box<dyn Decoder>,
}

/// The stored value of each column.
type Cells<'a> = Vec<Option<&'a [u8]>>;

impl ImageReader {
    /// Fails unless the map shows the columns that the schema has.
    pub(in crate::cdc) async fn new(
        name: &TableName,
        schema: &TableSchema,
        map: &TableMap<'_>,
        wanted_ids: &[usize],
        options: &MySqlOptions,
        charsets: &mut Charsets,
    ) -> Result<Self> {
        let mismatch = |what: String| {
            let problem = format!("{what} of {} is not logged as its definition says", name.quoted());
            Error::binlog(
                problem,
                format!(
                    "if the account has grants only on some columns, GRANT SELECT ON the table; if the table was altered with sql_log_bin = 0, {START_AGAIN}; if it dates from MySQL 5.5, run ALTER TABLE ... FORCE"
                ),
            )
        };
        if map.types.len() != schema.columns.len() {
            return Err(mismatch("the number of columns".to_owned()));
        }
        let (mut extents, mut wanted, mut metadata) = (Vec::new(), Vec::new(), map.metadata);
        for (index, (column, logged_type)) in schema.columns.iter().zip(map.types).enumerate() {
            let definition = &column.definition;
            let unknown = || mismatch(format!("the column `{}`", definition.name));
            extents.push(Extent::of(column, *logged_type, &mut metadata, charsets).ok_or_else(unknown)?);
            if wanted_ids.contains(&column.id) {
                let format = Format::of(column, *logged_type, options, charsets).await?;
                let decoder = format.decoder(&definition.column_type, options, 0).ok_or_else(unknown)?;
                wanted.push(Wanted { index, id: column.id, column: definition.clone(), format, decoder });
            }
        }
        let is_json = |index: &usize| matches!(&schema.columns[*index].definition.column_type, ColumnType::Text(text) if text.kind == TextKind::Json);
        Ok(Self {
            name: name.clone(),
            options: options.clone(),
            key: schema.key.iter().filter_map(|id| schema.with_id(*id)).collect(),
            json: (0..extents.len()).filter(is_json).collect(),
            lacks_labels: wanted.iter().any(|wanted| schema.columns[wanted.index].labels.contains(&None)),
            extents,
            wanted,
            scratch: Value::Bytes(Vec::new()),
            kinds: Vec::new(),
        })
    }

    pub(in crate::cdc) fn read(&mut self, event: &RowsEvent<'_>) -> Result<()> {
        if !event.is_full {
            let problem = format!("a change to {} is logged without all its columns", self.name.quoted());
            return Err(Error::binlog(
                problem,
                format!("have every session use binlog_row_image = FULL, and {START_AGAIN}"),
            ));
        }
        if event.columns != self.extents.len() || event.columns == 0 {
            return Err(Malformed.into());
        }
        let (mut data, mut first, mut second) = (event.images, Vec::with_capacity(event.columns), Vec::new());
        while !data.is_empty() {
            self.split(&mut data, &mut first)?;
            self.decode(&first, None)?;
            match event.operation {
                Operation::Insert => self.kinds.push(RowKind::Insert),
                Operation::Delete => self.kinds.push(RowKind::Delete),
                Operation::Update | Operation::PartialUpdate => {
                    let has_differences =
                        event.operation == Operation::PartialUpdate && take_packed(&mut data)? & 1 == 1;
                    let partial = take(&mut data, if has_differences { self.json.len().div_ceil(8) } else { 0 })?;
                    self.split(&mut data, &mut second)?;
                    self.decode(&second, has_differences.then_some((&first, partial)))?;
                    let is_same_row = self.key.iter().all(|column| first[*column] == second[*column]);
                    self.kinds.extend(if is_same_row {
                        [RowKind::UpdateBefore, RowKind::UpdateAfter]
                    } else {
                        [RowKind::Delete, RowKind::Insert]
                    });
                }
            }
        }
        Ok(())
    }

    /// Takes the bytes of one full row image from the front of `data`.
    pub(in crate::cdc) fn take_image<'a>(&self, data: &mut &'a [u8]) -> Read<&'a [u8]> {
        let all = *data;
        self.split(data, &mut Vec::new())?;
        Ok(&all[..all.len() - data.len()])
    }

    #[inline]
    fn split<'a>(&self, data: &mut &'a [u8], cells: &mut Cells<'a>) -> Read<()> {
        let nulls = take(data, self.extents.len().div_ceil(8))?;
        cells.clear();
        for (index, extent) in self.extents.iter().enumerate() {
            cells.push(if bit(nulls, index) { None } else { Some(extent.take(data)?) });
        }
        Ok(())
    }

    /// `partial` has the image before an update, and a bit for each JSON column that holds differences from it.
    #[inline]
    fn decode(&mut self, cells: &Cells<'_>, partial: Option<(&Cells<'_>, &[u8])>) -> Result<()> {
        let is_partial = |index: usize| {
            let json = self.json.iter().position(|json| *json == index);
            partial.zip(json).is_some_and(|((_, bits), json)| bit(bits, json))
        };
        for Wanted { index, format, decoder, column, .. } in &mut self.wanted {
            let pushed = match (cells[*index], &*format) {
                (None, _) => decoder.push(&Value::NULL),
                (Some(text), Format::Text(Charset::Utf8)) => decoder.push_bytes(text),
                (Some(differences), Format::Json { marks_doubles, keeps_types }) if is_partial(*index) => {
                    let before = partial.and_then(|(before, _)| before[*index]).ok_or(Malformed)?;
                    let mut document = Json::parse(before, *marks_doubles)?;
                    json_diff::apply(&mut document, differences, *marks_doubles)?;
                    let mut text = Vec::new();
                    document.print(&mut text, *keeps_types);
                    decoder.push_bytes(&text)
                }
                (Some(stored), _) => {
                    let Value::Bytes(buffer) = &mut self.scratch else { return Err(Malformed.into()) };
                    buffer.clear();
                    let value = format.read(stored, buffer);
                    value.and_then(|value| decoder.push(value.as_ref().unwrap_or(&self.scratch)))
                }
            };
            pushed.map_err(|problem| Error::Column {
                table: self.name.quoted(),
                column: column.name.clone(),
                problem: problem.into(),
            })?;
        }
        Ok(())
    }

    /// The kinds of the rows read since the last call, and the array of each wanted column's id.
    pub(in crate::cdc) fn finish(&mut self, is_roomy: bool) -> (Vec<RowKind>, Vec<(usize, ArrayRef)>) {
        let (rows, options) = (self.kinds.len(), &self.options);
        let arrays = self.wanted.iter_mut().map(|wanted| {
            let array = wanted.decoder.finish();
            // While there is a backlog, the next batch will be as long.
            if is_roomy
                && rows >= 1_000
                && let Some(roomy) = wanted.format.decoder(&wanted.column.column_type, options, rows + rows / 16)
            {
                wanted.decoder = roomy;
            }
            (wanted.id, array)
        });
        (std::mem::take(&mut self.kinds), arrays.collect())
    }
}

/// Fails unless the query's field can hold every value of the column.
pub(in crate::cdc) fn require_fit(table: &TableName, column: &MySqlColumn, field: &Field) -> Result<()> {
    let is_binary_text = column.is_binary_text() && field.data_type().is_string();
    if is_binary_text
        || (column.column_type != ColumnType::Unsupported && widens_to(&column.column_type.arrow(), field.data_type()))
    {
        return Ok(());
    }
    let (name, declared, read_as) = (field.name(), &column.declared_type, field.data_type());
    Err(Error::binlog(
        format!("the column `{name}` of {} is {declared}, and the query reads it as {read_as}", table.quoted()),
        START_AGAIN,
    ))
}
