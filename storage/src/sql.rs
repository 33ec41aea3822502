//! Passing Rust values to statements, and reading them back.

use postgres_types::ToSql;
use tokio_postgres::SimpleQueryMessage;

pub(crate) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// The parameters of a statement that is still being put together.
pub(crate) type ParamList<'a> = Vec<&'a (dyn ToSql + Sync)>;

/// One column of many rows, as an array parameter.
pub(crate) type Column<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// Adds a parameter, and gives its placeholder.
pub(crate) fn bind<'a>(params: &mut ParamList<'a>, value: &'a (dyn ToSql + Sync)) -> String {
    params.push(value);
    format!("${}", params.len())
}

/// Turns rows into one [`Column`] for each expression.
macro_rules! columns {
    ($rows:expr, |$row:pat_param| $($value:expr),+ $(,)?) => {{
        let rows: Vec<_> = $rows.collect();
        [$(Box::new(
            rows.iter().map(|row| {
                #[allow(unused_variables, reason = "each column uses only a part of the row")]
                let $row = *row;
                $value
            }).collect::<Vec<_>>()
        ) as Column),+]
    }};
}
pub(crate) use columns;

/// Postgres has no unsigned integers. A count that does not fit is stored as the largest that does.
pub(crate) fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// The first value in the answer to a simple query, which may have several statements.
pub(crate) fn first_value(answer: &[SimpleQueryMessage]) -> Option<&str> {
    answer.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten(),
        _ => None,
    })
}

/// Reads a fieldless enum from a text column that holds its `strum` name.
macro_rules! text_column {
    ($name:ty) => {
        impl<'a> postgres_types::FromSql<'a> for $name {
            fn from_sql(
                kind: &postgres_types::Type,
                raw: &'a [u8],
            ) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
                Ok(<&str>::from_sql(kind, raw)?.parse()?)
            }

            fn accepts(kind: &postgres_types::Type) -> bool {
                <&str as postgres_types::FromSql>::accepts(kind)
            }
        }
    };
}
pub(crate) use text_column;
