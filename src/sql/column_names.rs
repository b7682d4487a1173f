//! Unique column names for files, whose readers reject or drop a repeated name.

use std::collections::HashSet;

use datafusion::arrow::datatypes::{Field, Schema};

/// Renames each column whose name an earlier column has, ignoring case: `id`, `id_1`, `id_2`.
///
/// A new name is never one that another column of `schema` has.
pub fn make_column_names_unique(schema: &Schema) -> Schema {
    let mut reserved: HashSet<String> = schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
    let mut seen = HashSet::new();
    let mut fields = Vec::new();
    for field in schema.fields() {
        let mut name = field.name().clone();
        if !seen.insert(name.to_lowercase()) {
            let mut candidates = (1_usize..).map(|suffix| format!("{}_{suffix}", field.name()));
            name = candidates.find(|candidate| reserved.insert(candidate.to_lowercase())).unwrap_or(name);
        }
        fields.push(Field::clone(field).with_name(name));
    }
    Schema::new_with_metadata(fields, schema.metadata().clone())
}
