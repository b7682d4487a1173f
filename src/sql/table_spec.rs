//! Reads a `CREATE TABLE` into the table that MySQL is to get. What we would have to ignore is refused.

use datafusion::arrow::datatypes::{DataType as ArrowType, Field, Schema};
use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{
    ColumnDef, ColumnOption, CommentDef, CreateTable, CreateTableOptions, DataType, EnumMember, Expr, Ident,
    IndexColumn, SqlOption, TableConstraint, TimezoneInfo, UnaryOperator, Value,
};

use crate::client::quote;
use crate::types::{declaration_for, same_name};
use crate::write::{ColumnSpec, IndexKind, IndexSpec, TableSpec};

/// The reason for a refusal.
type Spec<T> = Result<T, String>;

/// Types that our parser knows only by name.
const NAMED_TYPES: [&str; 10] = [
    "YEAR",
    "VECTOR",
    "GEOMETRY",
    "POINT",
    "LINESTRING",
    "POLYGON",
    "MULTIPOINT",
    "MULTILINESTRING",
    "MULTIPOLYGON",
    "GEOMETRYCOLLECTION",
];

/// `selected` is the schema of the query, which gives the columns if the statement lists none.
pub(super) fn table_spec(create: &CreateTable, selected: Option<&Schema>) -> Spec<TableSpec> {
    let understood = CreateTableBuilder::new(create.name.clone())
        .if_not_exists(create.if_not_exists)
        .columns(create.columns.clone())
        .constraints(create.constraints.clone())
        .query(create.query.clone())
        .comment_after_column_def(create.comment.clone())
        .table_options(create.table_options.clone());
    // A clause that a new version of the parser adds also makes them differ.
    if understood.build() != *create {
        return Err("only columns, keys, a comment and AS SELECT are supported".to_owned());
    }

    let mut indexes: Vec<IndexSpec> = create.constraints.iter().map(index).collect::<Spec<_>>()?;
    for column in &create.columns {
        indexes.extend(column.options.iter().filter_map(|option| {
            let (kind, name) = match option.option {
                ColumnOption::PrimaryKey(_) => (IndexKind::Primary, None),
                ColumnOption::Unique(_) => (IndexKind::Unique, option.name.as_ref().map(|name| name.value.clone())),
                _ => return None,
            };
            Some(IndexSpec { kind, name, columns: vec![column.name.value.clone()] })
        }));
    }
    let is_indexed = |name: &str| indexes.iter().flat_map(|index| &index.columns).any(|column| same_name(column, name));
    let columns: Spec<_> = match selected.filter(|_| create.columns.is_empty()) {
        Some(schema) => schema.fields().iter().map(|field| selected_column(field, is_indexed(field.name()))).collect(),
        None => create.columns.iter().map(|column| listed_column(column, is_indexed(&column.name.value))).collect(),
    };
    Ok(TableSpec { columns: columns?, comment: comment(create)?, indexes })
}

fn comment(create: &CreateTable) -> Spec<String> {
    // The options are not shown, since one may be a password.
    let unsupported = || Err("of the table options, only a comment is supported".to_owned());
    let comment = match &create.table_options {
        CreateTableOptions::None => create.comment.as_ref(),
        CreateTableOptions::Plain(options) => match options.as_slice() {
            [SqlOption::Comment(comment)] => Some(comment),
            _ => return unsupported(),
        },
        _ => return unsupported(),
    };
    Ok(comment.map(|(CommentDef::WithEq(text) | CommentDef::WithoutEq(text))| text.clone()).unwrap_or_default())
}

fn index(constraint: &TableConstraint) -> Spec<IndexSpec> {
    let (kind, name, columns) = match constraint {
        TableConstraint::PrimaryKey(key) => (IndexKind::Primary, None, &key.columns),
        TableConstraint::Unique(key) => {
            (IndexKind::Unique, key.index_name.as_ref().or(key.name.as_ref()), &key.columns)
        }
        TableConstraint::Index(key) => (IndexKind::Plain, key.name.as_ref(), &key.columns),
        other => return Err(format!("{other} is not supported")),
    };
    let column = |part: &IndexColumn| match &part.column.expr {
        Expr::Identifier(name) => Ok(name.value.clone()),
        _ => Err(format!("a key takes plain columns, unlike {part}")),
    };
    Ok(IndexSpec {
        kind,
        name: name.map(|name: &Ident| name.value.clone()),
        columns: columns.iter().map(column).collect::<Spec<_>>()?,
    })
}

fn selected_column(field: &Field, is_indexed: bool) -> Spec<ColumnSpec> {
    let unfit =
        || format!("MySQL has no type for `{}`, which is {}; cast it in the query", field.name(), field.data_type());
    let data_type = declaration_for(field, is_indexed).ok_or_else(unfit)?;
    let compares_bytes = is_indexed && is_short_text(&data_type);
    Ok(ColumnSpec {
        name: field.name().clone(),
        data_type,
        nullable: field.is_nullable(),
        attributes: Vec::new(),
        compares_bytes,
    })
}

fn is_short_text(data_type: &str) -> bool {
    data_type.starts_with("VARCHAR") || data_type.starts_with("CHAR")
}

