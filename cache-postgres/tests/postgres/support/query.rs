use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, PgExecutor, Row, TypeInfo, ValueRef, postgres::PgRow, types::Uuid};

/// A statement with its parameters, which can be the key of a cache.
#[derive(Clone, Debug, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    pub sql: String,
    parameters: Vec<Parameter>,
    label: String,
}

pub fn query(sql: impl Into<String>) -> Query {
    Query {
        sql: sql.into(),
        parameters: Vec::new(),
        label: String::new(),
    }
}

macro_rules! parameters {
    ($($name:ident($type:ty)),*) => {
        #[derive(Clone, Debug, Hash, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Parameter {
            $($name($type)),*
        }

        $(impl From<$type> for Parameter {
            fn from(value: $type) -> Self {
                Self::$name(value)
            }
        })*
    };
}

parameters!(
    Small(i16),
    Int(i32),
    Big(i64),
    Nullable(Option<i32>),
    Text(String),
    Uuid(u128),
    Ints(Vec<Option<i32>>),
    Bigs(Vec<i64>),
    Texts(Vec<String>),
    Uuids(Vec<u128>)
);

impl From<&str> for Parameter {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Query {
    pub fn bind(mut self, parameter: impl Into<Parameter>) -> Self {
        self.parameters.push(parameter.into());
        self
    }

    /// The same statement under another key, as for another tenant.
    pub fn labelled(mut self, label: &str) -> Self {
        self.label = label.into();
        self
    }

    /// The rows in sorted order, as in `1,a;2,b`.
    pub async fn fetch(&self, executor: impl PgExecutor<'_>) -> sqlx::Result<String> {
        let mut query = sqlx::query(AssertSqlSafe(self.sql.as_str()));
        for parameter in self.parameters.clone() {
            query = match parameter {
                Parameter::Small(value) => query.bind(value),
                Parameter::Int(value) => query.bind(value),
                Parameter::Big(value) => query.bind(value),
                Parameter::Nullable(value) => query.bind(value),
                Parameter::Text(value) => query.bind(value),
                Parameter::Uuid(value) => query.bind(Uuid::from_u128(value)),
                Parameter::Ints(values) => query.bind(values),
                Parameter::Bigs(values) => query.bind(values),
                Parameter::Texts(values) => query.bind(values),
                Parameter::Uuids(values) => {
                    query.bind(Vec::from_iter(values.into_iter().map(Uuid::from_u128)))
                }
            };
        }
        let rows = query.fetch_all(executor).await?;
        let mut lines: Vec<_> = rows.iter().map(print_row).collect();
        lines.sort();
        Ok(lines.join(";"))
    }
}

fn print_row(row: &PgRow) -> String {
    let columns = (0..row.len()).map(|column| print_column(row, column));
    columns.collect::<Vec<_>>().join(",")
}

fn print_column(row: &PgRow, column: usize) -> String {
    let value = row.try_get_raw(column).unwrap();
    if value.is_null() {
        return "NULL".into();
    }
    match value.type_info().name() {
        "INT4" => row.get::<i32, _>(column).to_string(),
        "INT8" => row.get::<i64, _>(column).to_string(),
        "BOOL" => row.get::<bool, _>(column).to_string(),
        _ => value.as_bytes().unwrap().escape_ascii().to_string(),
    }
}
