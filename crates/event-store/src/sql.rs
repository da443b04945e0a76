//! Statements and rows, in a form that both databases take.

use bytes::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Bytes),
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<&Bytes> for Value {
    fn from(bytes: &Bytes) -> Self {
        Self::Blob(bytes.clone())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// The text is static, so a tenant's text can only ever be a parameter.
#[derive(Debug)]
pub struct Statement {
    pub text: &'static str,
    pub parameters: Vec<Value>,
}

impl Statement {
    pub fn blob_bytes(&self) -> usize {
        self.parameters
            .iter()
            .map(|it| if let Value::Blob(bytes) = it { bytes.len() } else { 0 })
            .sum()
    }
}

/// Builds a [`Statement`] from text with `$1`, `$2` and so on, and the values for those.
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::sql::Statement { text: $text, parameters: vec![$($parameter.into()),*] }
    };
}
pub(crate) use sql;

/// Each method takes the next column.
#[derive(Debug)]
pub struct Row(pub std::vec::IntoIter<Value>);

impl Row {
    pub fn optional_integer(&mut self) -> Option<i64> {
        if let Some(Value::Integer(number)) = self.0.next() { Some(number) } else { None }
    }

    pub fn integer(&mut self) -> i64 {
        self.optional_integer().unwrap_or_default()
    }

    pub fn count(&mut self) -> u32 {
        self.integer().try_into().unwrap_or(u32::MAX)
    }

    pub fn optional_text(&mut self) -> Option<String> {
        if let Some(Value::Text(text)) = self.0.next() { Some(text) } else { None }
    }

    pub fn text(&mut self) -> String {
        self.optional_text().unwrap_or_default()
    }

    pub fn blob(&mut self) -> Bytes {
        if let Some(Value::Blob(bytes)) = self.0.next() { bytes } else { Bytes::new() }
    }
}