fn listed_column(column: &ColumnDef, is_indexed: bool) -> Spec<ColumnSpec> {
    let unsupported = |part: &dyn std::fmt::Display| format!("{part} is not supported, in the column {}", column.name);
    let data_type = listed_type(&column.data_type, is_indexed).ok_or_else(|| unsupported(&column.data_type))?;
    let mut spec = ColumnSpec {
        name: column.name.value.clone(),
        compares_bytes: is_indexed && is_short_text(&data_type),
        data_type,
        nullable: true,
        attributes: Vec::new(),
    };
    for option in column.options.iter().map(|option| &option.option) {
        match option {
            ColumnOption::Null | ColumnOption::PrimaryKey(_) | ColumnOption::Unique(_) => {}
            ColumnOption::NotNull => spec.nullable = false,
            ColumnOption::Comment(text) => spec.attributes.push(format!("COMMENT {}", quote::plain_text(text))),
            ColumnOption::Default(value) => {
                spec.attributes
                    .push(format!("DEFAULT {}", default(value, &spec.data_type).ok_or_else(|| unsupported(option))?));
            }
            ColumnOption::DialectSpecific(_) if option.to_string().eq_ignore_ascii_case("AUTO_INCREMENT") => {
                spec.nullable = false;
                spec.attributes.push("AUTO_INCREMENT".to_owned());
            }
            other => return Err(unsupported(other)),
        }
    }
    Ok(spec)
}

/// A name that DataFusion has keeps DataFusion's meaning, and MySQL's own names keep theirs.
fn listed_type(data_type: &DataType, is_indexed: bool) -> Option<String> {
    use DataType::*;
    let for_arrow = |arrow: ArrowType| declaration_for(&Field::new("", arrow, true), is_indexed);
    let with_digits = |name: &str, digits: &Option<u64>| Some(format!("{name}({})", digits.unwrap_or(6).min(6)));
    match data_type {
        String(None) | Varchar(None) | Text => for_arrow(ArrowType::Utf8),
        Bytea | Bytes(None) | Varbinary(None) => for_arrow(ArrowType::Binary),
        Boolean | Bool => for_arrow(ArrowType::Boolean),
        Real | Float4 => for_arrow(ArrowType::Float32),
        Timestamp(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => with_digits("DATETIME", digits),
        Timestamp(digits, _) => with_digits("TIMESTAMP", digits),
        Time(digits, TimezoneInfo::None) => with_digits("TIME", digits),
        Numeric(size) | Decimal(size) if size.to_string().is_empty() => for_arrow(ArrowType::Decimal128(38, 10)),
        Enum(members, None) => {
            let labels = members
                .iter()
                .map(|member| if let EnumMember::Name(label) = member { Some(quote::plain_text(label)) } else { None });
            Some(format!("ENUM({})", quote::list(labels.collect::<Option<Vec<_>>>()?)))
        }
        Set(labels) => Some(format!("SET({})", quote::list(labels.iter().map(|label| quote::plain_text(label))))),
        Custom(name, sizes) if sizes.iter().all(|size| size.parse::<u32>().is_ok()) => {
            match name.to_string().to_uppercase().as_str() {
                "TIMESTAMP_LTZ" => with_digits("TIMESTAMP", &sizes.first().and_then(|digits| digits.parse().ok())),
                name => NAMED_TYPES.contains(&name).then(|| data_type.to_string()),
            }
        }
        // These print as a keyword and numbers, and as MySQL spells them.
        Bit(_) | TinyInt(_) | TinyIntUnsigned(_) | SmallInt(_) | SmallIntUnsigned(_) | MediumInt(_)
        | MediumIntUnsigned(_) | Int(_) | IntUnsigned(_) | Integer(_) | IntegerUnsigned(_) | BigInt(_)
        | BigIntUnsigned(_) | Int2(_) | Int4(_) | Int8(_) | Numeric(_) | Decimal(_) | DecimalUnsigned(_) | Float(_)
        | Double(_) | DoublePrecision | Float8 | Char(_) | Varchar(_) | TinyText | MediumText | LongText
        | Binary(_) | Varbinary(_) | TinyBlob | Blob(_) | MediumBlob | LongBlob | Date | Datetime(_) | JSON => {
            Some(data_type.to_string())
        }
        _ => None,
    }
}

fn default(value: &Expr, data_type: &str) -> Option<String> {
    match value {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) => Some(quote::plain_text(text)),
            Value::Number(..) | Value::Boolean(_) | Value::Null => Some(value.to_string()),
            _ => None,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            Some(format!("-{}", default(expr, data_type).filter(|number| !number.starts_with('-'))?))
        }
        // The server wants as many digits here as the column has.
        Expr::Function(_)
            if ["CURRENT_TIMESTAMP", "CURRENT_TIMESTAMP()", "NOW()"]
                .contains(&value.to_string().to_uppercase().as_str()) =>
        {
            Some(format!("CURRENT_TIMESTAMP{}", data_type.find('(').map_or("", |digits| &data_type[digits..])))
        }
        _ => None,
    }
}
