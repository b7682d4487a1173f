//! The clauses of DML and DDL.

use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, ColumnDef, ColumnOption, ColumnOptionDef, ConstraintCharacteristics,
    CreateTableOptions, CreateView, Delete, DropFunction, FromTable, IndexColumn, IndexConstraint, IndexOption,
    IndexType, Insert, NullsDistinctOption, ObjectNamePart, ObjectType, OrderByExpr, OrderByOptions,
    PrimaryKeyConstraint, SchemaName, Set, Statement, TableConstraint, TableFactor, TableWithJoins, UniqueConstraint,
    Update, ViewColumnDef,
};

use super::{REMOVE_CLAUSE, reject_any, reject_if, unsupported};
use crate::error::{Error, Result};
use crate::types::same_name;

const LIST_KEYS: &str = "select the keys first, and list them in the WHERE clause";

pub(super) fn check_statement(statement: &Statement) -> Result<()> {
    match statement {
        Statement::Insert(insert) => check_insert(insert),
        Statement::Update(update) => check_update(update),
        Statement::Delete(delete) => check_delete(delete),
        Statement::Merge(_) => Err(unsupported("MERGE", "use REPLACE INTO ... SELECT")),
        // `table_spec` and DataFusion each reject all other fields that they do not read.
        Statement::CreateTable(create) => check_table_elements(&create.columns, &create.constraints),
        Statement::CreateView(view) => check_view(view),
        Statement::CreateDatabase { .. } | Statement::CreateSchema { .. } => {
            reject_if(has_database_option(statement), "this form of CREATE DATABASE", "it takes no options")
        }
        Statement::Drop { object_type, if_exists: _, names: _, cascade, restrict: _, purge, temporary: _, table } => {
            reject_any([
                (*cascade && *object_type != ObjectType::Schema, "CASCADE"),
                (*purge, "PURGE"),
                (table.is_some(), "DROP ... ON"),
            ])
        }
        Statement::DropFunction(DropFunction { if_exists: _, func_desc, drop_behavior }) => reject_any([
            (func_desc.len() > 1, "a second function in DROP FUNCTION"),
            (func_desc.iter().any(|function| function.args.is_some()), "an argument list in DROP FUNCTION"),
            (drop_behavior.is_some(), "CASCADE or RESTRICT"),
        ]),
        Statement::Explain {
            describe_alias: _,
            analyze,
            verbose,
            query_plan,
            estimate,
            statement: _,
            format,
            options,
        } => {
            let has_option = *analyze || *verbose || *query_plan || *estimate || format.is_some() || options.is_some();
            reject_if(has_option, "an option of DESCRIBE or of a nested EXPLAIN", REMOVE_CLAUSE)
        }
        Statement::Set(Set::SingleAssignment { scope: _, hivevar: _, variable: _, values: _ }) => Ok(()),
        Statement::Set(_) => Err(unsupported("this form of SET", "write SET name = value")),
        Statement::StartTransaction { .. } | Statement::Commit { .. } | Statement::Rollback { .. } => {
            Err(unsupported("BEGIN, COMMIT or ROLLBACK", "each statement is a transaction of its own"))
        }
        // DataFusion reads every field of the other statements that it can run.
        _ => Ok(()),
    }
}

fn check_insert(insert: &Insert) -> Result<()> {
    let Insert {
        insert_token: _,
        optimizer_hints: _,
        or: _,
        ignore: _,
        into: _,
        table: _,
        table_alias,
        columns: _,
        overwrite: _,
        source: _,
        assignments: _,
        partitioned: _,
        after_columns: _,
        has_table_keyword: _,
        on: _,
        returning: _,
        output: _,
        replace_into: _,
        priority,
        insert_alias: _,
        settings: _,
        format_clause: _,
        multi_table_insert_type: _,
        multi_table_into_clauses: _,
        multi_table_when_clauses: _,
        multi_table_else_clause: _,
    } = insert;
    reject_any([(table_alias.is_some(), "an alias in INSERT"), (priority.is_some(), "the priority of an INSERT")])
}

fn check_update(update: &Update) -> Result<()> {
    let Update {
        update_token: _,
        optimizer_hints: _,
        table,
        assignments,
        from: _,
        selection: _,
        returning: _,
        output: _,
        or: _,
        order_by: _,
        limit: _,
    } = update;
    let table_name = check_write_target(table)?;
    let mut assigned_columns: Vec<&str> = Vec::new();
    for Assignment { target, value: _ } in assignments {
        let AssignmentTarget::ColumnName(name) = target else { continue };
        let mut parts = name.0.iter().rev().filter_map(ObjectNamePart::as_ident).map(|part| part.value.as_str());
        let column = parts.next().unwrap_or_default();
        if parts.next().is_some_and(|qualifier| !same_name(qualifier, table_name)) {
            return Err(Error::refused(format!("assign {name}"), format!("the statement updates {table_name}")));
        }
        if assigned_columns.iter().any(|assigned| same_name(assigned, column)) {
            return Err(Error::refused(format!("assign {name} twice"), "combine the assignments into one"));
        }
        assigned_columns.push(column);
    }
    Ok(())
}

fn check_delete(delete: &Delete) -> Result<()> {
    let Delete {
        delete_token: _,
        optimizer_hints: _,
        tables: _,
        from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
        using: _,
        selection: _,
        returning: _,
        output: _,
        order_by: _,
        limit,
    } = delete;
    reject_if(limit.is_some(), "a limit in DELETE", LIST_KEYS)?;
    reject_if(from.len() > 1, "a second table in DELETE", LIST_KEYS)?;
    from.iter().try_for_each(|table| check_write_target(table).map(drop))
}

/// Returns the name that qualifies the columns of the table.
fn check_write_target(TableWithJoins { relation, joins }: &TableWithJoins) -> Result<&str> {
    reject_if(!joins.is_empty(), "a join in UPDATE or DELETE", LIST_KEYS)?;
    let TableFactor::Table { name, alias, args: None, .. } = relation else {
        return Err(unsupported(format_args!("{relation} as the target of a write"), "name a table"));
    };
    let has_column_aliases = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
    reject_if(has_column_aliases, "a column list in the alias of a written table", REMOVE_CLAUSE)?;
    let qualifier = alias.as_ref().map(|alias| &alias.name).or_else(|| name.0.last()?.as_ident());
    Ok(qualifier.map_or("", |qualifier| &qualifier.value))
}

fn check_view(view: &CreateView) -> Result<()> {
    let CreateView {
        or_alter,
        or_replace: _,
        materialized: _,
        secure,
        name: _,
        name_before_not_exists: _,
        columns,
        query: _,
        options,
        cluster_by: _,
        comment: _,
        with_no_schema_binding: _,
        if_not_exists: _,
        temporary: _,
        copy_grants: _,
        to: _,
        params,
    } = view;
    let has_option =
        |ViewColumnDef { name: _, data_type, options }: &ViewColumnDef| data_type.is_some() || options.is_some();
    reject_any([
        (*or_alter, "OR ALTER"),
        (*secure, "SECURE"),
        (*options != CreateTableOptions::None, "an option of a view"),
        (params.is_some(), "ALGORITHM, DEFINER or SQL SECURITY"),
        (columns.iter().any(has_option), "a type or an option in the column list of a view"),
    ])
}

fn has_database_option(statement: &Statement) -> bool {
    !matches!(
        statement,
        Statement::CreateSchema {
            schema_name: SchemaName::Simple(_),
            if_not_exists: _,
            with: None,
            options: None,
            default_collate_spec: None,
            clone: None,
        } | Statement::CreateDatabase {
            db_name: _,
            if_not_exists: _,
            location: None,
            managed_location: None,
            or_replace: false,
            transient: false,
            clone: None,
            data_retention_time_in_days: None,
            max_data_extension_time_in_days: None,
            external_volume: None,
            catalog: None,
            replace_invalid_characters: None,
            default_ddl_collation: None,
            storage_serialization_policy: None,
            comment: None,
            default_charset: None,
            default_collation: None,
            catalog_sync: None,
            catalog_sync_namespace_mode: None,
            catalog_sync_namespace_flatten_delimiter: None,
            with_tags: None,
            with_contacts: None,
        }
    )
}

/// Checks the columns and keys of a `CREATE TABLE` in any catalog.
pub(super) fn check_table_elements(columns: &[ColumnDef], constraints: &[TableConstraint]) -> Result<()> {
    for ColumnDef { name, data_type: _, options } in columns {
        for ColumnOptionDef { name: _, option } in options {
            match option {
                ColumnOption::PrimaryKey(key) => check_primary_key(key)?,
                ColumnOption::Unique(key) => check_unique_key(key)?,
                ColumnOption::Null | ColumnOption::NotNull | ColumnOption::Default(_) | ColumnOption::Comment(_) => {}
                ColumnOption::DialectSpecific(_) if option.to_string().eq_ignore_ascii_case("AUTO_INCREMENT") => {}
                other => return Err(unsupported(other, &format!("remove it from the column {name}"))),
            }
        }
    }
    constraints.iter().try_for_each(|constraint| match constraint {
        TableConstraint::PrimaryKey(key) => check_primary_key(key),
        TableConstraint::Unique(key) => check_unique_key(key),
        TableConstraint::Index(IndexConstraint { display_as_key: _, name: _, index_type, columns, index_options }) => {
            check_index(index_type.as_ref(), columns, index_options)
        }
        other => Err(unsupported(other, REMOVE_CLAUSE)),
    })
}

fn check_primary_key(key: &PrimaryKeyConstraint) -> Result<()> {
    // MySQL names every primary key PRIMARY.
    let PrimaryKeyConstraint { name: _, index_name: _, index_type, columns, index_options, characteristics } = key;
    characteristics.iter().try_for_each(check_characteristics)?;
    check_index(index_type.as_ref(), columns, index_options)
}

fn check_unique_key(key: &UniqueConstraint) -> Result<()> {
    let UniqueConstraint {
        name: _,
        index_name: _,
        index_type_display: _,
        index_type,
        columns,
        index_options,
        characteristics,
        nulls_distinct,
    } = key;
    reject_if(*nulls_distinct == NullsDistinctOption::NotDistinct, "NULLS NOT DISTINCT", "use NOT NULL")?;
    characteristics.iter().try_for_each(check_characteristics)?;
    check_index(index_type.as_ref(), columns, index_options)
}

/// Flink requires `NOT ENFORCED` on every key, and means that the database enforces it.
fn check_characteristics(characteristics: &ConstraintCharacteristics) -> Result<()> {
    let ConstraintCharacteristics { deferrable, initially, enforced: _ } = characteristics;
    reject_any([(*deferrable == Some(true), "DEFERRABLE"), (initially.is_some(), "INITIALLY")])
}

fn check_index(index_type: Option<&IndexType>, columns: &[IndexColumn], options: &[IndexOption]) -> Result<()> {
    reject_any([(index_type.is_some() || !options.is_empty(), "USING or COMMENT in a key")])?;
    for column in columns {
        let IndexColumn { column: OrderByExpr { expr: _, options, with_fill }, operator_class } = column;
        let OrderByOptions { asc, nulls_first } = options;
        if *asc == Some(false) || nulls_first.is_some() || with_fill.is_some() || operator_class.is_some() {
            return Err(unsupported(format_args!("{column} in a key"), "a key takes plain columns"));
        }
    }
    Ok(())
}
